"""From the benchmarks' folders to tables and figures that are fit to print."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, picture, refusal, sweep_row, unida
from scipy.stats import ttest_1samp

from unida import adapt, sweep
from unida.extract.backbones.preprocessing import Preprocessing
from unida.methods import experiment
from unida.sweeps.comparisons import paired_test
from unida.sweeps.figures import grid_figures, mean_ranks
from unida.sweeps.plan import read_plan
from unida.sweeps.plan_variants import Variants
from unida.sweeps.workload import Workload
from unida.tasks.splits import find_split, presets

AWA = "Animals_with_Attributes2"
BENCHMARKS = {
    "office31/tables-1-2-8-9-10": (["amazon/images", "dslr/images", "webcam/images"], "cda", "92.8"),
    "officehome/tables-1-2-8-9-10": (["Art", "Clipart", "Product", "Real World"], "cda", "77.4"),
    "visda/tables-1-2-8-9-10": (["train", "validation"], "cda", "69.9"),
    "domainnet/opda": (["painting", "real", "sketch"], "opda", "H-score"),
    "d2awa/recovery": ([f"{AWA}/JPEGImages", "painting", "real"], "recovery", "recovery H"),
    "i2awa/recovery": ([f"{AWA}/JPEGImages", "3D2"], "recovery", "recovery H"),
}


@pytest.fixture
def domains(tmp_path, stores):
    for store in stores:
        shutil.copytree(store, tmp_path / store.name)

    def run(text, **options):
        Path("plan.toml").write_text(f'tasks = [["a.zarr", "b.zarr"]]\n{text}')
        return sweep("plan.toml", "out", **{"report": False} | options)

    return run


def write_one_image_a_class(folders, classes):
    for shift, folder in enumerate(folders):
        for number, label in enumerate(classes):
            Path("data", folder, label).mkdir(parents=True)
            colour = (number % 256, 90 * (number // 256), 60 * shift)
            picture(colour, size=(8, 8)).save(Path("data", folder, label, "0.png"))


def write_awa_attributes(classes):
    """Six attributes, which are the bits of each class's number."""
    folder = Path("data", AWA)
    (folder / "classes.txt").write_text("".join(f"{n}\t{label}\n" for n, label in enumerate(classes, 1)))
    (folder / "predicates.txt").write_text("".join(f"{n}\ttrait{n}\n" for n in range(1, 7)))
    numbers = np.arange(1, len(classes) + 1)
    bits = (numbers[:, None] >> np.arange(6)) & 1
    np.savetxt(folder / "predicate-matrix-binary.txt", bits, "%d")


@pytest.fixture
def tiny_runs(backbone, monkeypatch):
    """A shipped plan then runs as it is, but with a tiny backbone, one seed and one step."""
    entries_of = Variants._entries_of
    for_split = experiment.Experiment.for_split

    def with_one_step(self, split):
        whole = for_split(self, split)
        return replace(whole, settings=replace(whole.settings, steps=1))

    monkeypatch.setattr(Variants, "_entries_of", lambda *given: entries_of(*given)[:1])
    monkeypatch.setattr(experiment.Experiment, "for_split", with_one_step)
    monkeypatch.setattr(experiment, "PAPER_BACKBONE", str(backbone))
    monkeypatch.setattr("unida.backbones.choice.DEFAULT_BACKBONE", str(backbone))
    monkeypatch.setattr(Preprocessing, "as_in_paper", lambda steps: replace(steps, size=16, resize=16, squash=True))


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.slow(after=1)
def test_one_command_goes_from_the_folders_to_the_table(name, tiny_runs):
    folders, scenario, figure = BENCHMARKS[name]
    benchmark = name.split("/")[0]
    split = presets()[f"{benchmark}-{scenario}"]
    classes = sorted({*split.source, *split.target})
    write_one_image_a_class(folders, classes)
    if scenario == "recovery":
        write_awa_attributes(classes)

    options = ["--data", "data", "--out", "out", "--no-report", "--recipe", "paper"]
    if scenario != "recovery" and benchmark != "officehome":  # Office-Home's 48 runs take long end to end.
        options.append("--end-to-end")
    shown = unida("sweep", ROOT / f"scripts/plans/{name}.toml", *options).stdout

    assert figure in shown
    if "tables" in name:
        assert "published MLNet" in shown
        assert "UniOT (quoted)" in shown
        assert "gain on the first" in shown


def test_visdas_preset_brings_its_paper_settings_unless_they_are_given():
    def built(recipe, split="visda-opda", **given):
        settings = experiment.Experiment.build("mlnet", given, recipe, True).for_split(find_split(split)).settings
        return settings.steps, settings.epoch_steps, settings.cc_weight

    assert built("paper") == (25_000, 500, 0.32)
    assert built("paper", steps=9) == (9, 500, 0.32)
    assert built("paper", "office31-opda") == (10_000, 200, 0.16)
    assert built(None) == (0, 0, 0.16)


def test_a_presets_length_is_shortened_as_the_recipes_is():
    cached = experiment.Experiment.build("mlnet", {}, "paper", False).for_split(find_split("visda-opda")).settings
    assert (cached.steps, cached.epoch_steps, cached.cc_weight) == (5000, 250, 0.32)


