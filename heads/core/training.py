"""The training loop that every method with gradient steps shares, on cached or live features."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .errors import MethodError
from .features import Features
from .idle_losses import IdleLosses
from .settings import Mode, Settings, setting

_REPORTS = 100
Predict = Callable[[], tuple[Tensor, Tensor]]  # The target's classes or -1, and its closest classes, as things stand.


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
        """With the steps that were left at 0 worked out, for so many classes and images of each domain."""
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
    """One method's training. Its random draws must depend on the seed and the step alone, so that it can resume."""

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


def backbone_groups(features: Features, settings: TrainingSettings, decay: float, power: int) -> list[dict]:
    """The optimiser's groups for what lies under the features: the backbone, its stand-ins, or nothing.

    `power` is 2 for SGD, and 1 for Adam, whose steps do not shrink with the gradient.

    Batch norm makes a filter's length irrelevant, except that a long filter turns more slowly. Those of timm's a1
    ResNets are up to 14 long, and would hardly train. So each layer steps as if its filters had unit length.
    """
    if features.stand_ins:
        parameters = [parameter for stand_in in features.stand_ins for parameter in stand_in.parameters()]
        return [{"params": parameters, "lr": settings.learning_rate * settings.stand_in_rate}]
    backbone = features.backbone
    by_length = defaultdict(list)
    for parameter in backbone.parameters() if backbone else ():
        if parameter.requires_grad:
            scaled = settings.relative_steps and parameter.ndim > 1 and len(parameter) > 1
            squared = float(parameter.detach().square().sum()) / len(parameter) if scaled else 1.0
            by_length[2 ** (round(math.log2(max(1.0, squared))) / 2)].append(parameter)  # Rounded, for few groups.
    return [
        {"params": parameters, "lr": settings.backbone_learning_rate * length**power, "weight_decay": decay / length**2}
        for length, parameters in by_length.items()
    ]


