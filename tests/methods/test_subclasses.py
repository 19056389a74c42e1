"""A subclass differs from its method only by what it adds, and all that it adds is trained."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from samples import make_task, signal_after, start
from samples import unida as command
from torch import nn

import unida
from unida.heads.contract import Trial
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model

CPU = torch.device("cpu")
LEARNING = """
import torch
import unida

class Learning(unida.MLNetHead):
    def build(self, dimension, classes):
        self.critic = torch.nn.Linear(dimension, 1)

    def start_epoch(self, task, step):
        mean = task.target.reduce(self.as_in_a_batch)[:, 0].mean(0)
        self.memory["mean"] = 0.5 * self.memory.get("mean", 0) + mean

    def extra_losses(self, batch):
        return {"critic": (self.critic(batch.target - self.memory["mean"]) - 1).square().mean()}
"""


def predictions_of(head, task):
    _, predictions = fit_model(head, task, Monitor())
    return predictions


def assert_same_in_every_number(ours, theirs):
    assert torch.equal(ours.prediction, theirs.prediction)
    assert torch.equal(ours.group, theirs.group)
    assert torch.equal(ours.scores.unknown_score, theirs.scores.unknown_score)


@pytest.mark.parametrize("name", METHODS)
def test_a_subclass_that_adds_nothing_is_its_method_on_cached_features(name):
    class Same(METHODS[name]):
        pass

    settings = {"bank_size": 70} if name == "mlnet" else {}
    ours = Trial(Same, settings)
    theirs = Trial(METHODS[name], settings)
    assert_same_in_every_number(predictions_of(ours.head(12), ours.task), predictions_of(theirs.head(12), theirs.task))


@pytest.mark.parametrize("frozen_stages", [0, -1])
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.Settings.END_TO_END is not None])
@pytest.mark.slow(after=6)
def test_a_subclass_that_adds_nothing_is_its_method_end_to_end(on_images, name, frozen_stages):
    class Same(METHODS[name]):
        pass

    Path("table.csv").write_text("class,r,g\nred,1,0\ngreen,0,1\nblue,0,0\nblack,0,0\n")
    settings = {"steps": 4, "epoch_steps": 2, "batch_size": 5, "frozen_batch_norm": False}
    options = {"settings": settings | {"frozen_stages": frozen_stages}, "end_to_end": True, "attributes": "table.csv"}
    ours = on_images("ours", method=Same, **options)
    theirs = on_images("theirs", method=name, **options)
    assert ours.predictions == theirs.predictions

    our_backbone = load_file(ours.path / "backbone.safetensors")
    their_backbone = load_file(theirs.path / "backbone.safetensors")
    torch.testing.assert_close(our_backbone, their_backbone, rtol=0, atol=0)


def test_a_null_loss_keeps_the_bank_size_and_is_told_the_rows_of_the_whole_target():
    task, _, _ = make_task()
    settings = unida.MLNetHead.Settings(steps=12, bank_size=70)

    class Null(unida.MLNetHead):
        def extra_losses(self, batch):
            torch.testing.assert_close(batch.target, self.as_in_a_batch(task.target.take(batch.target_rows)))
            return {"null": 0 * self.logits(batch.target).sum()}

    ours = predictions_of(Null(settings, CPU), task)
    theirs = predictions_of(unida.MLNetHead(settings, CPU), task)
    assert_same_in_every_number(ours, theirs)


def test_a_batch_has_one_scale_whatever_the_mode_and_the_backbone():
    class Looking(unida.MLNetHead):
        def extra_losses(self, batch):
            self.both = torch.cat([batch.source, batch.target]).detach()
            inputs = self.projection(self.target.take(batch.target_rows))[None]
            torch.testing.assert_close(self.logits(batch.target), self.network.logits(inputs)[0], atol=1e-4, rtol=0)
            torch.testing.assert_close(self.margins(batch.target), self.network.margins(inputs)[0], atol=1e-4, rtol=0)
            return {}

    task = make_task()[0]
    for recipe, scale in ((None, 1), ("paper", 1), ("paper", 5)):
        head = Looking(Looking.Settings.build("mine", {"steps": 1, "batch_size": 150}, recipe), CPU)
        head.target = ArrayFeatures(scale * task.target.array)
        head.fit(replace(task, source=ArrayFeatures(scale * task.source.array), target=head.target), Monitor())
        assert head.both.square().sum(1).mean() == pytest.approx(1, abs=0.05)
        assert head.both.mean(0).norm() < 0.1


@pytest.mark.parametrize("name", ["mlnet", "ovanet", "dance"])
def test_a_subclasss_parameters_are_trained_and_saved_and_its_epochs_start(name):
    class Pulled(METHODS[name]):
        def __init__(self, settings, device):
            super().__init__(settings, device)
            self.level = nn.Parameter(torch.zeros(()))
            self.epochs = []

        def start_epoch(self, task, step):
            super().start_epoch(task, step)
            self.epochs.append(step)

        def extra_losses(self, batch):
            return {"pull": (self.level - 1).square()}

        def losses(self, batch):
            return super().losses(batch) | self.extra_losses(batch)

    trial = Trial(Pulled, {})
    model, _ = trial.fitted
    head = model.head
    again = trial.head()
    again.load_state(head.state())
    assert head.level.item() == pytest.approx(1, abs=0.02)
    assert again.level == head.level
    assert head.epochs == [0, 50, 100]


@pytest.mark.parametrize("held", ["unused", "listed"])
def test_the_contract_catches_parameters_that_no_step_changes(held):
    class Idle(unida.MLNetHead):
        def build(self, dimension, classes):
            self.used = nn.Linear(dimension, 1)
            self.fixed = nn.Linear(1, 1).requires_grad_(False)
            self.idle = nn.Linear(dimension, 1) if held == "unused" else [nn.Linear(dimension, 1)]

        def extra_losses(self, batch):
            layers = [self.used, *(self.idle if held == "listed" else [])]
            return {"mine": sum(layer(batch.target).square().mean() for layer in layers)}

    with pytest.raises(
        AssertionError, match=r"1 of 9 checks.\n.*changes self.idle[.0]*.weight, self.idle[.0]*.bias\. "
    ):
        unida.check_method(Idle)


def test_a_killed_run_resumes_with_a_subclasss_modules_and_memory(folders, backbone, own_modules):
    Path("learning.py").write_text(LEARNING)
    settings = [f"--set={text}" for text in ("steps=8", "epoch_steps=3", "checkpoint_every=4", "batch_size=7")]
    arguments = ["adapt", *folders, "--method=learning:Learning", "--end-to-end", "--no-report", *settings]
    arguments += ["--backbone", backbone, "--precision=fp32"]
    kill = signal_after("unida.fitting.monitors", "_RunMonitor", "progress", 6)
    assert start(*arguments, "--out=killed", before=kill).wait() == -signal.SIGKILL
    assert "Resuming" in command(*arguments, "--out=killed").stderr
    command(*arguments, "--out=whole")
    killed = load_file("killed/model.safetensors")
    whole = load_file("whole/model.safetensors")
    assert any("critic" in name for name in whole)
    torch.testing.assert_close(killed, whole, rtol=0, atol=0)
