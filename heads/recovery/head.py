"""Semantic recovery as a method."""

from dataclasses import replace
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.sums import sums_by
from ..core.features import Task
from ..core.head import Head
from ..core.scores import Scores
from ..core.training import Monitor, as_one_state, train, under
from . import propagation
from .guide import SETTINGS, Guide
from .learner import RecoveryLearner
from .networks import Networks
from .pseudo_labels import by_confidence, settle_labels
from .settings import RecoverySettings

_ANCHORS = 2048


class Recovery(Head[RecoverySettings]):
    """The networks work in the space of the `guide`, unless they take raw features.

    `anchors` holds target images' `embeddings`, their propagated `attributes`, and the affinity's `bandwidth`.
    Groups are found around `centre`, because what all raw features share would make them one group.
    """

    name = "recovery"
    Settings = RecoverySettings
    needs_attributes = True
    paper_protocol = "recovery"

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        assert task.attributes is not None
        self.table = task.attributes
        settings = self.settings.scheduled(task.classes, task.source.rows, task.target.rows)
        pseudo_labels = self._pseudo_labels(task)
        if self.guide:
            self.guide.load_state(monitor.fitted(self.guide.state()))
        dimension = len(self.guide.offset) if self.guide else task.source.dimension
        self.network = Networks(dimension, self.table, settings).to(self.device)
        mappings = self._project_source, self._project
        learner = RecoveryLearner(task, self.network, mappings, pseudo_labels, settings)
        (history,) = train(learner, task.source.backbone, settings, monitor, partial(self._look, task))
        assert isinstance(history, list)  # A lone run that diverges has raised.
        self.findings.history = history
        del learner
        if self.guide and (task.target.backbone or task.target.stand_ins):  # Training has moved the target's features.
            self.guide.renew(task.target)
        self._anchor(task)
        return self.score_all(task.target)

    def _look(self, task: Task) -> tuple[Tensor, Tensor]:
        self._anchor(task)
        return self.predict_all(task.target)

    def _anchor(self, task: Task) -> None:
        settings = self.settings
        with torch.no_grad():
            inputs = self._place(task.target.take(task.target.spread(_ANCHORS)))
            anchors = self.network.embed(inputs)
            guesses = self.network.attributes(anchors)
        self.centre = inputs.new_zeros(()) if self.guide else inputs.mean(0)  # The guide's space has its own.
        self.anchors = {
            "embeddings": anchors,
            "attributes": propagation.propagate(guesses, anchors, settings.propagation, settings.affinity),
            "bandwidth": propagation.bandwidth(anchors, settings.affinity),
        }

    def _new_guide(self) -> Guide:
        guide = Guide(SETTINGS, self.device)
        guide.search = self.search
        return guide

    def _pseudo_labels(self, task: Task) -> Tensor:
        settings = self.settings
        guide = self._new_guide()
        self.guide: Guide | None = None if settings.raw_features else guide
        if settings.start == "auto" or self.guide:
            first = guide.fit(task, Monitor())
            self.findings.warnings = guide.findings.warnings
        of_each_block = (
            sums_by(task.labels[rows], self._project_source(block[:, 0]), task.classes)
            for rows, block in task.source.blocks()
        )
        prototypes = normalize(reduce(torch.add, of_each_block), dim=1)
        target = first.embedding if self.guide else task.target.reduce(lambda block: block)[:, 0]
        lengths = None
        if not self.guide:
            lengths = torch.linalg.vector_norm(target, dim=1, keepdim=True).clamp_min(1e-12)
            target /= lengths
        if settings.start == "auto":
            closest = first.closest
            high = first.unknown_score <= guide.threshold
        else:
            closest, high = by_confidence(prototypes, target)
        lengths = lengths if settings.raw_kmeans else None
        return settle_labels(prototypes, target, closest, high, settings, self.search, lengths)

    def embed_source(self, features: Tensor) -> Tensor:
        return self._for_groups(self._project_source(features))

    def _for_groups(self, inputs: Tensor) -> Tensor:
        """Groups are found in GZ's input, since GZ learns to treat all unknowns alike."""
        return normalize(inputs - self.centre, dim=1)

    def _project_source(self, features: Tensor) -> Tensor:
        return self.guide.embed_source(features) if self.guide else features

    def _project(self, features: Tensor) -> Tensor:
        return self.guide.space.project(features) if self.guide else features

    def _place(self, features: Tensor) -> Tensor:
        return self.guide.score(features).embedding if self.guide else features

    def _recover(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings, and attributes after propagation against the anchors."""
        embeddings = self.network.embed(inputs)
        anchors = self.anchors
        settings = self.settings
        weights = propagation.anchor_weights(embeddings, anchors["embeddings"], anchors["bandwidth"], settings.affinity)
        borrowed = weights @ anchors["attributes"]
        return embeddings, torch.lerp(self.network.attributes(embeddings), borrowed, settings.propagation)

    def _logits(self, embeddings: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """The seen classes' logits, and the logit of unseen. A network whose loss is switched off has no say."""
        settings = self.settings
        both = self.network.joint(embeddings, attributes)
        by_c = self.network.c(both)
        by_d = self.network.d(both)
        votes = {"c": by_c[:, -1] - by_c[:, :-1].amax(1), "d": by_d[:, 1] - by_d[:, 0]}
        trained = [name for name, weight in (("c", settings.class_weight), ("d", settings.domain_weight)) if weight]
        voters = [settings.gate] if settings.gate in trained else trained or ["c"]
        by_attributes = 10 * normalize(attributes, dim=1) @ normalize(self.table, dim=1).T
        return by_c[:, :-1] if settings.class_weight else by_attributes, torch.stack([votes[v] for v in voters]).mean(0)

    def score(self, features: Tensor) -> Scores:
        inputs = self._place(features)
        embeddings, attributes = self._recover(inputs)
        seen, unseen = self._logits(embeddings, attributes)
        by_d = None
        if self.settings.recovery_gate == "d":
            by_d = self.network.d(self.network.joint(embeddings, attributes)).argmax(1) == 1
        attributes = attributes.round() if self.settings.round_attributes else attributes
        scores = Scores.of(seen, unseen.sigmoid(), self._for_groups(inputs))
        return replace(scores, attributes=attributes, unseen=by_d)

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        seen, unseen = self._logits(*self._recover(self._project(features)))
        return {"closed-set": seen.amax(1), "open-set": -unseen}

    def state(self) -> dict[str, Tensor]:
        guide = self.guide and self.guide.state()
        state = as_one_state(anchors=self.anchors, guide=guide, network=self.network.state_dict())
        return state | {"table": self.table, "centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.table = state["table"]
        self.centre = state["centre"]
        self.anchors = under("anchors", state)
        self.guide = None if self.settings.raw_features else self._new_guide()
        if self.guide:
            self.guide.load_state(under("guide", state))
        self.network = Networks(state["network.gz.0.weight"].shape[1], self.table, self.settings).to(self.device)
        self.network.load_state_dict(under("network", state))
