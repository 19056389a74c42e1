"""A sweep's comparison is fair, or it says why not."""

import json
import re
import shutil
from pathlib import Path
from statistics import fmean, harmonic_mean, stdev

import pytest
from samples import refusal, rows_of, unida, write_store
from scipy.stats import ttest_rel

from unida import load, sweep
from unida.sweeps.comparisons import against_the_paper

VARIANTS = "[variants.plain]\n[variants.strict]\nreject = 0.4\n"


@pytest.fixture
def swept(tmp_path, stores):
    """`closed` has no class that `a` lacks, and `b` has three."""
    for store in stores:
        shutil.copytree(store, tmp_path / store.name)
    write_store(tmp_path / "closed.zarr", range(4), 3, 0.4)
    write_store(tmp_path / "other.zarr", [0, 1, 10, 11], 4, 0.9)

    def run(targets, text, *options):
        Path("plan.toml").write_text(f"tasks = {json.dumps([['a.zarr', f'{name}.zarr'] for name in targets])}\n{text}")
        return unida("sweep", "plan.toml", "--out", "out", *options or ["--no-report"])

    return run


def tables():
    """From tables.md: for each title, its rows, which start with the header."""
    blocks = (block.replace("\\", "").splitlines() for block in Path("out/tables.md").read_text().split("### ")[1:])
    return {
        title: [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]
        for title, *lines in blocks
    }


def test_every_cell_follows_from_the_results_file_and_a_mean_covers_every_task(swept):
    methods = "".join(f'[variants.{name}]\nmethod = "{name}"\nsteps = 30\n' for name in ("ovanet", "dance"))
    targets = ["b", "closed", "other"]
    swept(targets, f"seeds = [0, 1]\n{VARIANTS}{methods}")
    results = rows_of("out/results.csv")
    shown = tables()
    names = ["plain", "strict", "ovanet", "dance"]
    runs = {(row["variant"], row["seed"], row["target"].removesuffix(".zarr")): row for row in results}

    def h_or_accuracy(run):
        return run["h_score"] or run["known_accuracy"]

    def scores(name, targets=targets, score=h_or_accuracy):
        """A row for each seed, with a column for each target."""
        return [[float(score(runs[name, seed, target])) for target in targets] for seed in "01"]

    def cells(name, **options):
        seeds = [[*row, fmean(row)] for row in scores(name, **options)]
        return [name, *(f"{fmean(pair):.1f} ± {stdev(pair):.1f}" for pair in zip(*seeds, strict=True))]

    def mean(name):
        return fmean(map(fmean, scores(name)))

    assert shown.pop("All classes: H-score or accuracy")[1:] == [cells(name) for name in names]
    h3_cells = [cells(name, targets=["b", "other"], score=lambda run: run["h3_score"]) for name in names]
    assert shown.pop("All classes: H³-score")[1:] == h3_cells
    for name, against, difference, _, _, pairs in shown.pop("All classes: differences in H-score or accuracy")[1:]:
        assert against == "plain"
        assert difference == f"{mean(name) - mean('plain'):+.1f}"
        first_seed, second_seed = scores(name)
        assert pairs == ("3" if first_seed == second_seed else "6")
    main = shown.pop("H-score or accuracy on all classes")[1:]
    assert main == [cells(name) for name in ("plain", "ovanet", "dance")]
    ablation = shown.pop("Ablation on all classes")[1:]
    assert ablation == [[name, cells(name)[-1]] for name in ("strict", "plain")]
    assert not shown
    for row in (row for row in results if row["h_score"]):
        parts = [float(row[name] or 0) for name in ("known_accuracy", "unknown_accuracy", "group_nmi")]
        assert float(row["h3_score"]) == pytest.approx(harmonic_mean(parts), abs=1e-3)


def test_the_winner_is_that_of_all_tasks_and_the_test_is_named(swept):
    shown = swept(["b", "closed"], "[variants.never]\nreject = 'never'\n[variants.strict]\nreject = 0.3\n").stdout
    scores = [row["h_score"] if row["h_score"] is not None else row["known_accuracy"] for row in load("out").results]
    assert scores[::2] == [0, 100]
    assert tables()["All classes: H-score or accuracy"][1] == ["never", "0.0", "100.0", "50.0"]
    p = tables()["All classes: differences in H-score or accuracy"][1][4]
    assert p == f"{ttest_rel(scores[::2], scores[1::2]).pvalue:.3f}"
    assert "paired t-test" in shown


