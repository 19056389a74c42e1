"""Work of the paper's recipe from before it had a stand-in, and a stored run that has one."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from samples import ROOT, rows_of

from unida import load
from unida.backbones.options import ImageOptions
from unida.methods.experiment import Experiment
from unida.runs.migration.records import read_record
from unida.runs.migration.resuming import as_it_began
from unida.runs.migration.settings import difference, hashed_settings
from unida.sweeps.migration import identity_in_a_sweep

HERE = ROOT / "tests/formats"


@pytest.fixture
def samples():
    """Runs of `--recipe paper`. `before` has no stand-in, `after` has one, and that of `middle` reads more features."""
    shutil.unpack_archive(HERE / "inputs.zip")
    shutil.unpack_archive(HERE / "stand-in/runs.zip")
    shutil.unpack_archive(HERE / "stand-in/middle.zip")


@pytest.mark.parametrize("name", ["before", "after", "middle"])
def test_a_run_gives_the_answers_that_it_gave(samples, name):
    stored = rows_of(f"{name}.csv")
    found = load(name).predict("new")
    assert [row["prediction"] for row in found] == [row["prediction"] for row in stored]
    wanted = [float(row["unknown_score"]) for row in stored]
    assert [row["unknown_score"] for row in found] == pytest.approx(wanted, abs=2e-3)


def test_a_run_from_before_gains_a_stand_in_when_it_is_updated(samples):
    later = load("before").update("new", out="next", report=False)
    assert (later.settings["stand_in_width"], later.settings["steps"]) == (128, 40)


@pytest.mark.parametrize(("name", "reads_middle"), [("after", False), ("middle", True)])
def test_an_update_reads_middle_features_if_its_parent_remembers_them(samples, name, reads_middle):
    weights = load_file(load(name).update("new", out="next", report=False).path / "model.safetensors")
    assert (weights["stand_in.into"].shape[1] > len(weights["stand_in.back"])) == reads_middle


def test_a_run_whose_nil_was_idle_can_still_be_updated(samples):
    record = json.loads(Path("before/run.json").read_text())
    Path("before/run.json").write_text(json.dumps(record | {"recipe": "default"}))
    later = load("before").update("new", out="next", report=False)
    assert (later.settings["stand_in_width"], later.settings["nil_weight"]) == (0, 0)


def test_a_whole_run_keeps_its_identity():
    assert "stand_in_width" not in hashed_settings(Experiment.build("mlnet", {}, "paper", True))


@pytest.mark.parametrize("method", ["mlnet", "recovery"])
def test_a_checkpoint_of_the_top_goes_on_as_it_began(method):
    shutil.copytree(HERE / "v4/killed", "killed")
    experiment = Experiment.build(method, {"frozen_stages": -1}, "paper", True)
    then = experiment.effective() | {"backbone_learning_rate": 0.001}
    record = json.loads(Path("killed/run.json").read_text())
    changes = {"recipe": "paper", "method": method, "method_version": experiment.method.version, "settings": then}
    Path("killed/run.json").write_text(json.dumps(record | changes))
    resumed, options = as_it_began(Path("killed"), experiment, ImageOptions(), False)
    assert difference(resumed, read_record(Path("killed"), False)) is None
    assert options.backbone == (record["features"]["backbone"] if method == "recovery" else None)


@pytest.mark.parametrize(("consistency", "reused"), [("product", True), ("cosine", True), ("js", False)])
def test_a_sweep_repeats_only_the_forms_of_cc_whose_scale_changed(consistency, reused):
    experiment = Experiment.build("mlnet", {"consistency": consistency}, None, False)
    assert (identity_in_a_sweep("stored", experiment) == "stored") == reused
