"""The base of a method with gradient steps. A subclass runs on cached features and end to end, with checkpoints."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ..core.features import Task
from ..core.head import Head
from ..core.scores import Scores
from ..core.state import as_one_state, under
from ..core.training import Monitor, train
from .additions import additions_of, optimise_too
from .batches import require_second_view
from .learner import Batch, SGDLearner, stacked_terms
from .optimisers import inverse_decay
from .projection import Projection
from .sampling import forked_rng
from .settings import GradientSettings

G = TypeVar("G", bound=GradientSettings)


class GradientHead(Head[G]):
    """Define `build`, `losses` and `classify`. They see features after `projection`, and keep `network` trained.

    `memory` is for what training carries from step to step besides the network, such as a bank. Checkpoints hold it.
    """

    Settings: ClassVar[type[Any]] = GradientSettings
    network: Any
    projection: Projection
    memory: dict[str, Tensor]

    @abstractmethod
    def build(self, dimension: int, classes: int) -> nn.Module:
        """A new network for inputs of this dimension. Its random draws are seeded."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms of one step, by the same names at every step. Their sum is minimised."""

    @abstractmethod
    def classify(self, inputs: Tensor) -> Scores:
        """Score (images, dimension) inputs. No row may depend on another."""

    def start_epoch(self, task: Task, step: int) -> None:
        """Called before step 0 and every `epoch_steps` after it."""

    def end_training(self, task: Task) -> None:
        """Called before the target is scored, with `network` in evaluation mode."""

    def rate(self, step: int) -> float:
        """The factor on the learning rates."""
        return inverse_decay(step / self.settings.steps)

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        require_second_view(self, task)
        self.projection = Projection.fit(task, self.settings).kept_by(monitor)
        self.memory = {}
        with forked_rng(self.device):
            self._build_seeded(self.projection.dimension(task.source.dimension), task.classes)
            predict = partial(self._predict_during_training, task)
            (history,) = train(_Learner(self, task), task.source.backbone, self.settings, monitor, predict)
        assert isinstance(history, list)  # A lone run that diverges has raised.
        self.findings.history = history

        self.network.eval()
        additions_of(self).eval()
        self.end_training(task)
        return self.score_all(task.target)

    def score(self, features: Tensor) -> Scores:
        return self.classify(self.projection(features))

    def embed_source(self, features: Tensor) -> Tensor:
        return self.classify(self.projection.of_source(features)).embedding

    def state(self) -> dict[str, Tensor]:
        parts = as_one_state(
            projection=self.projection.state,
            network=self.network.state_dict(),
            additions=additions_of(self).state_dict(),
        )
        return parts | {"sizes": self._sizes}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.projection = Projection(under("projection", state))
        dimension, classes = state["sizes"].tolist()
        with forked_rng(self.device):
            self._build_seeded(dimension, classes)
        self.network.eval().load_state_dict(under("network", state))
        additions_of(self).eval().load_state_dict(under("additions", state), strict=False)

    def _predict_during_training(self, task: Task) -> tuple[Tensor, Tensor]:
        self.network.eval()
        self.end_training(task)
        predicted = self.predict_all(task.target)
        self.network.train()
        return predicted

    def _build_seeded(self, dimension: int, classes: int) -> None:
        torch.manual_seed(self.settings.seed)
        self.network = self.build(dimension, classes).to(self.device)
        self._sizes = torch.tensor([dimension, classes])


class _Learner(SGDLearner):
    """Trains a `GradientHead` as a stack of one run, whose batches the head sees without the dimension of runs."""

    def __init__(self, head: GradientHead, task: Task) -> None:
        super().__init__(task, head.settings, [head.settings.seed], head.projection)
        self.head = head
        self.network = head.network
        self.optimise([{"params": self.network.parameters(), "lr": head.settings.learning_rate}])
        self.additions = additions_of(head)
        optimise_too(self.optimiser, self.additions, head.settings.learning_rate)

    def start_epoch(self, step: int) -> None:
        self.head.start_epoch(self.task, step)

    def losses(self, step: int) -> dict[str, Tensor]:
        draw = self.sampler(step)
        source, target = self.batches(draw)
        labels = self.task.labels[draw.source[0]]
        batch = Batch(step, source[0], labels, target[0], target_rows=draw.target[0])
        if self.head.second_view:
            source, target = self.batches(draw.in_second_view())
            batch = replace(batch, second_source=source[0], second_target=target[0])
        return stacked_terms([self.head.losses(batch)])

    def rate(self, step: int) -> float:
        return self.head.rate(step)

    def state(self) -> dict[str, Tensor]:
        return self.head.memory

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.head.memory = state
