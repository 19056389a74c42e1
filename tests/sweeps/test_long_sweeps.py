"""What makes a long sweep safe to start: a dry run, and keeping more than the scores."""

from pathlib import Path

import pytest
from samples import contents, rows_of, unida

from unida import InputError, adapt, load, sweep
from unida.sweeps.runner import Runner

QUICK = {"method": "mlnet", "steps": 20, "epoch_steps": 10}
TWO_STEPS = {"steps": 2, "batch_size": 4}


def bytes_in(folder):
    return sum(map(len, contents(Path(folder)).values()))


def test_a_cached_sweep_keeps_what_it_is_asked_to(stores):
    plan = {"tasks": [stores], "variants": {"m": QUICK}}
    alone = adapt(*stores, "run", method="mlnet", settings={"steps": 20, "epoch_steps": 10}, report=False)
    assert "kept" not in sweep(plan, "out", report=False).results[0]
    tables = Path("out", sweep(plan, "out", keep="predictions", report=False).results[0]["kept"])
    assert (tables / "predictions.csv").read_bytes() == Path("run/predictions.csv").read_bytes()
    assert not (tables / "model.safetensors").exists()
    whole = load(Path("out", sweep(plan, "out", keep="runs", report=False).results[0]["kept"]))
    assert whole.predict(stores[1]) == alone.predict(stores[1])
    assert Path("out", sweep(plan, "out", keep="scores", report=False).results[0]["kept"]) == whole.path


def test_end_to_end_the_predictions_are_kept_and_the_backbone_only_on_request(folders, backbone):
    plan = {"tasks": [folders], "backbone": backbone, "variants": {"live": TWO_STEPS}}
    (row,) = sweep(plan, "out", end_to_end=True, report=False).results
    assert len(rows_of(Path("out", row["kept"], "predictions.csv"))) == 32
    assert not list(Path("out").rglob("backbone.*"))
    (again,) = sweep(plan, "out", end_to_end=True, keep="runs", report=False).results
    run = load(Path("out", again["kept"]))
    assert run.metrics["auroc"] == row["auroc"]
    assert [new["closest"] for new in run.predict(folders[1])] == [old["closest"] for old in run.predictions]


def test_a_failed_repeat_loses_no_scores(stores, monkeypatch):
    results = sweep({"tasks": [stores]}, "out", report=False).results
    monkeypatch.setattr(Runner, "_finish", lambda *_: 1 / 0)
    assert sweep({"tasks": [stores]}, "out", keep="runs", report=False).results == results


def test_a_bad_keep_is_refused(stores):
    with pytest.raises(InputError, match="Use one of scores, predictions, runs"):
        sweep({"tasks": [stores]}, "out", keep="models")


def test_a_dry_run_lists_what_is_left_and_writes_nothing(stores):
    text = f"tasks = [{list(map(str, stores))}]\n[variants.auto]\n"
    Path("plan.toml").write_text(text)
    assert "1 run in the plan, 1 to do." in unida("sweep", "plan.toml", "--out", "out", "--dry-run").stdout
    assert not Path("out").exists()
    sweep("plan.toml", "out", report=False)
    before = contents(Path("out"))
    Path("plan.toml").write_text(f"{text}[variants.m]\nmethod = 'mlnet'\nsteps = 10_000_000\n")
    done, to_do, count, time, _ = unida("sweep", "plan.toml", "--out", "out", "--dry-run").stdout.splitlines()
    assert done.split()[:4] == ["nothing", "to", "do", "auto,"]
    assert "  m, " in to_do
    assert count == "2 runs in the plan, 1 to do."
    assert time.startswith("Time: about ")
    assert contents(Path("out")) == before


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_dry_run_foresees_the_disk(folders, backbone, end_to_end):
    plan = {"tasks": [folders], "backbone": backbone, "variants": {"m": TWO_STEPS | {"method": "mlnet"}}}
    options = {"keep": "runs", "end_to_end": end_to_end, "report": False}
    ((_, cost),) = sweep(plan, "out", dry_run=True, **options).runs
    sweep(plan, "out", **options)
    assert cost.bytes == pytest.approx(bytes_in("out/runs"), rel=0.1)
