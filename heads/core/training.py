"""The training loop that every method with gradient steps shares, on cached or live features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .errors import MethodError
from .idle_losses import IdleLosses
from .loss_history import History, LossHistory
from .settings import Mode, Settings, setting
from .state import as_one_state, under

# Reading the losses waits for the device, so it is done only often enough to draw a curve.
_REPORTS = 100
_MOST_LIVE_STEPS_BETWEEN_REPORTS = 20  # Steps through a backbone are slow, and a user would wait long for news.
_SEED_STRIDE = 1_000_003  # Runs of up to so many steps share no step's seed with a run of another seed.

# Predicts the target with the network as it is now: each image's class or -1, and its closest class.
Predict = Callable[[], tuple[Tensor, Tensor]]


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    END_TO_END: ClassVar[Mapping[str, Any] | None] = {}

    steps: int = setting(1000, "Training steps. The last step is the result.", least=1, most=10**8)
    epoch_steps: int = setting(100, "Steps between renewals of neighbourhoods or prototypes.", least=1, most=10**6)
    batch_size: int = setting(36, "Images of each domain in a step, over all processes.", least=2, most=65536)
    learning_rate: float = setting(0.01, "The heads' learning rate.")
    augment: bool = setting(True, "Train on augmented views, where there are any.")
    stand_in_width: int = setting(0, "Cached: hidden units of the backbone's stand-in; 0 leaves it out.", most=65536)
    stand_in_rate: float = setting(4.0, "Cached: the stand-in's learning rate, relative to the heads'.")
    checkpoint_every: int = setting(200, "End to end: steps between checkpoints.", least=1)
    backbone_learning_rate: float = setting(0.001, "End to end: the backbone's learning rate.")
    relative_steps: bool = setting(True, "End to end: raise that rate for layers whose filters are longer than 1.")
    frozen_stages: int = setting(
        0, "End to end: how much stays fixed, from 1 (the stem) to 5 (all); -1 is all but the last block.", (), -1, 5
    )
    frozen_batch_norm: bool = setting(True, "End to end: keep the pretrained batch-norm statistics.")
    compile_backbone: bool = setting(False, "End to end: compile the backbone, which pays in a long run on a GPU.")

    def scheduled(self, classes: int, source: int = 0, target: int = 0) -> Self:
        """These settings, with any steps that were left at 0 worked out from the numbers of classes and images."""
        return self

    def mode(self, end_to_end: bool) -> Mode:
        if end_to_end and self.frozen_stages == -1:
            return "top"
        return super().mode(end_to_end)


class Monitor:
    """Watches training, and may keep checkpoints. This one does nothing."""

    keeps_checkpoints = False

    def resume(self) -> dict[str, Tensor] | None:
        """The last checkpoint, if there is one."""
        return None

    def save(self, checkpoint: dict[str, Tensor]) -> None:
        """Keep a checkpoint."""

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        """Called after every step; now and then with the first run's mean losses since the last such call."""

    def look(self, step: int, predict: Predict) -> None:
        """Called after every step of a lone run."""

    def fitted(self, now: dict[str, Tensor]) -> dict[str, Tensor]:
        """Hand over what was fitted before training. On resuming, the checkpoint's comes back instead."""
        return now

    def agree_on_gradients(self, network: nn.Module) -> None:
        """Called after the backward pass. Several processes keep their copies of the heads equal here."""


class Learner(ABC):
    """What `train` needs of a method: a network, an optimiser and each step's losses.

    It trains a stack, which is one or more runs that differ only in some settings and take their steps together.
    Its random draws must depend on the seed and the step alone, so that it can resume.
    """

    network: nn.Module
    optimiser: torch.optim.Optimizer
    additions: nn.Module = nn.Identity()  # What a method of one's own trains beside the network.

    @abstractmethod
    def losses(self, step: int) -> dict[str, Tensor]:
        """The weighted terms of one step, each with one value per run. Must not wait for the device."""

    def start_epoch(self, step: int) -> None:  # noqa: B027 (optional)
        """Called before step 0 and every `epoch_steps` after it."""

    def rate(self, step: int) -> float:
        """The factor on the learning rates."""
        return 1.0

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint needs besides the network, the backbone and the optimiser."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:  # noqa: B027 (optional)
        """Undo `state`."""


def train(
    learner: Learner,
    backbone: nn.Module | None,
    settings: TrainingSettings,
    monitor: Monitor,
    predict: Predict | None = None,
) -> list[History | MethodError]:
    """Run the steps. For each run of the stack, return its history, or the error that ended it.

    Once every run has failed, the first one's error is raised.
    """
    descent = _Descent(learner, monitor)
    history = LossHistory()
    failures = _Failures(learner.optimiser, monitor)
    checkpoints = _Checkpoints(learner, backbone, history, monitor)
    checkpoints.resume()
    report_every = _steps_between_reports(settings.steps, live=backbone is not None)

    for step in range(history.steps_done, settings.steps):
        if backbone is not None:  # Its dropout then depends on the step alone, like every other draw.
            torch.manual_seed(settings.seed * _SEED_STRIDE + step)
        if step % settings.epoch_steps == 0:
            learner.start_epoch(step)

        descent.set_rates(step)
        losses = learner.losses(step)
        failures.watch(losses)
        terms = descent.step(losses)
        history.add(list(losses), terms)

        done = step + 1
        is_last = done == settings.steps
        saving = monitor.keeps_checkpoints and (is_last or done % settings.checkpoint_every == 0)
        reporting = saving or is_last or done % report_every == 0

        first_runs_means = None
        if reporting:
            means = history.end_interval()
            failures.check(means, done)
            first_runs_means = means[0]
        if predict and not failures.errors:
            monitor.look(done, predict)
        if saving:
            checkpoints.save(done)
        monitor.progress(done, settings.steps, first_runs_means)

    return [failures.errors.get(run) or history.of_run(run) for run in range(history.runs)]


