"""Choosing a method's setting without the target's labels."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import refusal, rows_of, sweep_row, write_store
from sklearn.metrics import balanced_accuracy_score

from unida import InputError, load, sweep
from unida.sweeps.choosing import choose_settings
from unida.sweeps.comparisons import choices
from unida.sweeps.criteria import soft_neighbourhood_density
from unida.sweeps.plan import read_plan
from unida.sweeps.workload import Workload

QUICK = {"method": "mlnet", "steps": 20, "epoch_steps": 10}
END_TO_END = {"end_to_end": True, "steps": 2, "batch_size": 4}


def mean_confidence(candidate):
    return candidate.probabilities.amax(1).mean()


CRITERIA = {name: name for name in ("snd", "source_accuracy", "agreement")}
CRITERIA["selection_mean_confidence"] = mean_confidence


def test_snd_by_hand():
    # The first two rows have a cosine of 0.96, and each has one of 0.8 and 0.6 with the third. Over a temperature of
    # 0.05, each row's two neighbours are then 3.2, 7.2 and 4 apart.
    def entropy(gap):
        share = 1 / (1 + math.exp(gap))
        return -share * math.log(share) - (1 - share) * math.log(1 - share)

    probabilities = torch.tensor([[4 / 7, 3 / 7], [3 / 7, 4 / 7], [1, 0]])
    wanted = (entropy(3.2) + entropy(7.2) + entropy(4)) / 3
    assert wanted == pytest.approx(0.0872, abs=1e-4)
    assert soft_neighbourhood_density(probabilities) == pytest.approx(wanted, abs=1e-5)


def test_snd_of_sure_predictions_is_the_log_of_a_clusters_other_members():
    assert soft_neighbourhood_density(torch.eye(3).repeat(9, 1)) == pytest.approx(math.log(8), abs=1e-4)


@pytest.mark.parametrize("column", CRITERIA)
def test_no_criterion_changes_when_the_targets_labels_are_shuffled(stores, column):
    shuffle = np.random.default_rng(0).permutation
    shuffled = write_store(Path("b.zarr"), [0, 1, 2, 3, 10, 11, 12], 2, 0.4, rename=lambda names: list(shuffle(names)))
    plan = {"selection": CRITERIA[column], "variants": {"m": QUICK}, "grid": {"learning_rate": [1e-4, 0.3]}}
    true, wrong = (
        sweep(plan | {"tasks": [[stores[0], target]]}, out, report=False).results
        for out, target in (("true", stores[1]), ("wrong", shuffled))
    )
    assert [row[column] for row in wrong] == [row[column] for row in true]
    assert true[0][column] != true[1][column]
    assert wrong[1]["closed_set_accuracy"] < true[1]["closed_set_accuracy"] - 30


@pytest.mark.parametrize("column", CRITERIA)
def test_every_criterion_works_end_to_end(folders, backbone, column):
    plan = {"tasks": [folders], "backbone": backbone, "selection": CRITERIA[column], "variants": {"live": END_TO_END}}
    sweep(plan, "out", report=False)
    (row,) = rows_of("out/results.csv")
    assert math.isfinite(float(row[column]))


def test_source_accuracy_is_scikit_learns_on_the_fifth_that_was_not_trained_on(stores):
    draw = np.random.default_rng(0).choice
    source = write_store(Path("a.zarr"), range(3), 1, rename=lambda names: list(draw(["x", "y", "z"], len(names))))
    plan = {"tasks": [[str(source), str(stores[1])]], "selection": "Source accuracy"}
    done = sweep(plan, "out", keep="runs", report=False)
    (job,) = Workload(read_plan(plan, None, {}, None), done.path).jobs
    trained_on = job.pair.source
    held_out = job.pair.held_out
    assert sorted(trained_on.paths + held_out.paths) == sorted(load(source).paths)
    assert len(held_out) == pytest.approx(15, abs=2)
    closest = {row["path"]: row["closest"] for row in load(done.path / done.results[0]["kept"]).predict(source)}
    wanted = 100 * balanced_accuracy_score(held_out.labels, [closest[path] for path in held_out.paths])
    assert done.results[0]["source_accuracy"] == pytest.approx(wanted, abs=1e-3)
    assert "A fifth of the source was held out" in done.summary()


def test_a_changed_function_chooses_again_without_new_runs(stores, caplog):
    plan = {"tasks": [stores], "variants": {"auto": {}}, "grid": {"reject": [0.2, 0.6]}}
    for sign, chosen in ((1, "reject=0.6"), (-1, "reject=0.2")):
        caplog.clear()
        selection = {"selection": lambda run, sign=sign: sign * (run.prediction == -1).sum()}
        with caplog.at_level("INFO", "unida"):
            summary = sweep(plan | selection, "out", report=False).summary()
        assert f"by the function lambda: auto, {chosen}." in summary
    assert "0 to do" in caplog.text


def test_a_function_is_found_beside_the_plan_and_its_failure_loses_no_run(stores, own_modules):
    Path("mine.py").write_text("def broken(candidate):\n    return candidate.labels\n")
    Path("plan.toml").write_text(f"tasks = [{list(map(str, stores))}]\nselection = 'mine:broken'\n")
    assert "no attribute 'labels'" in refusal("sweep", "plan.toml", "--out", "out")
    assert len(list(Path("out/runs").glob("*.json"))) == 1
    assert load("out").results == []


def test_an_unknown_criterion_is_refused(stores):
    with pytest.raises(InputError, match="no selection 'entropy'. Use snd"):
        sweep({"tasks": [stores], "selection": "entropy"}, "out")


def grid(variant, *points, **more):
    """Each point is given as its H, and the criterion's value for each seed."""
    return [
        sweep_row(variant, {"h_score": h_score, "snd": value}, point={"x": x}, seed=seed, selection="snd", **more)
        for x, (h_score, values) in enumerate(points)
        for seed, value in enumerate(values)
    ]


