"""`--recipe paper` is one experiment in three modes, in none of which a loss can be idle without a word."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from samples import make_task, refusal, rows_of
from torch import nn
from torch.nn.functional import cross_entropy, normalize

import unida
from unida.api.run import Run
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model, fit_models
from unida.methods import experiment
from unida.sweeps import running, workers

CPU = torch.device("cpu")
SHORT = {"steps": 8, "epoch_steps": 4, "batch_size": 8}
MODES = {"cached": (False, {}), "top": (True, {"frozen_stages": -1}), "whole": (True, {})}


@dataclass(frozen=True, kw_only=True)
class CalmSettings(unida.MLNetHead.Settings):
    calm_weight: float = unida.setting(1.0, "Draws the two domains' means together.", stacks=True)


class Calm(unida.MLNetHead):
    Settings = CalmSettings
    stacks = True

    def extra_losses(self, batch):
        gap = batch.source.mean(0) - batch.target.mean(0)
        return {"calm": self.settings.calm_weight * gap.square().sum()}


@dataclass(frozen=True, kw_only=True)
class PlainSettings(unida.GradientHead.Settings):
    calm_weight: float = unida.setting(1.0, "Draws the two domains' means together.")


class Plain(unida.GradientHead):
    Settings = PlainSettings

    def build(self, dimension, classes):
        return nn.Linear(dimension, classes)

    def losses(self, batch):
        gap = normalize(batch.source).mean(0) - normalize(batch.target).mean(0)
        closed = cross_entropy(self.network(batch.source), batch.labels)
        return {"closed": closed, "calm": self.settings.calm_weight * gap.square().sum()}

    def classify(self, inputs):
        logits = self.network(inputs)
        return unida.Scores.of(logits, 1 - logits.softmax(1).amax(1), normalize(inputs))


@pytest.fixture
def paper(folders, backbone, monkeypatch):
    """Gives a function that runs the recipe in a mode. A tiny network has the part of the paper's weights."""
    monkeypatch.setattr(experiment, "PAPER_BACKBONE", str(backbone))

    def run(out, mode, method=None, **settings):
        end_to_end, of_the_mode = MODES[mode]
        given = {"method": method, "recipe": "paper", "end_to_end": end_to_end, "image_size": 64, "report": False}
        return unida.adapt(*folders, out, settings=SHORT | of_the_mode | settings, **given)

    return run


def unknown_scores(run):
    return torch.tensor([row["unknown_score"] for row in run.predictions])


@pytest.mark.parametrize("method", [Calm, Plain])
def test_a_researchers_loss_has_one_size_and_changes_the_result_in_every_mode(paper, method):
    sizes = []
    for mode in MODES:
        off = paper(f"{mode}-off", mode, method, calm_weight=0)
        on = paper(f"{mode}-on", mode, method, calm_weight=5)
        assert (unknown_scores(on) - unknown_scores(off)).abs().max() > 1e-3, mode
        sizes.append(sum(step["calm"] for step in on.stored.record.history))
    assert max(sizes) < 20 * min(sizes)


@pytest.mark.parametrize("method", [None, "ovanet", Plain])
def test_every_mode_takes_the_papers_features(paper, backbone, method):
    made = [paper(mode, mode, method, steps=1).stored.record.features for mode in MODES]
    assert made == [made[0]] * 3
    assert made[0].backbone == str(backbone)
    assert made[0].precision == "fp32"
    assert made[0].preprocessing.resize == 73  # The image size of 64, times 256 / 224.
    assert made[0].preprocessing.squash
    assert json.loads(Path("cached/run.json").read_text())["target"]["views"] == 4


@pytest.mark.parametrize("name", ["mlnet", "ovanet", "source-only", "dance", "uniot", "glc", "lead"])
def test_the_modes_differ_only_in_their_schedule(name):
    def settings_in(mode):
        end_to_end, given = MODES[mode]
        return vars(METHODS[name].Settings.build(name, given, "paper", end_to_end))

    cached = settings_in("cached")
    top = settings_in("top")
    whole = settings_in("whole")
    differing = {key for key in whole if not cached[key] == top[key] == whole[key]}
    assert differing <= {"steps", "epoch_steps", "learning_rate", "backbone_learning_rate", "frozen_stages"}
    assert top["backbone_learning_rate"] == 0.05
    assert whole["backbone_learning_rate"] == 0.001


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_subclasss_recipe_adds_to_that_of_its_method(end_to_end):
    @dataclass(frozen=True, kw_only=True)
    class Mine(CalmSettings):
        PAPER = {"calm_weight": 3, "steps": 700}
        END_TO_END = {"batch_size": 12}

    ours = vars(Mine.build("mine", {}, "paper", end_to_end))
    theirs = vars(unida.MLNetHead.Settings.build("mlnet", {}, "paper", end_to_end))
    assert ours == theirs | {"calm_weight": 3, "steps": 700, "batch_size": 12 if end_to_end else 36}


