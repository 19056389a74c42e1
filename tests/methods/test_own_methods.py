import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from samples import ROOT, refusal, unida

from unida import MethodError, adapt, check_method, load

MANUAL = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / "docs/own-methods.md").read_text(), re.DOTALL))
LAB = """
import unida
from .terms import shrink

def unused():
    return 1

class First(unida.MLNetHead):
    def extra_losses(self, batch):
        return {"mine": shrink(batch.target)}

class Second(unida.MLNetHead):
    def extra_losses(self, batch):
        return {"mine": 0.5 * batch.source.square().mean()}
"""
QUICK = {"steps": 12, "epoch_steps": 4}


@pytest.fixture(autouse=True)
def lab(own_modules):
    """Writes the manual's modules and a package of methods, and gives a function that edits one of their files."""
    Path("lab").mkdir()
    terms = "def shrink(rows):\n    return 0.25 * rows.square().mean()\n"
    for name, code in (MANUAL | {"lab/__init__.py": "", "lab/heads.py": LAB, "lab/terms.py": terms}).items():
        Path(name).write_text(code)

    def edit(file, old, new):
        assert old in Path(file).read_text()
        Path(file).write_text(Path(file).read_text().replace(old, new))
        own_modules()

    return edit


def write_plan(path, stores, *methods):
    variants = "".join(f'[variants."{method}"]\nmethod = "{method}"\nsteps = 6\n' for method in methods)
    Path(path).write_text(f"tasks = [{json.dumps(list(map(str, stores)))}]\n{variants}")


def test_an_edit_reruns_that_method_and_no_other(lab, stores):
    write_plan("plan.toml", stores, "mlnet", "lab.heads:First", "lab.heads:Second", "sharp:Sharp")

    def rerun():
        before = {run["identity"] for run in runs()} if Path("out").exists() else set()
        shown = unida("sweep", "plan.toml", "--out", "out", "--no-report").stderr
        new = [run["variant"] for run in runs() if run["identity"] not in before]
        assert f"{len(new)} to do" in shown
        return new

    def runs():
        return json.loads(Path("out/sweep.json").read_text())["runs"]

    assert len(rerun()) == 4
    lab("lab/heads.py", "return 1", "return 2  # Nothing uses this.")
    assert rerun() == []
    lab("lab/heads.py", "0.5 *", "50 *")
    assert rerun() == ["lab.heads:Second"]
    lab("lab/terms.py", "0.25", "25")
    again = rerun()
    assert "lab.heads:First" in again
    assert "mlnet" not in again
    assert "sharp:Sharp" not in again


def test_a_run_of_older_code_is_not_taken_for_the_new(lab, stores, caplog):
    command = ["adapt", *stores, "--out", "run", "--method", "nearest:NearestMean", "--no-report"]
    unida(*command)
    assert "already holds this very run" in unida(*command).stderr
    lab("nearest.py", "1 - best", "2 - best")
    assert "code has changed" in refusal(*command)
    load("run").predict(stores[1], method="nearest:NearestMean")
    assert "has changed" in caplog.text


def test_a_stored_run_imports_nothing_by_itself(stores, own_modules):
    run = adapt(*stores, "run", method="nearest:NearestMean", report=False)
    own_modules()
    assert "--method nearest:NearestMean" in refusal("predict", "run", stores[1], "--out", "new.csv")
    unida("info", "run")
    assert "nearest" not in sys.modules
    assert "not by mlnet" in refusal("predict", "run", stores[1], "--out", "new.csv", "--method", "mlnet")
    assert load("run").predict(stores[1], method="nearest:NearestMean") == run.predictions


def test_an_entry_point_is_found_by_its_name(tmp_path, stores, monkeypatch):
    Path("lab-1.dist-info").mkdir()
    Path("lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    Path("lab-1.dist-info/entry_points.txt").write_text("[unida.methods]\nnear_mean = nearest:NearestMean\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "radius=0.3" in unida("settings", "near-mean").stdout
    for out, method in (("a", "near_mean"), ("b", "nearest:NearestMean")):
        run = adapt(*stores, out, method=method, report=False)
        assert run.predict(stores[1]) == run.predictions


def test_an_extra_loss_of_weight_zero_gives_mlnet(stores):
    def weights(method, **settings):
        adapt(*stores, "run", method=method, settings=QUICK | settings, report=False, overwrite=True)
        return load_file("run/model.safetensors")["head.network.closed"].clone()

    plain = weights("mlnet")
    assert torch.equal(weights("sharp:Sharp", sharp_weight=0), plain)
    assert not torch.allclose(weights("sharp:Sharp", sharp_weight=1), plain)


def test_a_new_gradient_method_tunes_the_backbone(folders, backbone):
    options = {"method": "linear:Linear", "backbone": backbone, "end_to_end": True, "report": False}
    adapt(*folders, "run", settings=QUICK, **options)
    before = load_file(backbone / "model.safetensors")
    after = load_file("run/backbone.safetensors")
    assert not torch.equal(before["layer4.0.conv1.weight"], after["layer4.0.conv1.weight"])


def test_a_method_without_steps_has_no_paper(stores):
    with pytest.raises(MethodError, match="no paper"):
        adapt(*stores, "run", method="nearest:NearestMean", recipe="paper")


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("1 - best,", "1 - best - 0.1 * best.mean(),", "ignores_the_rest_of_its_batch"),
        ('= state["means"]', '= state["means"].roll(1, 0)', "saves_and_loads"),
        ("        self.threshold", "        self.means += 0.01 * torch.rand(1)\n        self.threshold", "its_seed"),
        ("1 - best,", "best,", "learns_separated_classes"),
    ],
)
def test_the_contract_catches_a_planted_fault(lab, old, new, check):
    lab("nearest.py", old, new)
    with pytest.raises(AssertionError, match=check):
        check_method("nearest:NearestMean")


@pytest.mark.parametrize(
    ("method", "edit", "cause"),
    [
        ("nowhere.mine:Mine", None, "no module nowhere.mine"),
        ("lab/heads.py:First", None, "lab.mine:Mine"),
        ("nearest:Farthest", None, "no class Farthest"),
        ("nearest:NearestMeanSettings", None, "not a method"),
        ("nearest:NearestMean", ("import torch\n", "import torch\n1 / 0\n"), "nearest.py, line 4"),
        ("nearest:NearestMean", ("def state", "def sate"), "must still define state"),
        ("nearest:NearestMean", ("@dataclass(frozen=True, kw_only=True)\n", ""), "Put @dataclass"),
    ],
)
def test_a_method_that_cannot_be_used_says_why(lab, method, edit, cause):
    if edit:
        lab("nearest.py", *edit)
    assert cause in refusal("settings", method)


@pytest.mark.skipif("UNIDA_TEST_SLURM" not in os.environ, reason="run under scripts/with_slurm.sh")
def test_slurm_jobs_find_a_method_beside_the_plan(stores):
    write_plan("lab/plan.toml", stores, "linear:Linear")
    Path("linear.py").rename("lab/linear.py")
    unida("sweep", "lab/plan.toml", "--out", "out", "--no-report", "--executor", "slurm", "--slurm", "cpus-per-task=1")
    assert len(load("out").results) == 1
