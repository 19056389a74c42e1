"""Source-only, OVANet and MLNet as methods."""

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
from ..core.scores import Scores, runner_up
from ..core.training import Monitor, as_one_state, train, under
from ..gradient.additions import additions_of
from ..gradient.batches import require_second_view
from ..gradient.projection import Projection
from .extension import ExtendedLearner, Extensible
from .learners import MLNetLearner, OVANetLearner, SourceOnlyLearner
from .network import Network
from .settings import MLNetSettings, OVANetSettings, SourceOnlySettings

_SAMPLE = 256  # Rows of each domain behind the centre.


class Family(Extensible):
    """What the three methods share: the projection, the adapter, the closed-set head, and training in stacks."""

    Learner: ClassVar[type[SourceOnlyLearner]]
    projection: Projection
    network: Network
    centre: Tensor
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
        seen = first._seen(task)
        projection = Projection.fit(seen, runs[0]).kept_by(monitor)
        learner = cls.Learner(seen, runs, projection, first.search)
        for run, head in enumerate(heads):
            head.network = learner.network
            head._run = run
            head.projection = projection
            head.centre = torch.zeros((), device=first.device)

        def sample(run: int) -> list[Tensor]:
            domains = (seen.source.of_run(run), seen.target.of_run(run))
            return [projection(domain.take(domain.spread(_SAMPLE)))[None] for domain in domains]

        def samples() -> list[list[Tensor]]:
            """For each run. Without stand-ins all see the same, and a large store is then read only once."""
            if seen.source.stand_ins:
                return [sample(run) for run in range(len(heads))]
            return [sample(0)] * len(heads)

        predict = partial(first.predict_all, task.target) if len(heads) == 1 else None
        with torch.random.fork_rng([first.device] if first.device.type == "cuda" else []):
            whole: training.Learner = learner
            if not cls.is_built_in():
                for head, first_sample in zip(heads, samples(), strict=True):
                    head._start_extension(first_sample, task.classes)
                whole = ExtendedLearner(learner, heads, task, task.target.spread(seen.target.rows))
            histories = train(whole, task.source.backbone, runs[0], monitor, predict)
        last_samples = samples()
        results: list[Scores | Exception] = []
        for run, (head, history) in enumerate(zip(heads, histories, strict=True)):
            if isinstance(history, Exception):
                results.append(history)
                continue
            head.network = learner.network.only(run)
            head._run = 0
            additions_of(head).eval()
            with torch.no_grad():
                head.centre = torch.cat([head.network.adapt(inputs).mean(1) for inputs in last_samples[run]]).mean(0)
            head.findings.history = history
            head.search.used = set(first.search.used)
            head.findings.warnings += learner.warnings(run)
            if history[-1]["closed"] > math.log(task.classes) / 2:
                head.findings.warnings.append(
                    "Training ended before the source's classes were learnt. Raise the setting steps, or use auto."
                )
            results.append(head.score_all(task.target.of_run(run)))
        return results

    def _seen(self, task: Task) -> Task:
        """The task as training sees it."""
        return task

    def as_in_a_batch(self, features: Tensor) -> Tensor:
        """The backbone's (..., dimension) features of target images, as `extra_losses` would be given them now."""
        inputs = self.projection(features)
        return self.standardised(inputs + (inputs @ self.network.into[self._run]).relu() @ self.network.back[self._run])

    def logits(self, features: Tensor) -> Tensor:
        """The closed-set head's (images, classes) logits for a batch's (images, dimension) features."""
        return self._for_the_heads(features) @ self.network.closed[self._run]

    def score(self, features: Tensor) -> Scores:
        adapted = self.network.adapt(self.projection(features)[None])
        logits = self.network.logits(adapted)[0]
        closed = logits.softmax(1)
        confidence, closest = closed.max(1)
        embedding = normalize(adapted[0] - self.centre, dim=1)  # What all images share would make them one group.
        unknown_score = self._unknown_score(adapted, closed, closest)
        return Scores(
            closest, unknown_score, confidence, embedding, runner_up=runner_up(logits, closest), probabilities=closed
        )

    def _unknown_score(self, adapted: Tensor, closed: Tensor, closest: Tensor) -> Tensor:
        return -(closed * closed.clamp_min(1e-30).log()).sum(1) / math.log(closed.shape[1])

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        return {"closed-set": self.network.logits(self.network.adapt(self.projection(features)[None]))[0].amax(1)}

    def state(self) -> dict[str, Tensor]:
        state = as_one_state(projection=self.projection.state, network=self.network.state_dict())
        extension = as_one_state(standard=self._standard, additions=additions_of(self).state_dict())
        return state | extension | {"centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.projection = Projection(under("projection", state))
        self.network = Network(under("network", state))
        self.centre = state["centre"]
        self._standard = under("standard", state)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            self.build(*self.network.closed.shape[1:])
        additions_of(self).eval().load_state_dict(under("additions", state), strict=False)


class SourceOnly(Family):
    """A classifier trained on the source. Unknown means an entropy above half the greatest possible."""

    name = "source-only"
    Settings = SourceOnlySettings
    Learner = SourceOnlyLearner

    @property
    def learns_from_the_target(self) -> bool:
        return self.settings.project_with_target

    def _seen(self, task: Task) -> Task:
        return task if self.learns_from_the_target else replace(task, target=task.source)


class OVANet(Family):
    """Adds a one-vs-all head (Saito and Saenko, 2021). Unknown means that the closest class rejects the image."""

    name = "ovanet"
    Settings: ClassVar[type[Any]] = OVANetSettings
    Learner: ClassVar[type[SourceOnlyLearner]] = OVANetLearner

    def margins(self, features: Tensor) -> Tensor:
        """As `logits`, for the open-set head. Their sigmoid is the probability that each class accepts the image."""
        negative, positive = self.network.open[self._run].chunk(2, dim=1)
        return self._for_the_heads(features) @ (positive - negative)

    def _unknown_score(self, adapted: Tensor, closed: Tensor, closest: Tensor) -> Tensor:
        return (-self.network.margins(adapted)[0].gather(1, closest[:, None])[:, 0]).sigmoid()

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        adapted = self.network.adapt(self.projection(features)[None])
        logit, closest = self.network.logits(adapted)[0].max(1, keepdim=True)
        return {"closed-set": logit[:, 0], "open-set": self.network.margins(adapted)[0].gather(1, closest)[:, 0]}


class MLNetHead(OVANet):
    """Adds neighbourhood invariance, cross-domain mixup and the consistency constraint (Lu et al., 2024)."""

    name = "mlnet"
    Settings = MLNetSettings
    Learner = MLNetLearner
    views_wanted = 4

    def _seen(self, task: Task) -> Task:
        """Each step compares its batch with the whole bank, and most of a large target would never be drawn."""
        most = self.settings.bank_size
        target = task.target
        if not 0 < most < target.rows or target.backbone:
            return task
        return replace(task, target=target.only(target.spread(most)))