def test_a_misspelt_entry_of_a_recipe_is_named():
    @dataclass(frozen=True, kw_only=True)
    class Mine(CalmSettings):
        PAPER = {"calm_wieght": 3}

    with pytest.raises(unida.MethodError, match="Mine.PAPER names 'calm_wieght'"):
        Mine.build("mine", {}, "paper")


def test_a_store_of_other_features_is_kept_with_a_warning(folders, backbone, caplog):
    unida.extract_features(folders[0], "source.zarr", backbone=backbone)
    unida.adapt("source.zarr", folders[1], "run", recipe="paper", settings=SHORT, report=False)
    assert "which are not the paper's" in caplog.text


@pytest.mark.parametrize(
    ("method", "recipe", "settings", "idle"),
    [
        (METHODS["mlnet"], "paper", {"stand_in_width": 0}, "nil"),
        (METHODS["mlnet"], None, {"adapter_width": 0}, "nil"),
        (METHODS["glc"], None, {"adapter_width": 0}, "global"),
        (Calm, "paper", {"stand_in_width": 0, "nil_weight": 0}, "calm"),
        (Plain, None, {}, "calm"),
    ],
)
def test_a_loss_with_nothing_to_train_stops_the_run(method, recipe, settings, idle):
    head = method(method.Settings.build("mine", SHORT | settings, recipe), CPU)
    with pytest.raises(unida.MethodError, match=f"'{idle}' has a weight, but its gradient reaches no parameter"):
        fit_model(head, make_task()[0], Monitor())


@pytest.mark.parametrize("kind", ["detached", "not optimised"])
def test_a_loss_that_is_cut_off_from_what_trains_stops_the_run(kind):
    class CutOff(unida.MLNetHead):
        def extra_losses(self, batch):
            factor = torch.ones((), requires_grad=kind == "not optimised")
            return {"mine": factor * batch.target.detach().square().mean()}

    with pytest.raises(unida.MethodError, match="'mine' has a weight"):
        fit_model(CutOff(CutOff.Settings(**SHORT), CPU), make_task()[0], Monitor())


def test_only_the_runs_that_weigh_an_idle_loss_fail():
    frozen = SHORT | {"stand_in_width": 0, "nil_weight": 0}
    heads = [Calm(CalmSettings.build("calm", frozen | {"calm_weight": weight}, "paper"), CPU) for weight in (0, 1)]
    without, weighted = fit_models(heads, make_task()[0], Monitor())
    assert isinstance(without, tuple)
    assert isinstance(weighted, unida.MethodError)


def test_a_frozen_backbone_stops_the_recipe_end_to_end(folders, backbone):
    settings = [f"--set={name}={value}" for name, value in (SHORT | {"frozen_stages": 5}).items()]
    mode = ["--recipe=paper", "--end-to-end", "--backbone", backbone, "--image-size=32"]
    assert "keep frozen_stages below 5" in refusal("adapt", *folders, "--out", "run", *mode, *settings)


@pytest.mark.parametrize("name", ["mlnet", "uniot", "glc"])
def test_a_run_that_ends_within_a_warm_up_says_so(name):
    def warnings(steps):
        head = METHODS[name](METHODS[name].Settings(steps=steps, epoch_steps=51), CPU)
        fit_model(head, make_task()[0], Monitor())
        return " ".join(head.findings.warnings)

    assert "took no part in this run" in warnings(5)
    assert "took no part in this run" not in warnings(102)


