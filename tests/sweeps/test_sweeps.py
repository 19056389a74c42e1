import csv
import os
import shutil
import signal
import subprocess

import pytest
from samples import ROOT, contents, refusal, signal_after, start, sweep_row, unida, write_store

from unida import adapt, load, sweep
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.stores.provenance import Provenance
from unida.methods.experiment import Experiment
from unida.sweeps.cells import Number, Table, TableRow
from unida.sweeps.notes import table_notes
from unida.sweeps.plan import read_plan
from unida.sweeps.published import published_row
from unida.sweeps.tables import build_tables
from unida.sweeps.typesetting import as_latex, as_markdown
from unida.tasks.splits import find_split, presets

QUICK = 'method = "mlnet"\nsteps = 20\nepoch_steps = 10\n'
PLAN = f"""domains = ["a.zarr", "b.zarr"]
seeds = [0, 1]
[variants.full]
{QUICK}[variants."w/o NIL"]
{QUICK}nil_weight = 0
"""


@pytest.fixture
def plan(tmp_path, stores):
    for store in stores:
        shutil.copytree(store, tmp_path / store.name)
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


def test_a_sweep_gives_the_scores_of_lone_runs(tmp_path, plan):
    shown = unida("sweep", plan, "--out", "out", "--no-report").stdout
    with open("out/results.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 8
    assert list(rows[0])[:6] == ["variant", "split", "source", "target", "seed", "h_score"]
    settings = {"steps": 20, "epoch_steps": 10, "nil_weight": 0}
    alone = adapt("b.zarr", "a.zarr", "run", method="mlnet", settings=settings, seed=1, report=False)
    assert (rows[-1]["variant"], rows[-1]["source"], rows[-1]["seed"]) == ("w/o NIL", "b.zarr", "1")
    assert {name: float(rows[-1][name]) for name in ("h_score", "auroc")} == pytest.approx(
        {name: alone.metrics[name] for name in ("h_score", "auroc")}, abs=0.05
    )
    for text in (shown, (tmp_path / "out/tables.md").read_text(), (tmp_path / "out/tables.tex").read_text()):
        assert "w/o NIL" in text
        assert "oracle" in text
        assert "label-free" in text


@pytest.mark.parametrize(
    ("method", "settings", "seeds"), [("auto", {}, [3]), ("mlnet", {"steps": 10}, [2, 3])], ids=["alone", "in a stack"]
)
def test_a_cached_sweep_writes_the_same_run_as_adapt(stores, method, settings, seeds):
    """A cached sweep does not call `fit`, so only this holds the two together."""
    plan = {"tasks": [stores], "seeds": seeds, "variants": {"m": {"method": method, **settings}}}
    done = sweep(plan, "out", keep="runs", report=False)
    alone = adapt(*stores, "run", method=method, settings=settings, seed=3, report=False)
    assert contents(done.path / done.results[-1]["kept"]) == contents(alone.path)


def test_a_plan_that_grows_runs_only_what_is_missing(plan):
    assert "8 to do" in unida("sweep", plan, "--out", "out", "--no-report").stderr
    plan.write_text(PLAN.replace("[0, 1]", "[0, 1, 2]").replace("full", "renamed"))
    assert "12 runs in the plan, 4 to do" in unida("sweep", plan, "--out", "out", "--no-report").stderr
    write_store(plan.with_name("b.zarr"), [0, 1, 12], 5)
    assert "12 to do" in unida("sweep", plan, "--out", "out", "--no-report").stderr


def test_a_killed_sweep_ends_with_the_same_scores(plan):
    plan.write_text("stack = 3\n" + PLAN)
    kill = signal_after("unida.sweeps.folder", "", "save_outcomes", 1)
    assert start("sweep", plan, "--out", "out", before=kill).wait() == -signal.SIGKILL
    assert "5 to do" in unida("sweep", plan, "--out", "out", "--no-report").stderr
    assert load("out").results == sweep(plan, "whole", report=False).results


def test_one_failed_run_is_reported_and_the_rest_go_on(plan):
    plan.write_text(PLAN.replace("nil_weight = 0", "ova_weight = 1e30"))
    assert "4 of the runs failed" in refusal("sweep", plan, "--out", "out", "--no-report")
    assert {row["variant"] for row in load("out").results} == {"full"}
    assert "finite" in load("out").failures[0]


def test_a_grid_of_two_settings_gives_a_heat_map(tmp_path, plan):
    plan.write_text(
        f'tasks = [["a.zarr", "b.zarr"]]\n[variants.m]\n{QUICK}[grid]\ncc_weight = [0, 1]\nepsilon = [0.5, 0.9]'
    )
    done = sweep(plan, "out")
    assert [(row["cc_weight"], row["epsilon"]) for row in done.results] == [(0, 0.5), (0, 0.9), (1, 0.5), (1, 0.9)]
    assert (tmp_path / "out/heatmap-1.png").exists()
    assert "The grid" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("nil_weight", "nil_wieght", "nearest is 'nil_weight'"),
        ("nil_weight = 0", "[grid]\ncc_wieght = [1]", "nearest is 'cc_weight'"),
        ("nil_weight = 0", "[grid]\nsteps = [1]", "given twice"),
        ("seeds", "seed", "nearest is 'seeds'"),
        ("[0, 1]", str(list(range(30_000))), "120,000 runs"),
        ("b.zarr", "c.zarr", "does not exist"),
        ('"w/o NIL"', "w/o NIL", "not valid TOML"),
    ],
    ids=range(7),
)
def test_a_bad_plan_is_refused_before_anything_runs(tmp_path, plan, old, new, cause):
    plan.write_text(PLAN.replace(old, new))
    assert cause in refusal("sweep", plan, "--out", "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "precision", "differs"),
    [({}, "fp32", []), ({"compile_backbone": True}, "bf16", ["precision"]), ({"steps": 10}, "fp32", ["recipe"])],
)
def test_an_end_to_end_run_says_just_how_it_differs_from_the_paper(settings, precision, differs):
    experiment = Experiment.build("mlnet", settings, "paper", True).for_split(find_split("office31-opda"))
    provenance = Provenance("torchvision/resnet50", "0676ba61", Preprocessing(squash=True), precision)
    assert published_row(experiment, "office31-opda", provenance) == {"name": "MLNet", "differs": differs}


