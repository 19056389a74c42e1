"""The scripts run, on inputs far too small for their figures to mean anything."""

import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import ROOT, make_task, picture, rows_of, write_text_model

from unida import load
from unida.backbones.options import ImageOptions
from unida.backbones.text_cache import TextCache
from unida.heads.core.training import Monitor
from unida.heads.mlnet.heads import MLNetHead
from unida.heads.mlnet.settings import MLNetSettings
from unida.heads.model.fitting import fit_model
from unida.tasks.splits import presets
from unida.tasks.wording import NAME


@pytest.fixture
def script(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "scripts")

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return importlib.import_module(name).main(), capsys.readouterr().out

    return run


def write_set(folder, domains, classes):
    """Each class is one colour, in every domain."""
    for shift, domain in enumerate(domains):
        for number, name in enumerate(classes):
            Path(folder, domain, name).mkdir(parents=True)
            colour = [20 + 70 * (number // 4**place % 4) for place in range(3)]
            for copy in range(3):
                picture(colour, 10 * shift + copy).save(Path(folder, domain, name, f"{copy}.png"))


def figures(shown, name):
    """The numbers in the one printed row that has this name."""
    (line,) = [line for line in shown.splitlines() if line.startswith(name + "  ")]
    return [float(cell) for cell in re.findall(r"\d+\.\d+", line)]


@pytest.mark.parametrize("name", sorted(file.stem for file in ROOT.glob("scripts/*.py")))
def test_every_script_imports(script, name):
    """Nothing checks the scripts' types, so this is what notices that a name in the package has changed."""
    assert importlib.import_module(name).__doc__


def test_the_blind_score_is_the_mean_of_its_four_scenarios(script, backbone):
    write_set("animals", ["thumb", "photo"], presets()["animals-cda"].source)
    _, shown = script("blind_score", ".", "--backbone", backbone, "--sets", "animals", "--methods", "auto")
    *settings, blind = figures(shown, "auto")[:5]
    assert blind == pytest.approx(sum(settings) / 4, abs=0.1)
    assert blind > 30


@pytest.fixture(autouse=True)
def few_altered_pictures(script, monkeypatch):
    altered = importlib.import_module("evaluation.altered_pictures")
    monkeypatch.setattr(altered, "EMPTY_FRAMES", 30)
    monkeypatch.setattr(altered, "MOVED_A_CLASS", 1)


def test_the_field_score_is_the_mean_of_its_conditions_and_checked_answers_help(script, backbone):
    write_set("animals", ["thumb", "photo"], presets()["animals-cda"].source)
    first, second = (Path("animals/photo", name) for name in presets()["animals-opda"].source[:2])
    for old, new in ((first, "held"), (second, first), (Path("held"), second)):  # Two classes swap their looks.
        old.rename(new)
    given = ".", "--backbone", backbone, "--sets", "animals", "--draws", 1
    *conditions, field = figures(script("field_score", *given, "--methods", "auto")[1], "auto")
    assert len(conditions) == 13
    assert field == pytest.approx(sum(conditions) / 13, abs=0.1)
    shown = script("checked_answers", *given, "--counts", 0, 10)[1]
    before, after = figures(shown, "review, --checked")
    assert before == pytest.approx(conditions[0])
    assert after > before + 3


def write_pairs(folder):
    for number in range(2):
        write_set(f"{folder}/pair{number}", ["left", "right"], [f"c{n}" for n in range(5 + number)])
        shutil.rmtree(f"{folder}/pair{number}/left/c0")


def test_the_transfer_score_takes_any_folder_of_pairs(script, backbone):
    write_pairs("mine")
    shown = script("transfer_score", "mine", "--backbone", backbone, "--baselines", "--draws", 1)[1]
    first, second, mean = (figures(shown.split("Warnings")[0], name) for name in ("pair0", "pair1", "mean"))
    assert mean == pytest.approx([(a + b) / 2 for a, b in zip(first, second, strict=True)], abs=0.1)
    assert mean[0] > 60
    assert "left out" not in shown


def test_a_field_takes_the_backbones_that_are_best_on_the_others(script):
    scores = np.array([[90.0, 10, 10], [20, 30, 40]])
    # The first field alone favours the first join, so it gets the second, and the other two get the first.
    assert importlib.import_module("backbone_choice").left_out_score(scores) == pytest.approx((20 + 10 + 10) / 3)


def test_the_choice_of_backbones_scores_each_size(script, backbone, monkeypatch):
    write_pairs("mine")
    monkeypatch.setattr(importlib.import_module("backbone_choice"), "SIZES", {str(backbone): (32, 48)})
    shown = script("backbone_choice", "mine")[1]
    means = [figures(shown, f"tiny {size}")[-1] for size in (32, 48)]
    assert figures(shown, "the best join (an oracle)") == [max(means)]
    assert {load(store)._store.provenance.preprocessing.size for store in Path("cache").glob("*/*.zarr")} == {32, 48}


@pytest.mark.slow
def test_the_everyday_cases_are_measured_on_any_fields(script, backbone):
    write_pairs("fields")
    pictures, before, after = script("everyday_cases", ".", "--backbone", backbone, "--answers", 4)[1].split("after")
    kept, plain, *_ = figures(pictures, "mean")
    assert kept > 90
    assert plain > 60
    assert figures(after, "mean")[0] >= figures(before, "mean")[0] - 5


def test_a_fit_without_a_field_does_not_depend_on_it(script, backbone, monkeypatch):
    def fitted():
        script("fit_gates", ".", "--backbone", backbone, "--splits", 1, "--out", "all.json", "--left-out", "each.json")
        return json.loads(Path("all.json").read_text()), json.loads(Path("each.json").read_text())

    monkeypatch.setattr(importlib.import_module("fit_gates"), "CHOICES", {"lift": [0.0, 0.4]})
    write_pairs("fields")
    whole, without = fitted()
    assert whole.keys() == json.loads((ROOT / "heads/auto/gates.json").read_text()).keys()
    Path("fields/pair1/right/c1").rename("fields/pair1/right/other")
    changed, again = fitted()
    assert again["pair1"] == without["pair1"]
    assert again["pair0"] != without["pair0"]
    assert changed != whole


@pytest.fixture
def reader(monkeypatch):
    """A backbone that reads text, and knows only two general names."""
    monkeypatch.setattr("unida.backbones.text_cache.general_names", lambda pieces: {"cat": 0.0, "dog": 0.0})
    return write_text_model(Path("tiny-clip"), "clip")


def test_the_slopes_of_text_are_fitted_with_and_without_each_field(script, reader):
    write_pairs("fields")
    shutil.copytree("fields/pair1", "fields/pair2")
    script("fit_text", ".", "--backbone", reader, "--out", "all.json", "--left-out", "each.json")
    without = json.loads(Path("each.json").read_text())
    assert without.keys() == {"pair0", "pair1", "pair2"}

    script("fit_text", ".", "--backbone", reader, "--without", "pair1", "--out", "one.json")
    assert json.loads(Path("one.json").read_text()) == {"slopes": without["pair1"]}


def test_a_groups_name_is_right_only_if_it_is_accepted(script, reader, monkeypatch):
    write_pairs("fields")

    def right_and_named(accepted):
        monkeypatch.setattr(importlib.import_module("with_words"), "ACCEPTED", {"pair0": {"c0": accepted}})
        shown = script("with_words", ".", "--backbone", reader, "--sets", "pair0", "--parts", "names")[1]
        return figures(shown, "of the unknown images")

    right, named = right_and_named(["cat", "dog"])
    assert right == named
    assert named > 0
    assert right_and_named([]) == [0, named]


def test_embedded_names_are_found_where_they_are_shipped(script, reader, monkeypatch):
    monkeypatch.setattr(importlib.import_module("embed_names"), "TEXT_BACKBONE", str(reader))
    Path("shipped").mkdir()
    script("embed_names", "shipped")
    provenance = ImageOptions(backbone=reader).extractor().provenance
    prompts = [NAME.format("cat"), NAME.format("dog")]
    wanted = TextCache(provenance, torch.device("cpu")).embed(prompts)

    shutil.rmtree("cache/text")
    monkeypatch.setattr("unida.backbones.text_cache.SHIPPED", Path("shipped"))
    monkeypatch.delattr(TextCache, "_compute")
    torch.testing.assert_close(TextCache(provenance, torch.device("cpu")).embed(prompts), wanted, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_weekly_updates_are_scored_beside_one_pooled_run(script, backbone, monkeypatch):
    write_set("fields/pair", ["left", "right"], [f"c{number}" for number in range(12)])
    shutil.rmtree("fields/pair/left/c0")
    weekly = importlib.import_module("weekly_updates")
    monkeypatch.setattr(weekly, "ANSWERS", 2)
    monkeypatch.setattr(weekly, "GROWTH_WEEKS", 2)
    *_, updated, pooled = figures(script("weekly_updates", ".", "--backbone", backbone)[1], "pair")
    assert updated > 50
    assert pooled > 50


def test_the_recovery_table_has_its_ablations_and_baselines(script, backbone, monkeypatch):
    classes = [*presets()["animals-recovery"].source, "unseen1", "unseen2"]
    write_set("animals", ["thumb", "photo"], classes)
    table = [",".join([name, *f"{number:04b}"]) for number, name in enumerate(classes, 1)]
    Path("animals/attributes.csv").write_text("\n".join(["class,a,b,c,d", *table]))
    data_set = importlib.import_module("evaluation.data_sets").DataSet
    head = data_set.head

    def with_two_steps(self, method="auto", recipe=None, **settings):
        steps = {"steps": 2} if method == "recovery" else {}
        return head(self, method, recipe, **settings, **steps)

    monkeypatch.setattr(data_set, "head", with_two_steps)
    shown = script("recovery_table", ".", "--backbone", backbone, "--draws", 0)[1]
    assert shown.count("\n  without ") == 7
    _, _, seen_accuracy, *_ = figures(shown, "closest class")
    assert seen_accuracy > 60


def test_naming_a_group(script, backbone):
    write_set("office31", ["amazon/images", "webcam/images"], presets()["office31-cda"].source)
    for number, file in enumerate(Path("office31/webcam/images/trash_can").iterdir()):
        stripes = np.arange(40) // (2 + number) % 2 * 255
        Image.fromarray(np.tile(stripes, (36, 1)).astype(np.uint8)).save(file)
    assert "of the target's 3 " in script("name_a_group", ".", "--backbone", backbone)[1]


def test_every_stage_of_the_benchmark_has_its_function(script, monkeypatch):
    benchmark = importlib.import_module("benchmark")
    monkeypatch.setattr("benchmarks.measuring.matmul_peak", lambda dtype: 1.0)
    monkeypatch.setattr(sys, "argv", ["benchmark"])
    assert list(benchmark.prepare_stages(benchmark.parse_arguments(), Path())) == benchmark.STAGES


def test_the_benchmarks_sweep_and_its_two_baselines_run(script, stores):
    sweeps = importlib.import_module("benchmarks.sweeps")
    variants = {name: {"method": name, "recipe": "paper", "steps": 2, "epoch_steps": 1} for name in ("ovanet", "mlnet")}
    plan = {"tasks": [[store.name for store in stores]], "variants": variants}
    data = stores[0].parent
    sweeps.plain_loop(plan, data)()
    sweeps.loop_of_adapt(plan, data)()
    sweeps.one_sweep(plan, data, Path("out"))()
    assert [row["variant"] for row in rows_of("out/results.csv")] == ["ovanet", "mlnet"]


def test_the_benchmarks_shard_starts(script, folders, backbone, monkeypatch):
    waiting = importlib.import_module("benchmarks.waiting")
    monkeypatch.setattr("unida.backbones.choice.DEFAULT_BACKBONE", str(backbone))
    monkeypatch.setattr(waiting, "_SHARDS", 1)
    waiting.shard_start(folders[0], Path("shards.zarr"), joins=True)()
    assert Path("shards.zarr").is_dir()


def test_the_benchmarks_dense_jaccard_by_hand(script):
    rows = torch.nn.functional.normalize(torch.tensor([[1, 0.0], [1, 0.1], [1, -0.1], [0, 1]]))
    # The neighbourhoods are {1, 2}, {0, 2}, {0, 1} and {1}.
    weights = importlib.import_module("benchmarks.retrieval").dense_jaccard(rows)
    assert weights[0].tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 2])


def test_the_benchmarks_plain_loop_learns_what_the_recipe_does(script):
    task, truth, _ = make_task(views=2)
    settings = MLNetSettings.build("mlnet", {"steps": 150, "epoch_steps": 50}, "paper")
    plain = importlib.import_module("benchmarks.plain_mlnet").plain_run(task, settings).numpy()
    ours = fit_model(MLNetHead(settings, torch.device("cpu")), task, Monitor())[1].prediction.numpy()
    assert (plain == truth)[truth >= 0].mean() > 0.9
    assert (plain == ours)[truth >= 0].mean() > 0.9


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_gpu_checks_skip_loudly(script):
    status, shown = script("gpu_checks")
    assert status == 77
    assert "NOTHING WAS CHECKED" in shown


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_gpu_checks_pass(script, device):
    some_paths = ["--paths", "labelling", "pickled_estimator"] if device == "cpu" else []
    status, shown = script("gpu_checks", "--device", device, "--images", 0, *some_paths)
    assert status == 0, shown
    assert "ok     pickled estimator" in shown


def test_the_answer_score_and_the_simulated_user_take_any_folder_of_pairs(script, backbone, monkeypatch):
    write_pairs("mine")
    monkeypatch.setattr(importlib.import_module("answer_score"), "ANSWERS", 8)
    shown = script("answer_score", "mine", "--backbone", backbone, "--counts", 8, "--draws", 1)[1]
    first, second, mean = (figures(shown, name) for name in ("pair0", "pair1", "mean"))
    assert mean == pytest.approx([(a + b) / 2 for a, b in zip(first, second, strict=True)], abs=0.1)
    assert mean[0] > 80
    to_the_goal, to_the_end, right, *_ = figures(
        script("simulated_user", "mine", "--backbone", backbone, "--questions", 4)[1], "mean"
    )
    assert to_the_goal <= to_the_end < 100
    assert right == 100


def test_the_learning_curves_take_any_folder_of_pairs(script, backbone, monkeypatch):
    write_pairs("mine")
    monkeypatch.setattr(importlib.import_module("learning_curves"), "COUNTS", (0, 4, 8))
    options = "--backbone", backbone, "--seeds", 2, "--pair", "mine/pair1", "--picture", "curves.png"
    curves, summary = script("learning_curves", "mine", *options)[1].split("worst fall")
    ours = figures(curves, "pair0")
    baseline = figures(curves.split("pair0  ")[1].split("pair0,")[0], "  the baseline")
    _, least_lead, _ = figures(summary, "pair0")
    assert least_lead == pytest.approx(min(np.subtract(ours, baseline)[1:]), abs=0.11)
    assert ours[-1] > ours[0]
    assert curves.count("with its own questions") == 2
    assert Image.open("curves.png").format == "PNG"


def test_the_audits_are_simulated_without_data(script):
    shown = script("audit_promises", "--draws", 2)[1]
    false_precision, _, sure = figures(shown, "an easy target")
    assert false_precision == 0
    assert sure > 0


def test_the_regret_of_each_criterion_by_hand(script):
    study = importlib.import_module("selection_regret")
    columns = "cmm_weight", "learning_rate", "h_score", "snd", "source_accuracy", "agreement"
    rows = [(0.1, 0.01, 60, 1, 9, 1), (0.3, 0.01, 80, 2, 8, 3), (1.0, 0.01, 10, 3, 7, 2)]
    assert study.regrets([dict(zip(columns, row, strict=True)) for row in rows], "mlnet") == [70, 20, 0, 20, 30]
    # Without the last field the first criterion wins, and without either other the second does.
    assert study.left_out_regret(np.array([[1.0, 2], [1, 2], [9, 2]])) == pytest.approx((2 + 2 + 9) / 3)


def test_the_selection_study_takes_any_fields(script, backbone, monkeypatch):
    write_pairs("fields")
    shutil.rmtree("fields/pair1")
    study = importlib.import_module("selection_regret")
    monkeypatch.setattr(study, "GRIDS", {"ovanet": ("reject", [0.2, 0.6, 0.9])})  # A fifth is unknown.
    monkeypatch.setattr(study, "RATES", [0.01])
    shown = script("selection_regret", ".", "--backbone", backbone, "--out", "study")[1]
    *_, default, at_random = figures(shown, "pair0")
    assert default > 0
    assert at_random > 0


def test_the_benchmarks_synthetic_target_lacks_a_quarter_of_the_classes(script):
    store = importlib.import_module("benchmarks.synthetic").store(Path(), "target", 30, classes=4, dimension=8)
    assert load(store).features.shape == (30, 1, 8)
    assert set(load(store).labels) == {"c0", "c1", "c3"}