def test_a_run_with_a_stand_in_predicts_explains_and_is_labelled_through_it(paper, folders, monkeypatch):
    run = paper("run", "cached", steps=40)
    assert load_file(run.path / "model.safetensors")["stand_in.into"].shape[1] == 96 + 48  # Final and middle features.
    for stored, again in zip(run.predictions, unida.load("run").predict(folders[1]), strict=True):
        assert again == pytest.approx(stored, abs=1e-3)
    image = run.predictions[0]
    alone = run.predictor()(folders[1] / image["path"])
    assert alone["unknown_score"] == pytest.approx(image["unknown_score"], abs=1e-3)
    assert run.explain([image["path"]], "why.png").exists()

    def look(controller, *_):
        shown.append(controller.state.draft.scored.scores.unknown_score)
        raise KeyboardInterrupt

    shown = []
    monkeypatch.setattr("unida.labelling.label.serve", look)
    monkeypatch.setattr(Run, "report", lambda *_, **__: None)
    run.label("next", port=0, browser=False)
    torch.testing.assert_close(shown[0].cpu().sort().values, unknown_scores(run).sort().values, atol=0.02, rtol=0)


def test_an_update_of_an_end_to_end_run_gets_the_stand_in(paper, folders):
    later = paper("run", "top").update(folders[1], out="next", report=False)
    assert b"stand_in.back" in (later.path / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_long_sweep_of_stand_ins_takes_a_process_for_each_core(stores, monkeypatch):
    plan = {"domains": stores, "variants": {"on": SHORT, "off": SHORT | {"nil_weight": 0}}}
    wanted = unida.sweep(plan, "here", recipe="paper", report=False).results
    assert not Path("here/logs").exists()
    monkeypatch.setattr(running, "every_card", lambda name: [])
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "_STEPS_WORTH_PROCESSES", 32)
    unida.sweep(plan, "out", recipe="paper", device="cpu", report=False)
    assert len(list(Path("out/logs").glob("*.log"))) == 2
    for ours, theirs in zip(rows_of("out/results.csv"), wanted, strict=True):
        assert float(ours["auroc"]) == pytest.approx(theirs["auroc"], abs=0.5)


class TwoViews(unida.MLNetHead):
    second_view = True

    def extra_losses(self, batch):
        return views_apart(batch)


class PlainTwoViews(Plain):
    second_view = True

    def losses(self, batch):
        return super().losses(batch) | views_apart(batch)


def views_apart(batch):
    """Checks that each image's second view is another one, and is of that image's class."""
    distances = torch.cdist(batch.source.detach(), batch.second_source.detach())
    assert distances.diagonal().min() > 0
    assert torch.equal(batch.labels[distances.argmin(1)], batch.labels)
    return {"views": (batch.target - batch.second_target).square().mean()}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", [TwoViews, PlainTwoViews])
def test_a_method_gets_a_second_view_in_every_mode(paper, method, mode):
    run = paper("run", mode, method, steps=2, frozen_batch_norm=True)
    assert run.stored.record.history[0]["views"] > 0


def test_a_second_view_of_stores_that_have_one_is_refused(stores):
    with pytest.raises(unida.MethodError, match="asks for a second view"):
        unida.adapt(*stores, "run", method=TwoViews, settings=SHORT, report=False)


def test_adamw_takes_the_step_that_is_worked_by_hand():
    """Its first step shrinks a matrix by rate × decay, and moves every weight by the rate against its gradient."""

    class Watched(Plain):
        def build(self, dimension, classes):
            network = super().build(dimension, classes)
            self.first = [parameter.detach().clone() for parameter in network.parameters()]
            return network

    given = {"steps": 1, "optimiser": "AdamW", "calm_weight": 0, "learning_rate": 0.1, "weight_decay": 0.5}
    head = Watched(PlainSettings.build("mine", given), CPU)
    fit_model(head, make_task()[0], Monitor())
    weight, bias = head.network.parameters()
    first_weight, first_bias = head.first
    assert (weight - 0.95 * first_weight).abs().median().item() == pytest.approx(0.1, abs=1e-4)
    assert (bias - first_bias).abs().median().item() == pytest.approx(0.1, abs=1e-4)


def test_naming_adamw_brings_a_transformers_rate_unless_one_is_given():
    def rate(**given):
        return unida.MLNetHead.Settings.build("mlnet", given, "paper", end_to_end=True).backbone_learning_rate

    assert rate(optimiser="sgd") == 1e-3
    assert rate(optimiser="adamw") == 1e-5
    assert rate(optimiser="adamw", backbone_learning_rate=3e-5) == 3e-5
