"""Semantic recovery as a method."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..auto.head import Auto, AutoSettings
from ..features import Task
from ..head import Head, Scores
from ..space import Space, class_means
from ..training import Monitor, train, under
from . import propagation
from .learner import RecoveryLearner
from .losses import joint
from .networks import Networks
from .pseudo_labels import by_confidence, refine_labels
from .settings import RecoverySettings

_ANCHORS = 2048
_PAPER_EPOCHS = 100


class Recovery(Head[RecoverySettings]):
    """`anchors` holds target images' `embeddings`, their propagated `attributes`, and the affinity's `bandwidth`."""

    name = "recovery"
    Settings = RecoverySettings
    needs_attributes = True

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        assert task.attributes is not None
        settings, self.table = self.settings, task.attributes
        epoch = settings.epoch_steps or -(-task.target.rows // settings.batch_size)
        settings = replace(settings, epoch_steps=epoch, steps=settings.steps or _PAPER_EPOCHS * epoch)
        pseudo_labels = self._pseudo_labels(task)
        width = self.space.compaction.shape[1] if self.space else task.source.width
        self.network = Networks(width, self.table, settings).to(self.device)
        learner = RecoveryLearner(task, self.network, self._inputs, pseudo_labels, settings)
        (history,) = train(learner, task.source.backbone, settings, monitor)
        assert isinstance(history, list)  # A lone run that diverges has raised.
        self.findings.history = history
        del learner
        with torch.no_grad():
            anchors = self.network.embed(self._inputs(task.target.take(task.target.spread(_ANCHORS))))
            spread = propagation.propagate(self.network.attributes(anchors), anchors, settings.propagation, settings.affinity)
        self.anchors = {"embeddings": anchors, "attributes": spread}
        self.anchors["bandwidth"] = propagation.bandwidth(anchors, settings.affinity)
        return self.score_all(task.target)

    def _pseudo_labels(self, task: Task) -> Tensor:
        settings = self.settings
        self.space: Space | None = None
        if settings.start == "auto" or not settings.raw_features:
            guide = Auto(AutoSettings(search=settings.search, search_backend=settings.search_backend), self.device)
            guide.search = self.search
            first = guide.fit(task, Monitor())
            self.findings.warnings = guide.findings.warnings
        if settings.raw_features:
            sums = torch.zeros(task.classes, task.source.width, device=self.device)
            for rows, block in task.source.blocks():
                sums.index_add_(0, task.labels[rows], block[:, 0])
            prototypes = normalize(sums, dim=1)
            target = task.target.reduce(lambda block: normalize(block, dim=-1))[:, 0]
        else:
            self.space = replace(guide.space, anchors=self.table[:0], smoothed=self.table[:0])
            prototypes = class_means(task.source.reduce(guide.embed_source)[:, 0], task.labels, task.classes)
            target = first.embedding
        if settings.start == "auto":
            closest, high = first.closest, first.unknown_score <= guide.cut
        else:
            closest, high = by_confidence(prototypes, target)
        return refine_labels(prototypes, target, closest, high, settings, self.search)

    def _inputs(self, features: Tensor) -> Tensor:
        return self.space.project(features) if self.space else features

    def _recover(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Embeddings, attributes after propagation against the anchors, and embeddings after the same."""
        embeddings, anchors, alpha = self.network.embed(self._inputs(features)), self.anchors, self.settings.propagation
        weights = propagation.anchor_weights(embeddings, anchors["embeddings"], anchors["bandwidth"], self.settings.affinity)
        attributes = torch.lerp(self.network.attributes(embeddings), weights @ anchors["attributes"], alpha)
        return embeddings, attributes, torch.lerp(embeddings, weights @ anchors["embeddings"], alpha)

    def _logits(self, embeddings: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """The seen classes' logits, and the logit of unseen. A network whose loss is switched off has no say."""
        settings, both = self.settings, joint(embeddings, attributes)
        by_c, by_d = self.network.c(both), self.network.d(both)
        votes = {"c": by_c[:, -1] - by_c[:, :-1].amax(1), "d": by_d[:, 1] - by_d[:, 0]}
        trained = [name for name, weight in (("c", settings.class_weight), ("d", settings.domain_weight)) if weight]
        voters = [settings.gate] if settings.gate in trained else trained or ["c"]
        by_attributes = 10 * normalize(attributes, dim=1) @ normalize(self.table, dim=1).T
        return by_c[:, :-1] if settings.class_weight else by_attributes, torch.stack([votes[v] for v in voters]).mean(0)

    def score(self, features: Tensor) -> Scores:
        embeddings, attributes, smoothed = self._recover(features)
        seen, unseen = self._logits(embeddings, attributes)
        confidence, closest = seen.softmax(1).max(1)
        return Scores(closest, unseen.sigmoid(), confidence, normalize(smoothed, dim=1), attributes)

    def embed_source(self, features: Tensor) -> Tensor:
        return normalize(self.network.embed(self._inputs(features)), dim=1)

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        seen, unseen = self._logits(*self._recover(features)[:2])
        return {"closed-set": seen.amax(1), "open-set": -unseen}

    def state(self) -> dict[str, Tensor]:
        state = {f"anchors.{name}": value for name, value in self.anchors.items()} | {"table": self.table}
        return state | self.network.state_dict(prefix="network.") | (self.space.state() if self.space else {})

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.table, self.anchors = state["table"], under("anchors", state)
        self.space = Space(**under("space", state)) if "space.centre" in state else None
        self.network = Networks(state["network.gz.0.weight"].shape[1], self.table, self.settings).to(self.device)
        self.network.load_state_dict(under("network", state))
