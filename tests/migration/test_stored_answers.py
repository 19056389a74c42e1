"""Work that a release stored opens whole, and gives the answers that it gave. make_sample.py wrote the samples."""

import json
import shutil
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from label_server import Server, Tab
from safetensors.torch import load_file
from samples import ROOT, contents, fill, rows_of, unida

from unida import load
from unida.extract.stores import store
from unida.sweeps import folder
from unida.system import run_files

HERE = ROOT / "tests/formats"
SAMPLES = sorted(set(HERE.glob("*.zip")) - {HERE / "inputs.zip"})
RUNS = [
    (sample.stem, Path(name).parent.name)
    for sample in SAMPLES
    for name in sorted(zipfile.ZipFile(sample).namelist())
    if name.endswith("/predictions.csv")
]
TUNED = ["source", "target", "--end-to-end", "--backbone=./backbone", "--precision=fp32", "--device=cpu"]
TUNED += ["--set=steps=40", "--set=epoch_steps=10", "--set=batch_size=12", "--set=checkpoint_every=10"]
TUNED += ["--set=adapter_width=4", "--no-report"]


@pytest.fixture(params=[sample.stem for sample in SAMPLES])
def release(request):
    shutil.unpack_archive(HERE / "inputs.zip")
    shutil.unpack_archive(HERE / f"{request.param}.zip")
    return request.param


def assert_same_answers(found, stored):
    """In every column that the release wrote."""
    assert len(found) == len(stored) >= 100
    for now, then in zip(found, stored, strict=True):
        for column, value in then.items():
            if column in ("unknown_score", "confidence"):
                assert float(now[column]) == pytest.approx(float(value), abs=2e-3), then
            else:
                assert now[column] == value, then


@pytest.mark.parametrize(("release", "name"), RUNS, indirect=["release"])
def test_a_run_gives_the_answers_that_it_gave(release, name):
    before, run = contents(Path(name)), load(name)
    assert "damaged" not in run.summary()
    assert "H-score" in run.summary()
    attributes = "traits.csv" if Path(name, "attributes.csv").exists() else None
    run.predict("new", "new.csv", attributes_out=attributes)
    assert_same_answers(rows_of("new.csv"), rows_of(f"expected/{name}.csv"))
    if attributes:
        found, stored = (
            np.loadtxt(file, delimiter=",", skiprows=1, usecols=(1, 2, 3))
            for file in (attributes, f"expected/{name}-attributes.csv")
        )
        np.testing.assert_allclose(found, stored, atol=5e-3)
    if name != "updated":
        run.predict("target", "target.csv")
        assert_same_answers(rows_of("target.csv"), rows_of(f"{name}/predictions.csv"))
    assert contents(Path(name)) == before


def test_a_checkpoint_resumes(release):
    assert "Resuming" in unida("adapt", *TUNED, "--out", "killed").stderr
    resumed, unbroken = (load_file(f"{run}/backbone.safetensors") for run in ("killed", "tuned"))
    torch.testing.assert_close(resumed, unbroken, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("release", "name"),
    [run for run in RUNS if run[1] in ("auto", "auto-1", "checked", "updated")],
    indirect=["release"],
)
def test_a_run_can_be_reviewed_and_updated_and_keeps_its_answers(release, name):
    before, run = contents(Path(name)), load(name)
    checked = {row["path"]: row["prediction"] for row in run.predict("target") if row["status"] == "checked"}
    assert len(checked) > 50 if name in ("checked", "updated") else not checked
    run.review("more.csv", count=5)
    more = fill("more.csv", lambda path: "grey")
    later = run.update(out="next", checked="more.csv", report=False)
    assert {row["path"] for row in later.predictions if row["prediction"] == "grey"} >= {row["path"] for row in more}
    assert {row["path"]: row["prediction"] for row in later.predict("target")}.items() >= checked.items()
    assert contents(Path(name)) == before


LABELLED = [("9126f3c", "auto"), ("cd5e1c4", "checked"), ("793445d", "tuned-checked"), ("format-5", "checked")]


@pytest.mark.parametrize(("release", "name"), LABELLED, indirect=["release"])
def test_a_run_can_be_labelled(release, name):
    with closing(Server(name, "next", root="target")) as server:
        page = Tab(server)
        (asked,) = page.view["images"]
        page.answer("violet")
        assert page.see(name="grids")["images"]
        predicted = {row["path"]: row["prediction"] for row in server.saved().predictions}
        assert predicted[asked["path"]] == "violet"
        assert page.sizes() == Counter(predicted.values())


def test_a_sweep_keeps_its_results(release):
    stored = rows_of("sweep/results.csv")
    assert [row["h_score"] for row in load("sweep").results] == pytest.approx(
        [float(row["h_score"]) for row in stored], abs=0.01
    )
    to_do = 4 if release == "9126f3c" else 2  # The runs of auto, whose weights are newer. In the first, MLNet's too.
    assert f"{to_do} to do" in unida("sweep", "plan.toml", "--out", "sweep", "--no-report").stderr


@pytest.mark.parametrize("release", ["793445d"], indirect=True)
def test_the_command_that_made_a_run_still_knows_it(release):
    assert "already holds this very run" in unida("adapt", *TUNED, "--out", "tuned").stderr


def test_todays_formats_have_a_sample():
    versions = set()
    for sample in map(zipfile.ZipFile, SAMPLES):
        manifest = json.loads(sample.read("source.zarr/zarr.json"))["attributes"]["unida"]
        records = (json.loads(sample.read(file)) for file in ("auto/run.json", "sweep/sweep.json"))
        versions.add(tuple(saved["format_version"] for saved in (manifest, *records)))
    assert (store.FORMAT_VERSION, run_files.FORMAT_VERSION, folder.FORMAT_VERSION) in versions


@pytest.mark.parametrize("release", ["format-5"], indirect=True)
@pytest.mark.parametrize("name", ["auto", "mlnet", "recovery", "tuned", "worded"])
def test_a_rename_changes_no_prediction_of_a_stored_run(release, name):
    run = load(name)
    renamed = run.update(out="renamed", rename={"blue": "teal"}, report=False)
    for then, now in ((run.predictions, renamed.predictions), (run.predict("new"), renamed.predict("new"))):
        assert [row["prediction"].replace("blue", "teal") for row in then] == [row["prediction"] for row in now]
    assert len(renamed.update("new", "later", report=False).predictions) == 100
