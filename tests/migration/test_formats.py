"""What a release stored must open in every later one. These are the small samples, of nine images each."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from safetensors.torch import load_file
from samples import ROOT, refusal, unida

from unida import load
from unida.backbones.options import ImageOptions
from unida.methods.experiment import Experiment
from unida.runs.migration.records import read_record
from unida.runs.migration.resuming import as_it_began
from unida.runs.migration.settings import difference
from unida.sweeps import folder

SAMPLES = sorted(ROOT.glob("tests/formats/v[0-9]*"))
RUNS = [(one, file.parent.name) for one in SAMPLES for file in sorted(one.glob("*/predictions.csv"))]


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def sample(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def test_a_store_opens_whole_and_still_matches_new_features(sample):
    opened = load("source.zarr")
    assert opened.labels == ["blue"] * 3 + ["green"] * 3 + ["red"] * 3
    assert opened.paths[4] == "green/001.png"
    np.testing.assert_array_equal(opened.features, zarr.open_group("source.zarr")["features"][:])
    options = ["--backbone=./backbone", "--precision=fp32", "--views=2"]
    unida("extract", "source", "--out", "new.zarr", *options, "--preprocessing=backbone")
    np.testing.assert_allclose(load("new.zarr").features, opened.features, atol=1e-4)
    assert "0 extracted now" in unida("extract", "source", "--out", "source.zarr", *options).stderr


@pytest.mark.parametrize(("sample", "name"), RUNS, indirect=["sample"], ids=lambda value: Path(value).name)
def test_a_run_still_gives_its_predictions(sample, name):
    run = load(name)
    assert "damaged" not in run.summary()
    assert len(run.predictions) == 9
    assert "H-score" in run.summary()
    stored_columns = Path(name, "predictions.csv").read_text().splitlines()[0].split(",")
    for old, new in zip(run.predictions, run.predict("target", attributes_out="new.csv"), strict=True):
        added_since = {column: new[column] for column in new if column not in stored_columns}
        assert new == pytest.approx(old | added_since, abs=2e-3)
    old, new = (
        np.loadtxt(file, delimiter=",", skiprows=1, usecols=(1, 2, 3)) for file in (f"{name}/attributes.csv", "new.csv")
    )
    np.testing.assert_allclose(new, old, atol=5e-3)


def test_a_stored_memory_is_enough_for_an_update():
    shutil.copytree(SAMPLES[2] / "updated", "updated")
    run = load("updated").update(SAMPLES[2] / "week", "next", report=False)
    assert run.new_classes == ["lemon"]
    assert run.stored.record.checked.remembered == 2
    assert len(run.predictions) == 9


def test_a_run_still_gives_a_report(sample):
    assert "green" in load("mlnet").report().read_text()


def test_a_run_can_still_be_reviewed_and_served(sample):
    run = load("mlnet")
    assert len({row["path"] for row in run.review("check.csv", count=4)}) == 4
    assert run.predictor()("target/red/000.png")["prediction"] == run.predictions[3]["prediction"]


def test_a_checkpoint_resumes(sample):
    record = json.loads(Path("killed/run.json").read_text())
    settings = [f"--set={name}={value}" for name, value in record["settings"].items()]
    options = ["--end-to-end", "--backbone=./backbone", "--precision=fp32", "--attributes=table.csv", "--device=cpu"]
    assert (
        "Resuming" in unida("adapt", "source", "target", "--out", "killed", "--no-report", *options, *settings).stderr
    )
    resumed, unbroken = (load_file(f"{run}/backbone.safetensors") for run in ("killed", "tuned"))
    torch.testing.assert_close(resumed, unbroken, rtol=1e-2, atol=1e-3)


def test_a_first_checkpoint_keeps_the_paper_recipe_that_it_began_with(tmp_path):
    shutil.copytree(SAMPLES[0] / "killed", "killed")
    record = json.loads(Path("killed/run.json").read_text())
    Path("killed/run.json").write_text(json.dumps(record | {"recipe": "paper"}))
    resumed, _ = as_it_began(Path("killed"), Experiment.build("mlnet", {}, "paper", True), ImageOptions(), False)
    assert resumed.settings.max_neighbours == 128
    assert not difference(resumed, read_record(Path("killed"), False))


def test_a_sweep_keeps_its_runs(sample):
    results = load("sweep").results
    assert [row["source"] for row in results] == ["source.zarr", "target.zarr"]
    kept = folder.saved_outcomes(Path("sweep"))
    kept_scores = sorted(outcome["scores"]["h_score"] for outcome in kept.values())
    assert kept_scores == sorted(row["h_score"] for row in results)

    # These samples are of earlier versions of auto, so their runs are repeated. The earlier scores stay even then.
    assert "2 to do" in unida("sweep", "plan.toml", "--out", "sweep", "--no-report").stderr
    now = folder.saved_outcomes(Path("sweep"))
    assert len(now) == 4
    assert {identity: now[identity] for identity in kept} == kept


@pytest.mark.parametrize("file", ["source.zarr/zarr.json", "auto/run.json", "sweep/sweep.json"])
def test_a_newer_format_is_refused(sample, file):
    Path(file).write_text(Path(file).read_text().replace('"format_version": ', '"format_version": 9'))
    assert "newer unida" in refusal("info", Path(file).parent)


def test_a_paper_checkpoint_goes_on_with_the_weights_file_that_it_began_with():
    shutil.copytree(SAMPLES[1] / "killed", "killed")
    record = json.loads(Path("killed/run.json").read_text())
    asked = Path("killed"), Experiment.build("mlnet", {}, "paper", True), ImageOptions(), False
    assert as_it_began(*asked)[1].backbone is None
    record["features"]["backbone"], record["recipe"] = "torchvision/resnet50", "paper"
    Path("killed/run.json").write_text(json.dumps(record))
    assert as_it_began(*asked)[1].backbone == "torchvision/resnet50"