@pytest.mark.parametrize(("recipe", "differs"), [(None, ["weights", "mode", "recipe"]), ("paper", ["weights", "mode"])])
def test_a_cached_ablation_of_cc_says_which_heads_show_its_effect(recipe, differs):
    experiment = Experiment.build("mlnet", {"cc_weight": 0}, recipe, False).for_split(find_split("office31-opda"))
    published = published_row(experiment, "office31-opda", None)
    assert published == {"name": "w/o CC", "differs": differs}
    notes = table_notes([sweep_row("v", {}, published=published)])
    assert any("hide most of what its losses do" in note for note in notes) == (recipe is None)


def test_tables_by_hand():
    def run(kind, seed, score):
        scores = {"known_accuracy": score - 10, "closed_set_accuracy": score}
        scores |= {"h_score": score, "unknown_accuracy": score} if kind.startswith("o") else {}
        published = {"name": "MLNet", "differs": ["weights", "mode"]}
        return sweep_row("v", scores, split=f"office31-{kind}", seed=seed, published=published)

    runs = [run(kind, seed, 90 + 2 * seed) for kind in ("opda", "oda", "pda", "cda") for seed in (0, 1)]
    tables = {table.title: table for table in build_tables(runs)}
    opda = tables["office31-opda: H-score"]
    together = tables["office31: all scenarios"]
    assert [row.texts[:2] for row in opda.rows] == [
        ["v", "91.0 ± 1.4"],
        ["  published MLNet †", "93.7"],
        ["  distance", "-2.7"],
    ]
    assert together.header[-1] == "Blind"
    assert together.rows[0].texts[-1] == "86.0 ± 1.4"
    assert any("weights" in note for note in opda.notes)


def test_names_stay_text_in_latex_and_markdown():
    table = Table("t", ["", "x"], [TableRow(r"\input{a_b} 5% & $x|<b>", ["1"])])
    assert r"\textbackslash{}input\{a\_b\} 5\% \& \$x\textbar{}\textless{}b\textgreater{} & 1 \\" in as_latex([table])
    assert r"| \\input{a\_b} 5% \& \$x\|\<b\> | 1 |" in as_markdown([table])


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("scripts/plans/**/*.toml")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_the_shipped_plans_are_valid(file):
    assert {task.split.name for task in read_plan(file, None, {}, None).tasks} <= presets().keys()


def test_slurm_is_asked_for_by_name_when_it_is_missing(plan, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch" in refusal("sweep", plan, "--out", "out", "--executor", "slurm")


@pytest.mark.skipif("UNIDA_TEST_SLURM" not in os.environ, reason="run under scripts/with_slurm.sh")
def test_sweeps_and_shards_on_a_real_slurm(plan, folders, backbone):
    options = ["--executor", "slurm", "--jobs", 2, "--slurm", "cpus-per-task=1"]
    unida("sweep", plan, "--out", "out", "--no-report", *options)
    for theirs, ours in zip(load("out").results, sweep(plan, "here", report=False).results, strict=True):
        assert theirs == pytest.approx(ours, abs=0.5)
    unida("extract", folders[0], "--out", "s.zarr", "--backbone", backbone, *options)
    assert len(load("s.zarr").features) == 32
    assert subprocess.check_output(["scontrol", "show", "jobs"], text=True).count(f"WorkDir={plan.parent}\n") == 4


def test_the_best_number_is_marked_whatever_the_rows_are_called():
    rows = [TableRow("  a", [Number(9.96), Number(None)]), TableRow("b", [Number(10.04, 3), Number(0)])]
    table = Table(
        "t", ["", "x", "y"], [*rows, TableRow("published", [Number(99), Number(99)], aside=True)], ranked=True
    )
    assert table.best() == {(0, 0), (1, 0), (1, 1)}
    assert r"b & \textbf{10.0 $\pm$ 3.0}" in as_latex([table])