def test_a_variant_that_lacks_a_task_has_no_mean_and_no_difference(swept):
    swept(["b", "other"], VARIANTS)
    record = json.loads(Path("out/sweep.json").read_text())
    Path("out/sweep.json").write_text(json.dumps(record | {"runs": record["runs"][:-1]}))
    summary = load("out").summary()
    assert re.search(r"^strict +[\d.]+ +- +-$", summary, re.MULTILINE)
    assert "differences" not in summary


def test_a_closed_set_table_shows_what_a_variant_rejects(swept):
    shown = swept(["closed"], VARIANTS).stdout
    *_, strict, aside = tables()["All classes: closed-set accuracy"]
    assert strict == ["strict", "100.0", "100.0"]
    assert aside == ["with rejection on", "60.0", "60.0"]
    assert "strict rejects 40%" in shown
    assert "strict rejects 40" in Path("out/tables.tex").read_text()


def test_a_plans_steps_beside_the_papers_recipe_are_noted(swept):
    shown = swept(["b"], '[variants.m]\nmethod = "mlnet"\nsteps = 5\ncc_weight = 0\n', "--recipe=paper", "--no-report")
    assert "depart from the paper's recipe: m has steps=5 (paper: 2000)." in shown.stdout


def test_the_runs_warnings_are_shown_once_also_when_nothing_is_left_to_do(swept):
    for options in (["--no-report"], ["--report"]):
        said = swept(["b"], 'seeds = [0, 1]\n[variants.short]\nmethod = "ovanet"\nsteps = 1\n', *options).stderr
        assert said.count("Training ended before") == 1
        assert "short, a.zarr → b.zarr, seed 0, and 1 more run" in said
    assert "Training ended before" in Path("out/report.html").read_text()


def test_another_plan_keeps_the_earlier_tables_and_a_grown_one_need_not(swept):
    swept(["b"], "[variants.plain]\n")
    swept(["b"], VARIANTS)
    before = Path("out/tables.tex").read_text()
    results = load("out").results
    assert not Path("out/earlier").exists()
    assert str(Path("out/earlier/1")) in swept(["closed"], VARIANTS).stderr
    swept(["other"], VARIANTS)
    assert Path("out/earlier/1/tables.tex").read_text() == before
    assert load("out/earlier/1").results == results
    assert {row["target"] for row in load("out/earlier/2").results} == {"closed.zarr"}


def test_set_gives_every_variant_that_has_it_a_setting_and_says_so(swept):
    plan = '[variants.plain]\n[variants.m]\nmethod = "mlnet"\nsteps = %d\n[grid]\ncc_weight = [%s]\n'
    shown = swept(["b"], "seeds = [0, 1]\n" + plan % (999, "0, 1"), "--no-report", "--set=Steps=7", "--set=cc-weight=2")
    assert "the plan's steps in m" in shown.stderr
    assert "4 runs in the plan" in shown.stderr
    assert "Set for every variant that has it: steps=7, cc_weight=2.0." in shown.stdout
    assert "0 to do" in swept(["b"], "seeds = [0, 1]\n" + plan % (7, "2")).stderr
    assert [row["seed"] for row in sweep("plan.toml", "one", settings={"seed": 5}, report=False).results] == [5, 5]
    assert "nearest is 'steps'" in refusal("sweep", "plan.toml", "--out", "none", "--set", "stepz=7")
    assert "whole number" in refusal("sweep", "plan.toml", "--out", "none", "--set", "steps=many")


def test_a_stored_sweep_gains_h3(swept):
    swept(["b"], VARIANTS)
    results = load("out").results
    for file in [Path("out/sweep.json"), *Path("out/runs").glob("*.json")]:
        file.write_text(re.sub(r'"h3_score": [\d.]+,', "", file.read_text()))
    assert "h3_score" not in Path("out/sweep.json").read_text()
    assert load("out").results == results
    assert "0 to do" in swept(["b"], VARIANTS).stderr
    assert load("out").results == results


def test_the_likeness_to_the_published_table_by_hand():
    def runs(name, score, tasks=6):
        run = {"variant": name, "point": {}, "seed": 0, "published": {"name": name}, "scores": {"h_score": score}}
        return [run | {"source": str(task), "target": "t"} for task in range(tasks)]

    # The paper has 92.8, 86.5, 75.7 and 35.3. A row that lacks a task is left out.
    rows = runs("MLNet", 90.8) + runs("OVANet", 76.5) + runs("w/o CC", 79.7) + runs("w/o NIL", 35.3)
    (row,) = against_the_paper({"office31-opda": rows + runs("w/ KNN", 0, tasks=5)}).rows
    assert row.texts == ["office31-opda", "4", "0.80", "4.0"]
