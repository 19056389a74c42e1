"""Source-only, OVANet and MLNet as methods."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..features import Task
from ..head import Head, Scores
from ..training import Monitor, train, under
from .learners import MLNetLearner, OVANetLearner, SourceOnlyLearner
from .network import Network
from .projection import Projection
from .settings import MLNetSettings, OVANetSettings, SourceOnlySettings

_SAMPLE = 256  # Rows of each domain behind the centre.


class SourceOnly(Head[SourceOnlySettings]):
    """A classifier trained on the source. Unknown means an entropy above half the greatest possible."""

    name = "source-only"
    Settings: ClassVar[type[Any]] = SourceOnlySettings
    Learner: ClassVar[type[SourceOnlyLearner]] = SourceOnlyLearner
    stacks = True

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        (scores,) = self.fit_stack([self], task, monitor)
        if isinstance(scores, Exception):
            raise scores
        return scores

    @classmethod
    def fit_stack(cls, heads: Sequence[Self], task: Task, monitor: Monitor) -> Sequence[Scores | Exception]:
        first, runs = heads[0], [head.settings.scheduled(task.classes) for head in heads]
        projection = Projection.fit(task, runs[0])
        learner = cls.Learner(task, runs, projection, first.search)
        histories = train(learner, task.source.backbone, runs[0], monitor)
        sample = [projection(domain.take(domain.spread(_SAMPLE)))[None] for domain in (task.source, task.target)]
        results: list[Scores | Exception] = []
        for run, (head, history) in enumerate(zip(heads, histories, strict=True)):
            if isinstance(history, Exception):
                results.append(history)
                continue
            head.projection, head.network = projection, learner.network.only(run)
            with torch.no_grad():
                head.centre = torch.cat([head.network.adapt(inputs).mean(1) for inputs in sample]).mean(0)
            head.findings.history, head.search.used = history, set(first.search.used)
            if history[-1]["closed"] > math.log(task.classes) / 2:
                head.findings.warnings.append(
                    "Training ended before the source's classes were learnt. Raise the setting steps, or use auto."
                )
            results.append(head.score_all(task.target))
        return results

    def score(self, features: Tensor) -> Scores:
        adapted = self.network.adapt(self.projection(features)[None])
        closed = self.network.logits(adapted)[0].softmax(1)
        confidence, closest = closed.max(1)
        embedding = normalize(adapted[0] - self.centre, dim=1)  # What all images share would make them one group.
        return Scores(closest, self._strangeness(adapted, closed, closest), confidence, embedding)

    def _strangeness(self, adapted: Tensor, closed: Tensor, closest: Tensor) -> Tensor:
        return -torch.xlogy(closed, closed.clamp_min(1e-30)).sum(1) / math.log(closed.shape[1])

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        return {"closed-set": self.network.logits(self.network.adapt(self.projection(features)[None]))[0].amax(1)}

    def state(self) -> dict[str, Tensor]:
        projection = {f"projection.{name}": value for name, value in self.projection.state.items()}
        return projection | self.network.state_dict(prefix="network.") | {"centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.projection: Projection = Projection(under("projection", state))
        self.network: Network = Network(under("network", state))
        self.centre: Tensor = state["centre"]


class OVANet(SourceOnly):
    """Adds a one-vs-all head (Saito and Saenko, 2021). Unknown means that the closest class rejects the image."""

    name = "ovanet"
    Settings = OVANetSettings
    Learner = OVANetLearner

    def _strangeness(self, adapted: Tensor, closed: Tensor, closest: Tensor) -> Tensor:
        return (-self.network.margins(adapted)[0].gather(1, closest[:, None])[:, 0]).sigmoid()

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        adapted = self.network.adapt(self.projection(features)[None])
        logit, closest = self.network.logits(adapted)[0].max(1, keepdim=True)
        return {"closed-set": logit[:, 0], "open-set": self.network.margins(adapted)[0].gather(1, closest)[:, 0]}


class MLNet(OVANet):
    """Adds neighbourhood invariance, cross-domain mixup and the consistency constraint (Lu et al., 2024)."""

    name = "mlnet"
    Settings = MLNetSettings
    Learner = MLNetLearner
    views_wanted = 4