@pytest.mark.parametrize("end_to_end", [False, True])
def test_recoverys_recipe_takes_whole_images_through_its_weights(folders, backbone, monkeypatch, end_to_end):
    monkeypatch.setattr(experiment, "PAPER_BACKBONE", str(backbone))
    Path("table.csv").write_text("class,r,g\nred,1,0\ngreen,0,1\nblue,0,0\nblack,0,0\n")
    given = {"method": "recovery", "recipe": "paper", "attributes": "table.csv", "end_to_end": end_to_end}
    run = adapt(*folders, "run", settings={"steps": 1, "batch_size": 4}, report=False, **given)
    provenance = run.stored.record.features
    assert provenance.backbone == str(backbone)
    steps = provenance.preprocessing
    assert (steps.size, steps.resize, steps.squash) == (224, 224, True)


@pytest.mark.parametrize(
    ("split", "source", "target"),
    [
        ("shared = 2\nsource_only = 1\ntarget_only = 1", "c0 c1 c2", "c0 c1 c3"),
        ('shared = ["c3", "C1"]\nsource_only = 2\ntarget_only = ["c12"]', "c0 c1 c2 c3", "c1 c12 c3"),
    ],
)
def test_a_plans_own_split(domains, split, source, target):
    assert domains(f"[splits.mine]\n{split}").results[0]["split"] == "mine"
    pair = Workload(read_plan(Path("plan.toml"), None, {}, None), Path("out")).jobs[0].pair
    assert pair.classes == source.split()
    assert sorted(set(pair.target.labels)) == target.split()


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ("shared = 9", "only 4 classes"),
        ('shared = ["c0", "c1"]\ntarget_only = ["c1"]', "more than once"),
        ("common = 2", "has no common"),
    ],
)
def test_a_bad_split_is_refused(domains, split, cause):
    Path("plan.toml").write_text(f'domains = ["a.zarr", "b.zarr"]\n[splits.mine]\n{split}')
    assert cause in refusal("sweep", "plan.toml", "--out", "out")


def test_the_field_conditions_are_splits(domains):
    done = domains('splits = ["field"]')
    shares = {row["split"]: row["unknown_share"] for row in done.results}
    assert len(shares) == 11
    assert "field score" in done.summary()
    assert shares["rare-unknowns"] < 10
    assert shares["mostly-unknown"] > 60


def test_the_paired_test_is_the_t_test_over_whatever_varies():
    gaps = np.array([1.0, 4, -2, 3, 0.5])
    low, high = ttest_1samp(gaps, 0).confidence_interval()
    for table in (gaps[:, None], gaps[None], np.tile(gaps[:, None], 3)):
        assert paired_test(table) == pytest.approx(((high - low) / 2, ttest_1samp(gaps, 0).pvalue))
    assert paired_test(np.ones((1, 1))) is None
    assert paired_test(np.ones((1, 5))) is None


def test_ranks_by_hand_follow_the_score_of_the_table():
    def run(source, value, score):
        return sweep_row("v", {"recovery_h": score, "h_score": -score}, source=source, point={"x": value})

    runs = [run("a", 1, 70), run("a", 2, 80), run("b", 1, 60), run("b", 2, 60)]
    assert mean_ranks("x", runs, {"": "recovery_h"}) == {("webcam", "1"): 1.75, ("webcam", "2"): 1.25}
    assert [title[:6] for kind, title, _ in grid_figures(runs) if kind == "ranks"] == ["Oracle"]


def test_the_latex_compiles_with_the_best_in_bold(domains):
    variants = "[variants.ours]\nlatex_name = '$\\mathcal{L}$'\n[variants.'β \\oops 5% #1']\nreject = 0.9\n"
    domains(
        f"seeds = [0, 1]\n[splits.my-opda]\nshared = 3\ntarget_only = 2\n{variants}[grid]\nstrictness = [0.4, 0.5]",
        report=True,
    )
    latex = Path("out/tables.tex").read_text()
    assert r"$\mathcal{L}$, strictness=0.5 & \textbf{100.0 $\pm$ 0.0}" in latex
    assert r"\label{tab:my-opda-h-score}" in latex
    assert Path("out/line-1.pdf").read_bytes().startswith(b"%PDF")
    assert Path("out/line-1.png").exists()
    program = shutil.which("pdflatex") or pytest.skip("needs LaTeX")
    inputs = r"\input{out/main-table}\input{out/ablation-table}\input{out/tables}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{inputs}\end{{document}}"
    )
    subprocess.run([program, "-halt-on-error", "-no-shell-escape", "paper.tex"], check=True, stdin=subprocess.DEVNULL)


def test_a_runs_figures_and_several_runs_curves_come_as_pdf(stores):
    for method in ("ovanet", "dance"):
        adapt(*stores, method, method=method, settings={"steps": 20}, oracle_every=10, report=False)
    unida("figures", "ovanet", "--out", "one")
    unida("figures", "ovanet", "dance", "--out", "both")
    one, both = (
        {file.stem.removeprefix("unida-") for file in Path(folder).glob("*.pdf")} for folder in ("one", "both")
    )
    assert both == {"ccr-fpr", "oracle", "losses"}
    assert one == both | {"scores", "map", "true-map", "confusion", "confidences"}