def train(
    learner: Learner,
    backbone: nn.Module | None,
    settings: TrainingSettings,
    monitor: Monitor,
    predict: Predict | None = None,
) -> list[list[dict[str, float]] | MethodError]:
    """Run the steps. For each run of the stack, return its history, or the error that ended it."""
    optimiser = learner.optimiser
    record = _Record()
    idle_losses = IdleLosses(optimiser)
    failed: dict[int, MethodError] = {}
    rates = [group["lr"] for group in optimiser.param_groups]
    parts = _checkpoint_parts(learner, backbone, record)
    trained = nn.ModuleList([learner.network, learner.additions])
    if (saved := monitor.resume()) is not None:
        for name, (_, load) in parts.items():
            load(under(name, saved))
    report_every = max(1, min(settings.steps // _REPORTS, 20) if backbone else settings.steps // _REPORTS)
    for step in range(record.step, settings.steps):
        if backbone is not None:  # Its dropout then depends on the step alone, like every other draw.
            torch.manual_seed(settings.seed * 1_000_003 + step)
        if step % settings.epoch_steps == 0:
            learner.start_epoch(step)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * learner.rate(step)
        losses = learner.losses(step)
        idle_losses.watch(losses)
        terms = torch.stack(list(losses.values()))
        optimiser.zero_grad()
        if terms.requires_grad:
            terms.sum().backward()
        monitor.agree_on_gradients(trained)
        optimiser.step()
        record.add(list(losses), terms.detach())
        done = step + 1
        saving = monitor.keeps_checkpoints and (done % settings.checkpoint_every == 0 or done == settings.steps)
        # Reading a loss waits for the device, so it is done only between steps, and seldom.
        means = record.close() if saving or done % report_every == 0 or done == settings.steps else []
        for run, of_the_run in enumerate(means):
            finite = all(map(math.isfinite, of_the_run.values()))
            error = idle_losses.error(of_the_run) if finite else _diverged(done, monitor)
            if error:
                failed.setdefault(run, error)
        if len(failed) == terms.shape[1]:
            raise failed[0]
        if predict and not failed:
            monitor.look(done, predict)
        if saving:
            checkpoint = as_one_state(**{name: state() for name, (state, _) in parts.items()})
            if not all(value.isfinite().all() for value in checkpoint.values()):
                raise _diverged(done, monitor)
            monitor.save(checkpoint)
        monitor.progress(done, settings.steps, means[0] if means else None)
    runs = range(record.means[0].shape[1])
    return [failed.get(run) or record.history(run) for run in runs]


def as_one_state(**parts: Any) -> dict[str, Tensor]:
    """Each tensor `x` of each part, as `part.x`. A part is a dictionary, a dataclass or None."""
    state: dict[str, Tensor] = {}
    for prefix, part in parts.items():
        tensors = vars(part) if is_dataclass(part) else part or {}
        state |= {f"{prefix}.{name}": value for name, value in tensors.items() if value is not None}
    return state


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors named `prefix.x`, as `x`."""
    return {name[len(prefix) + 1 :]: value for name, value in state.items() if name.startswith(prefix + ".")}


def _diverged(step: int, monitor: Monitor) -> MethodError:
    kept = " The last good checkpoint, if one was due, is kept." if monitor.keeps_checkpoints else ""
    return MethodError(f"The loss stopped being finite by step {step}. Lower the learning rates or loss weights.{kept}")


def _checkpoint_parts(
    learner: Learner, backbone: nn.Module | None, record: "_Record"
) -> dict[str, tuple[Callable[[], Mapping[str, Tensor]], Callable[[dict[str, Tensor]], object]]]:
    optimiser = learner.optimiser

    def optimiser_state() -> dict[str, Tensor]:
        slots = optimiser.state_dict()["state"]
        return {f"{number}.{name}": value for number, slot in slots.items() for name, value in slot.items()}

    def load_optimiser(state: dict[str, Tensor]) -> None:
        slots = {int(number): under(number, state) for number in {name.split(".")[0] for name in state}}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": slots})
        # Files hold contiguous tensors, but a fused optimiser pairs numbers by their place in memory.
        for parameter, slot in optimiser.state.items():
            slot |= {name: torch.empty_like(parameter).copy_(value) for name, value in slot.items() if value.ndim}

    backbone = backbone or nn.Identity()
    return {
        "network": (learner.network.state_dict, learner.network.load_state_dict),
        "additions": (learner.additions.state_dict, learner.additions.load_state_dict),
        "backbone": (backbone.state_dict, backbone.load_state_dict),
        "optimiser": (optimiser_state, load_optimiser),
        "learner": (learner.state, learner.load_state),
        "record": (record.state, record.load_state),
    }


class _Record:
    """The mean losses, (terms, runs), over each stretch of steps."""

    def __init__(self) -> None:
        self.step = 0
        self.names: list[str] = []
        self.ends: list[int] = []
        self.means: list[Tensor] = []
        self._open: list[Tensor] = []

    def add(self, names: list[str], terms: Tensor) -> None:
        self.step = self.step + 1
        self.names = names
        self._open.append(terms)

    def close(self) -> list[dict[str, float]]:
        """End a stretch, and return each run's means."""
        means = torch.stack(self._open).mean(0).cpu()
        self._open = []
        self.ends.append(self.step)
        self.means.append(means)
        return [dict(zip(self.names, of_a_run, strict=True)) for of_a_run in means.T.tolist()]

    def history(self, run: int) -> list[dict[str, float]]:
        pairs = zip(self.ends, self.means, strict=True)
        return [{"step": end, **dict(zip(self.names, means[:, run].tolist(), strict=True))} for end, means in pairs]

    def state(self) -> dict[str, Tensor]:
        means = torch.stack(self.means, dim=1)
        terms = {f"term.{number}.{name}": means[number].clone() for number, name in enumerate(self.names)}
        return {"ends": torch.tensor(self.ends), **terms}

    def load_state(self, state: dict[str, Tensor]) -> None:
        terms = sorted(under("term", state).items(), key=lambda item: int(item[0].split(".")[0]))
        self.names = [name.split(".", 1)[1] for name, _ in terms]
        self.means = list(torch.stack([means for _, means in terms], dim=1).cpu())
        self.ends = state["ends"].tolist()
        self.step = self.ends[-1]