def _steps_between_reports(steps: int, live: bool) -> int:
    interval = max(1, steps // _REPORTS)
    return min(interval, _MOST_LIVE_STEPS_BETWEEN_REPORTS) if live else interval


def _diverged(step: int, monitor: Monitor) -> MethodError:
    kept = " The last good checkpoint, if one was due, is kept." if monitor.keeps_checkpoints else ""
    return MethodError(f"The loss stopped being finite by step {step}. Lower the learning rates or loss weights.{kept}")


class _Descent:
    """Takes the optimiser's steps, at the learner's schedule of rates."""

    def __init__(self, learner: Learner, monitor: Monitor) -> None:
        self._learner = learner
        self._monitor = monitor
        self._optimiser = learner.optimiser
        self._full_rates = [group["lr"] for group in learner.optimiser.param_groups]
        self._trained = nn.ModuleList([learner.network, learner.additions])

    def set_rates(self, step: int) -> None:
        for group, full_rate in zip(self._optimiser.param_groups, self._full_rates, strict=True):
            group["lr"] = full_rate * self._learner.rate(step)

    def step(self, losses: Mapping[str, Tensor]) -> Tensor:
        """Take a step against the sum of the losses, and return their (terms, runs) values."""
        terms = torch.stack(list(losses.values()))
        self._optimiser.zero_grad()
        if terms.requires_grad:
            terms.sum().backward()
        self._monitor.agree_on_gradients(self._trained)
        self._optimiser.step()
        return terms.detach()


class _Failures:
    """Finds the runs of a stack whose loss is not finite, or has a term that trains nothing. The others go on."""

    def __init__(self, optimiser: torch.optim.Optimizer, monitor: Monitor) -> None:
        self.errors: dict[int, MethodError] = {}  # The first error of each run that has failed.
        self._idle_losses = IdleLosses(optimiser)
        self._monitor = monitor

    def watch(self, losses: Mapping[str, Tensor]) -> None:
        self._idle_losses.watch(losses)

    def check(self, means_of_runs: list[dict[str, float]], step: int) -> None:
        """Judge each run by its latest mean losses, and raise if no run is left."""
        for run, means in enumerate(means_of_runs):
            finite = all(math.isfinite(mean) for mean in means.values())
            error = self._idle_losses.error(means) if finite else _diverged(step, self._monitor)
            if error:
                self.errors.setdefault(run, error)
        if len(self.errors) == len(means_of_runs):
            raise self.errors[0]


class _Checkpoints:
    """Hands the monitor everything that a training needs to go on, and takes it back."""

    def __init__(self, learner: Learner, backbone: nn.Module | None, history: LossHistory, monitor: Monitor) -> None:
        self._learner = learner
        self._backbone = nn.Identity() if backbone is None else backbone
        self._history = history
        self._monitor = monitor

    def save(self, step: int) -> None:
        learner = self._learner
        checkpoint = as_one_state(
            network=learner.network.state_dict(),
            additions=learner.additions.state_dict(),
            backbone=self._backbone.state_dict(),
            optimiser=_optimiser_state(learner.optimiser),
            learner=learner.state(),
            record=self._history.state(),
        )
        if not all(value.isfinite().all() for value in checkpoint.values()):
            raise _diverged(step, self._monitor)
        self._monitor.save(checkpoint)

    def resume(self) -> None:
        """Load the monitor's last checkpoint, if it has one."""
        checkpoint = self._monitor.resume()
        if checkpoint is None:
            return
        learner = self._learner
        learner.network.load_state_dict(under("network", checkpoint))
        learner.additions.load_state_dict(under("additions", checkpoint))
        self._backbone.load_state_dict(under("backbone", checkpoint))
        _load_optimiser_state(learner.optimiser, under("optimiser", checkpoint))
        learner.load_state(under("learner", checkpoint))
        self._history.load_state(under("record", checkpoint))


def _optimiser_state(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Each parameter's buffers, such as its momentum, named `NUMBER.buffer`."""
    state: dict[str, Tensor] = {}
    for number, buffers in optimiser.state_dict()["state"].items():
        state |= {f"{number}.{name}": value for name, value in buffers.items()}
    return state


def _load_optimiser_state(optimiser: torch.optim.Optimizer, state: dict[str, Tensor]) -> None:
    numbers = {name.split(".")[0] for name in state}
    buffers_by_number = {int(number): under(number, state) for number in numbers}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": buffers_by_number})

    # Files hold contiguous tensors, but a fused optimiser pairs numbers by their place in memory.
    for parameter, buffers in optimiser.state.items():
        buffers |= {name: torch.empty_like(parameter).copy_(value) for name, value in buffers.items() if value.ndim}
