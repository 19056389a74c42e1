"""Source-only, OVANet and MLNet as methods: how they are fitted, scored and stored. `learners.py` has their steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core import training
from ..core.features import Task
from ..core.loss_history import History
from ..core.scores import Scores, runner_up
from ..core.state import as_one_state, under
from ..core.training import Monitor, train
from ..gradient.additions import additions_of
from ..gradient.batches import require_second_view
from ..gradient.projection import Projection
from ..gradient.sampling import forked_rng
from .extension import ExtendedLearner, Extensible
from .learners import MLNetLearner, OVANetLearner, SourceOnlyLearner
from .network import Network
from .settings import MLNetSettings, OVANetSettings, SourceOnlySettings

# Rows of each domain behind the centre. A mean needs few, and live ones each cost a pass of the backbone.
_SAMPLE = 256


class Family(Extensible):
    """What the three methods share: the projection, the adapter, the closed-set head, and training in stacks."""

    Learner: ClassVar[type[SourceOnlyLearner]]
    projection: Projection
    network: Network
    centre: Tensor  # The mean of both domains' adapted features, around which groups are found.
    paper_protocol = "mlnet"
    stacks = True
    _run = 0  # This head's place in `network`, which holds its whole stack during training.

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        (scores,) = self.fit_stack([self], task, monitor)
        if isinstance(scores, Exception):
            raise scores
        return scores

    @classmethod
    def fit_stack(cls, heads: Sequence[Self], task: Task, monitor: Monitor) -> Sequence[Scores | Exception]:
        first = heads[0]
        runs = [head.settings.scheduled(task.classes) for head in heads]
        for head in heads:
            require_second_view(head, task)

        training_task = first._training_task(task)
        projection = Projection.fit(training_task, runs[0]).kept_by(monitor)
        learner = cls.Learner(training_task, runs, projection, first.search)
        for run, head in enumerate(heads):
            head._join_stack(learner, run)

        predict = partial(first.predict_all, task.target) if len(heads) == 1 else None
        with forked_rng(first.device):
            whole_learner = learner if cls.is_built_in() else cls._extended(learner, heads, task)
            histories = train(whole_learner, task.source.backbone, runs[0], monitor, predict)

        samples = _sample_inputs(learner)
        results: list[Scores | Exception] = []
        for run, (head, history) in enumerate(zip(heads, histories, strict=True)):
            if isinstance(history, Exception):
                results.append(history)
                continue
            head._leave_stack(samples[run])
            head.search.used = set(first.search.used)
            head.findings.history = history
            head.findings.warnings += learner.warnings(run) + _warnings_of(history, task.classes)
            results.append(head.score_all(task.target.of_run(run)))
        return results

    def _training_task(self, task: Task) -> Task:
        """The part of the task that is trained on."""
        return task

    def _join_stack(self, learner: SourceOnlyLearner, run: int) -> None:
        """Share the learner's network, so that this head can score and give losses while it trains."""
        self.network = learner.network
        self._run = run
        self.projection = learner.projection
        self.centre = torch.zeros((), device=self.device)

    @classmethod
    def _extended(cls, learner: SourceOnlyLearner, heads: Sequence[Self], task: Task) -> training.Learner:
        """Build what a subclass adds to each head, and wrap the learner so that it trains those too."""
        for head, sample in zip(heads, _sample_inputs(learner), strict=True):
            head._start_extension(sample, task.classes)
        trained_rows = task.target.spread(learner.task.target.rows)
        return ExtendedLearner(learner, heads, task, trained_rows)

    @torch.no_grad()
    def _leave_stack(self, sample: Sequence[Tensor]) -> None:
        """Keep only this run's part of the network, and find the centre from a `sample` of each domain's inputs."""
        self.network = self.network.only(self._run)
        self._run = 0
        additions_of(self).eval()
        means = [self.network.adapt(inputs).mean(1) for inputs in sample]
        self.centre = torch.cat(means).mean(0)

    def as_in_a_batch(self, features: Tensor) -> Tensor:
        """The backbone's (..., dimension) features of target images, as `extra_losses` would be given them now."""
        inputs = self.projection(features)
        hidden = (inputs @ self.network.into[self._run]).relu()
        adapted = inputs + hidden @ self.network.back[self._run]
        return self.standardised(adapted)

    def logits(self, features: Tensor) -> Tensor:
        """The closed-set head's (images, classes) logits for a batch's (images, dimension) features."""
        return self._unstandardised(features) @ self.network.closed[self._run]

    def score(self, features: Tensor) -> Scores:
        adapted = self._adapted(features)
        logits = self.network.logits(adapted)[0]
        probabilities = logits.softmax(1)
        confidence, closest = probabilities.max(1)
        embedding = normalize(adapted[0] - self.centre, dim=1)  # What all images share would make them one group.
        return Scores(
            closest=closest,
            unknown_score=self._unknown_score(adapted, probabilities, closest),
            confidence=confidence,
            embedding=embedding,
            runner_up=runner_up(logits, closest),
            probabilities=probabilities,
        )

    def _adapted(self, features: Tensor) -> Tensor:
        """From the backbone's (images, dimension) features to what the heads see, as a stack of one run."""
        return self.network.adapt(self.projection(features)[None])

    def _unknown_score(self, adapted: Tensor, probabilities: Tensor, closest: Tensor) -> Tensor:
        """The entropy of p_c, as a share of the greatest possible."""
        entropy = -(probabilities * probabilities.clamp_min(1e-30).log()).sum(1)
        return entropy / math.log(probabilities.shape[1])

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        logits = self.network.logits(self._adapted(features))[0]
        return {"closed-set": logits.amax(1)}

    def state(self) -> dict[str, Tensor]:
        parts = as_one_state(
            projection=self.projection.state,
            network=self.network.state_dict(),
            standard=self._standard,
            additions=additions_of(self).state_dict(),
        )
        return parts | {"centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.projection = Projection(under("projection", state))
        self.network = Network(under("network", state))
        self.centre = state["centre"]
        self._standard = under("standard", state)

        _, dimension, classes = self.network.closed.shape
        with forked_rng(self.device):
            self.build(dimension, classes)
        additions_of(self).eval().load_state_dict(under("additions", state), strict=False)


def _sample_inputs(learner: SourceOnlyLearner) -> list[list[Tensor]]:
    """For each run and each domain, the (1, images, dimension) inputs of a fair sample, as they are now."""

    def of_run(run: int) -> list[Tensor]:
        task = learner.task.of_run(run)
        samples = [domain.take(domain.spread(_SAMPLE)) for domain in (task.source, task.target)]
        return [learner.projection(features)[None] for features in samples]

    runs = len(learner.runs)
    if learner.task.source.stand_ins:
        return [of_run(run) for run in range(runs)]
    return [of_run(0)] * runs  # All runs see the same, so a large store is read only once.


def _warnings_of(history: History, classes: int) -> list[str]:
    loss_of_guessing = math.log(classes)
    if history[-1]["closed"] > loss_of_guessing / 2:
        return ["Training ended before the source's classes were learnt. Raise the setting steps, or use auto."]
    return []


class SourceOnly(Family):
    """A classifier trained on the source. Unknown means an entropy above half the greatest possible."""

    name = "source-only"
    Settings = SourceOnlySettings
    Learner = SourceOnlyLearner

    @property
    def learns_from_the_target(self) -> bool:
        return self.settings.project_with_target

    def _training_task(self, task: Task) -> Task:
        return task if self.learns_from_the_target else replace(task, target=task.source)


class OVANet(Family):
    """Adds a one-vs-all head (Saito and Saenko, 2021). Unknown means that the closest class rejects the image."""

    name = "ovanet"
    Settings: ClassVar[type[Any]] = OVANetSettings
    Learner: ClassVar[type[SourceOnlyLearner]] = OVANetLearner

    def margins(self, features: Tensor) -> Tensor:
        """As `logits`, for the open-set head. Their sigmoid is the probability that each class accepts the image."""
        negative, positive = self.network.open[self._run].chunk(2, dim=1)
        return self._unstandardised(features) @ (positive - negative)

    def _unknown_score(self, adapted: Tensor, probabilities: Tensor, closest: Tensor) -> Tensor:
        """1 - p_o of the closest class."""
        return (-self._margin_of(closest, adapted)).sigmoid()

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        adapted = self._adapted(features)
        logit, closest = self.network.logits(adapted)[0].max(1)
        return {"closed-set": logit, "open-set": self._margin_of(closest, adapted)}

    def _margin_of(self, closest: Tensor, adapted: Tensor) -> Tensor:
        margins = self.network.margins(adapted)[0]
        return margins.gather(1, closest[:, None])[:, 0]


class MLNetHead(OVANet):
    """Adds neighbourhood invariance, cross-domain mixup and the consistency constraint (Lu et al., 2024)."""

    name = "mlnet"
    Settings = MLNetSettings
    Learner = MLNetLearner
    views_wanted = 4

    def _training_task(self, task: Task) -> Task:
        """A large cached target is sampled, because each step compares its batch with the whole bank.

        Little is lost, since most of its images would never be drawn.
        """
        most = self.settings.bank_size
        target = task.target
        too_large = 0 < most < target.rows
        if not too_large or target.backbone is not None:
            return task
        return replace(task, target=target.only(target.spread(most)))