def test_the_choice_is_made_within_each_method_and_never_falls_on_an_ablation():
    runs = grid("a", (70, [1]), (60, [2]), (50, [0])) + grid("b", (90, [8]), (80, [7]))
    runs += grid("a, less", (99, [9]), full_variant="a", is_ablation=True)
    assert [row.texts for row in choices({"": runs}).rows] == [
        ["a", "x=0", "70.0", "x=1", "60.0", "0.50"],
        ["b", "x=0", "90.0", "x=0", "90.0", "-"],
    ]


@pytest.mark.parametrize(
    ("values", "doubt"),
    [
        ([[0], [0], [0]], "The criterion cannot tell the settings of a apart, so the first is taken."),
        ([[1], [2], [2]], "For a, the criterion cannot tell 'x=1' from 'x=2'."),
        ([[1, 1], [2, 4], [3.2, 3]], "For a, the criterion cannot tell 'x=2' from 'x=1'."),
        ([[1, 1], [2, 4], [2.2, 4.3]], None),
    ],
)
def test_it_says_when_it_cannot_tell_the_settings_apart(values, doubt):
    (choice,) = choose_settings(grid("a", *((50, seeds) for seeds in values)))
    assert choice.doubts() == ([doubt] if doubt else [])


@pytest.mark.parametrize(
    ("split", "doubts"),
    [
        ("office31-opda", ["The weights of auto were fitted on labelled sets, of which this is one."]),
        ("officehome-opda", []),
    ],
)
def test_agreement_admits_that_auto_has_seen_a_development_set(split, doubts):
    runs = [sweep_row("a", {"h_score": 50, "agreement": x}, point={"x": x}, split=split) for x in range(2)]
    (choice,) = choose_settings(runs)
    assert choice.doubts() == doubts


def test_the_oracle_goes_by_the_score_of_the_table():
    def run(x, closed, rejecting):
        return sweep_row("a", {"closed_set_accuracy": closed, "known_accuracy": rejecting}, point={"x": x})

    (row,) = choices({"": [run(0, 80, 79), run(1, 90, 40)]}).rows
    assert row.texts[:4] == ["a", "x=1", "90.0", "cannot tell"]
