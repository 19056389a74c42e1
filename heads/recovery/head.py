"""Semantic recovery as a method."""

from dataclasses import replace
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.sums import sums_by
from ..core.features import Features, Task
from ..core.head import Head
from ..core.loss_history import History
from ..core.scores import Scores
from ..core.state import as_one_state, under
from ..core.training import Monitor, train
from . import propagation
from .guide import SETTINGS, Guide
from .learner import RecoveryLearner
from .networks import Networks
from .pseudo_labels import by_confidence, settle_labels
from .settings import RecoverySettings

_ANCHORS = 2048  # Propagation among the anchors inverts a matrix, whose cost grows with the cube of their number.
_COSINE_SCALE = 10  # Turns cosines between attributes into logits, where C is not trained.


class Recovery(Head[RecoverySettings]):
    """Predicts each image's class and attributes. The networks work in the space of the `guide`, or on raw features.

    A scored image borrows attributes from stored target images, the anchors, and not from the rest of its batch.
    `anchors` holds their `embeddings`, their propagated `attributes`, and the affinity's `bandwidth`.
    Groups are found around `centre`, because what all raw features share would make them one group.
    """

    guide: Guide | None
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
        self.findings.history = self._train(task, pseudo_labels, settings, monitor)

        features_have_moved = task.target.backbone or task.target.stand_ins
        if self.guide and features_have_moved:
            self.guide.renew(task.target)
        self._set_anchors(task.target)
        return self.score_all(task.target)

    def _pseudo_labels(self, task: Task) -> Tensor:
        """Step 1. It also fits the guide, and keeps it unless the networks are to see raw features."""
        settings = self.settings
        starts_from_guide = settings.start == "auto"
        guide = self._new_guide()
        self.guide = None if settings.raw_features else guide
        if starts_from_guide or self.guide:
            guides_scores = guide.fit(task, Monitor())
            self.findings.warnings = guide.findings.warnings

        prototypes = self._source_prototypes(task)
        if self.guide:
            target = guides_scores.embedding
            lengths = None
        else:
            target, lengths = _unit_rows_and_lengths(task.target)

        if starts_from_guide:
            closest = guides_scores.closest
            high = guides_scores.unknown_score <= guide.threshold
        else:
            closest, high = by_confidence(prototypes, target)

        kmeans_lengths = lengths if settings.raw_kmeans else None
        return settle_labels(prototypes, target, closest, high, settings, self.search, kmeans_lengths)

    def _new_guide(self) -> Guide:
        guide = Guide(SETTINGS, self.device)
        guide.search = self.search
        return guide

    def _source_prototypes(self, task: Task) -> Tensor:
        """The direction of each source class's mean, as (classes, dimension)."""
        sums_of_blocks = (
            sums_by(task.labels[rows], self._project_source(block[:, 0]), task.classes)
            for rows, block in task.source.blocks()
        )
        return normalize(reduce(torch.add, sums_of_blocks), dim=1)

    def _train(self, task: Task, pseudo_labels: Tensor, settings: RecoverySettings, monitor: Monitor) -> History:
        """Step 2. The learner holds every image's features, so it must not outlive this call."""
        mappings = (self._project_source, self._project_target)
        learner = RecoveryLearner(task, self.network, mappings, pseudo_labels, settings)
        predict = partial(self._predict_during_training, task.target)
        (history,) = train(learner, task.source.backbone, settings, monitor, predict)
        assert isinstance(history, list)  # A lone run that diverges has raised.
        return history

    def _predict_during_training(self, target: Features) -> tuple[Tensor, Tensor]:
        self._set_anchors(target)
        return self.predict_all(target)

    def _set_anchors(self, target: Features) -> None:
        settings = self.settings
        with torch.no_grad():
            inputs = self._smoothed(target.take(target.spread(_ANCHORS)))
            embeddings = self.network.embed(inputs)
            attributes = self.network.attributes(embeddings)
        self.centre = inputs.new_zeros(()) if self.guide else inputs.mean(0)  # The guide's space is centred already.
        self.anchors = {
            "embeddings": embeddings,
            "attributes": propagation.propagate(attributes, embeddings, settings.propagation, settings.affinity),
            "bandwidth": propagation.bandwidth(embeddings, settings.affinity),
        }

    def embed_source(self, features: Tensor) -> Tensor:
        return self._for_groups(self._project_source(features))

    def _for_groups(self, inputs: Tensor) -> Tensor:
        """Groups are found in GZ's input, since GZ learns to treat all unknowns alike."""
        return normalize(inputs - self.centre, dim=1)

    def _project_source(self, features: Tensor) -> Tensor:
        return self.guide.embed_source(features) if self.guide else features

    def _project_target(self, features: Tensor) -> Tensor:
        return self.guide.space.project(features) if self.guide else features

    def _smoothed(self, features: Tensor) -> Tensor:
        """GZ's input when scoring: as `_project_target`, and then smoothed by the guide towards its neighbours."""
        return self.guide.score(features).embedding if self.guide else features

    def _recover(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's embedding, and its attributes after propagation against the anchors."""
        anchors = self.anchors
        settings = self.settings
        embeddings = self.network.embed(inputs)
        weights = propagation.anchor_weights(embeddings, anchors["embeddings"], anchors["bandwidth"], settings.affinity)
        borrowed = weights @ anchors["attributes"]
        attributes = torch.lerp(self.network.attributes(embeddings), borrowed, settings.propagation)
        return embeddings, attributes

    def _logits(self, embeddings: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """The (images, classes) logits of the seen classes, and the (images,) logit of being unseen."""
        joint = self.network.joint(embeddings, attributes)
        by_c = self.network.c(joint)
        by_d = self.network.d(joint)
        seen = by_c[:, :-1]

        votes = {"c": by_c[:, -1] - seen.amax(1), "d": by_d[:, 1] - by_d[:, 0]}
        unseen = torch.stack([votes[name] for name in self._voters()]).mean(0)

        if not self.settings.class_weight:  # C is not trained, so the nearest row of the table gives the class.
            seen = _COSINE_SCALE * normalize(attributes, dim=1) @ normalize(self.table, dim=1).T
        return seen, unseen

    def _voters(self) -> list[str]:
        """Which of C and D say whether an image is unseen. A network whose loss is switched off has no say."""
        settings = self.settings
        weights = {"c": settings.class_weight, "d": settings.domain_weight}
        trained = [name for name, weight in weights.items() if weight]
        if settings.gate in trained:
            return [settings.gate]
        return trained or ["c"]

    def score(self, features: Tensor) -> Scores:
        inputs = self._smoothed(features)
        embeddings, attributes = self._recover(inputs)
        seen, unseen = self._logits(embeddings, attributes)
        scores = Scores.of(seen, unseen.sigmoid(), self._for_groups(inputs))

        if self.settings.recovery_gate == "d":
            by_d = self.network.d(self.network.joint(embeddings, attributes))
            scores = replace(scores, unseen=by_d.argmax(1) == 1)
        if self.settings.round_attributes:
            attributes = attributes.round()
        return replace(scores, attributes=attributes)

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        embeddings, attributes = self._recover(self._project_target(features))
        seen, unseen = self._logits(embeddings, attributes)
        return {"closed-set": seen.amax(1), "open-set": -unseen}

    def state(self) -> dict[str, Tensor]:
        guide = self.guide.state() if self.guide else None
        parts = as_one_state(anchors=self.anchors, guide=guide, network=self.network.state_dict())
        return parts | {"table": self.table, "centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.table = state["table"]
        self.centre = state["centre"]
        self.anchors = under("anchors", state)
        self.guide = None if self.settings.raw_features else self._new_guide()
        if self.guide:
            self.guide.load_state(under("guide", state))
        dimension = state["network.gz.0.weight"].shape[1]
        self.network = Networks(dimension, self.table, self.settings).to(self.device)
        self.network.load_state_dict(under("network", state))


def _unit_rows_and_lengths(features: Features) -> tuple[Tensor, Tensor]:
    """Every image's plain view at unit length, and the (images, 1) lengths that they had."""
    rows = features.reduce(lambda block: block)[:, 0]
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min(1e-12)
    rows /= lengths
    return rows, lengths
