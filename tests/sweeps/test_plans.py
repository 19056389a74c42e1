"""A plan as a dictionary, and how a sweep's mode meets the plan's variants."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, refusal, write_store

from unida import InputError, MLNetHead, adapt, load, sweep
from unida.heads.methods import METHODS
from unida.sweeps import running
from unida.sweeps.plan import read_plan
from unida.sweeps.workload import Workload

PAPER_END_TO_END = {"recipe": "paper", "end_to_end": True}


def modes_of(variants, mode):
    plan = read_plan({"domains": ["a", "b"], **({"variants": variants} if variants else {})}, None, mode, None)
    experiments = {entry.variant: entry.experiment for entry in plan.entries}
    return {variant: (one.name, one.recipe, one.end_to_end) for variant, one in experiments.items()}


def test_a_variant_keeps_its_own_mode(caplog):
    variants = {"whole": {}, "cached": {"method": "mlnet", "end_to_end": False}, "ours": {"recipe": "default"}}
    assert modes_of(variants, PAPER_END_TO_END) == {
        "whole": ("mlnet", "paper", True),
        "cached": ("mlnet", "paper", False),
        "ours": ("mlnet", "default", True),
    }
    assert "`end_to_end=True` does not hold for cached." in caplog.text


@pytest.mark.parametrize("auto", [{}, {"end_to_end": False}, {"method": "auto", "end_to_end": False}])
def test_auto_stays_itself_beside_trained_methods(auto):
    assert modes_of({"auto": auto, "ours": {}}, PAPER_END_TO_END)["auto"] == ("auto", "default", False)


def test_a_plan_without_variants_names_the_method_that_runs():
    assert modes_of(None, {"recipe": "paper"}) == {"mlnet": ("mlnet", "paper", False)}


def test_a_mode_that_no_variant_takes_is_refused():
    with pytest.raises(InputError, match="No variant takes `end_to_end=True`"):
        modes_of({"auto": {}}, {"end_to_end": True})


@pytest.mark.parametrize("cards", [[], ["cpu", "cpu"]])
@pytest.mark.slow(after=1)
def test_a_dictionary_is_the_same_plan_as_its_file(stores, monkeypatch, cards):
    Path("plan.toml").write_text(
        f'domains = ["{stores[0]}", "{stores[1]}"]\nseeds = [0, 1]\n'
        '[variants.m]\nmethod = "mlnet"\nsteps = 8\n[grid]\ncc_weight = [0, 0.5]\n'
    )
    wanted = sweep("plan.toml", "file", report=False).results
    monkeypatch.setattr(running, "every_card", lambda name: cards)
    plan = {
        "domains": stores,
        "seeds": range(2),
        "backbone": None,
        "variants": {"m": {"method": MLNetHead, "steps": np.int64(8)}},
        "grid": {"cc_weight": np.linspace(0, 0.5, 2)},
    }
    for ours, theirs in zip(sweep(plan, "out", report=False).results, wanted, strict=True):
        assert ours == pytest.approx(theirs, abs=1)


@pytest.mark.parametrize(("plan", "cause"), [({"domain": []}, "The plan: .*nearest is 'domains'"), ([], "not a list")])
def test_a_bad_dictionary_is_refused(plan, cause):
    with pytest.raises(InputError, match=cause):
        sweep(plan, "out")


def test_a_sweep_under_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in refusal("sweep", "plan.toml", "--out", "out", "--end-to-end")


def test_the_plan_of_the_reproduction_is_the_papers_protocol_in_bf16():
    plan = read_plan(ROOT / "scripts/plans/office31/reproduction.toml", Path("office31"), {}, "cpu")
    for entry, name in zip(plan.entries, ("ovanet", "mlnet"), strict=True):
        papers = METHODS[name].Settings.build(name, {"compile_backbone": True}, "paper", end_to_end=True)
        assert entry.experiment.settings == papers
        assert entry.experiment.end_to_end
    assert plan.options.precision == "bf16"


def test_several_sources_give_the_run_of_adapt(stores):
    more = write_store(Path("more.zarr"), [0, 1, 2, 10], 5, shift=0.2)
    done = sweep({"tasks": [[[stores[0], more], stores[1]]]}, "out", keep="runs", report=False)
    alone = adapt(*stores, "run", add_source=more, report=False)
    assert load(done.path / done.results[0]["kept"]).predictions == alone.predictions
    assert "A+M→B" in done.summary()


def test_a_split_applies_to_each_of_several_sources(stores):
    more = write_store(Path("more.zarr"), [0, 1, 2, 10], 5, shift=0.2)
    split = {"shared": ["c0", "c1", "c2"], "target_only": ["c10", "c11"]}
    plan = read_plan(
        {"tasks": [[[str(stores[0]), str(more)], str(stores[1])]], "splits": {"mine": split}}, None, {}, None
    )
    (job,) = Workload(plan, Path("out")).jobs
    assert Counter(job.pair.source.labels) == {"c0": 50, "c1": 50, "c2": 50}


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (["a", "b", "c"], "several sources is written"),
        ([[], "c"], "several sources is written"),
        (["a", ["b", "c"]], "several sources is written"),
        ([["a", "b"], "b"], "both a source and the target"),
    ],
)
def test_a_bad_task_is_refused(task, cause):
    with pytest.raises(InputError, match=cause):
        read_plan({"tasks": [task]}, None, {}, None)


def test_the_plainest_variant_is_the_method_and_a_switch_makes_an_ablation():
    variants = {
        "w/o NIL": {"method": "mlnet", "nil_weight": 0},
        "full": {"method": "mlnet"},
        "longer": {"method": "mlnet", "steps": 900},
        "w/ SMM": {"method": "mlnet", "mixup": "source"},
        "baseline": {"method": "ovanet"},
    }
    plan = read_plan({"domains": ["a", "b"], "variants": variants, "grid": {"nil_weight": [1, 2]}}, None, {}, None)
    assert {entry.variant: (entry.full_variant, entry.is_ablation) for entry in plan.entries} == {
        "w/o NIL": ("full", True),
        "full": ("full", False),
        "longer": ("full", False),
        "w/ SMM": ("full", True),
        "baseline": ("baseline", False),
    }
    assert [entry.experiment.settings.nil_weight for entry in plan.entries[:3]] == [0, 1, 2]
