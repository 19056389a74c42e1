import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from samples import ROOT, unida

from unida import adapt, load, setting
from unida.heads.methods import METHODS
from unida.runs.migration.settings import FIRST_SETTINGS, PAST_VALUES, past_values

RETIRED = {"alignment_rounds", "humps"}
# What runs from before each setting existed had in effect. Add to this, and never change it.
PAST = {
    "source-only": {"project_with_target": True},
    "mlnet": {"sample_neighbours": False, "many_classes": 0, "bank_size": 0},
    "auto": {"group_reach": 0.0, "middle": 0.0},
}


@pytest.mark.parametrize("method", FIRST_SETTINGS)
def test_the_first_settings_are_those_of_the_first_sample(method):
    recorded = json.loads((ROOT / f"tests/formats/v1/{method}/run.json").read_text())["settings"]
    assert (
        FIRST_SETTINGS[method]
        == recorded.keys() - {"checkpoint_every"}
        <= past_values(METHODS[method]).keys() | RETIRED
    )


@pytest.mark.parametrize("method", PAST)
def test_no_past_value_moves(method):
    assert PAST[method].items() <= past_values(METHODS[method]).items()


@pytest.mark.parametrize(("past", "to_do"), [(None, 0), (2.0, 1)])
def test_a_new_setting_reruns_only_what_it_changes(stores, monkeypatch, past, to_do):
    Path("plan.toml").write_text(f"tasks = [{json.dumps(list(map(str, stores)))}]")
    command = ["sweep", "plan.toml", "--out", "out", "--no-report"]
    unida(*command)
    adapt(*stores, "run", report=False)

    @dataclass(frozen=True, kw_only=True)
    class Later(METHODS["auto"].Settings):
        novelty: float = setting(1.0, "New.")

    if past:
        monkeypatch.setitem(PAST_VALUES, Later, {"novelty": past})

    seen, score = [], METHODS["auto"].score_all
    monkeypatch.setattr(METHODS["auto"], "Settings", Later)
    assert f" {to_do} to do" in unida(*command).stderr
    monkeypatch.setattr(
        METHODS["auto"], "score_all", lambda head, rows: seen.append(head.settings) or score(head, rows)
    )
    load("run").predict(stores[1])
    assert seen[0].novelty == (past or 1.0)


@pytest.mark.parametrize(
    ("changed", "value"), [("unida.heads.auto.head.Auto.version", 99), ("unida.sweeps.migration.fitted_slopes", list)]
)
def test_a_new_version_or_new_weights_rerun_only_their_method(stores, monkeypatch, changed, value):
    Path("plan.toml").write_text(
        f'tasks = [{json.dumps(list(map(str, stores)))}]\n[variants.a]\n[variants.b]\nmethod = "ovanet"\nsteps = 5'
    )
    unida("sweep", "plan.toml", "--out", "out", "--no-report")
    monkeypatch.setattr(changed, value)
    assert "2 runs in the plan, 1 to do" in unida("sweep", "plan.toml", "--out", "out", "--no-report").stderr
