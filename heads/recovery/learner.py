"""Step 2: one training step of the four networks."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.features import Mapping, Task
from ..core.linear import class_means
from ..core.training import Learner
from ..gradient.batches import TrainingBatches
from ..gradient.optimisers import backbone_groups, inverse_decay
from ..gradient.sampling import Sampler
from . import losses
from .networks import Networks
from .propagation import propagate
from .settings import RecoverySettings

_PROTOTYPE_SAMPLE = 4096  # The most target images behind the prototypes, which bounds the cost of renewing them.


class _Domain(NamedTuple):
    """One domain's batch, after GZ and GA."""

    embeddings: Tensor  # z
    labels: Tensor  # The source's labels, or the target's pseudo-labels.
    given: Tensor  # The attributes of each image's class. Those of the low set mean nothing, and are masked.
    predicted: Tensor  # â, after propagation.


class _JointFeatures(NamedTuple):
    """Each image's two joint features (eq. 8 and 9): with its given attributes, and with its predicted ones."""

    given: Tensor
    predicted: Tensor


class RecoveryLearner(Learner):
    """Trains one run. `mappings` lead from the source's and the target's features to GZ's input."""

    network: Networks

    def __init__(
        self,
        task: Task,
        network: Networks,
        mappings: tuple[Mapping, Mapping],
        pseudo_labels: Tensor,
        settings: RecoverySettings,
    ) -> None:
        assert task.attributes is not None
        self.task = task
        self.network = network
        self.settings = settings
        self.table = task.attributes
        self.pseudo_labels = pseudo_labels
        self.batches = TrainingBatches(task, mappings, settings.augment, [settings.seed])
        self.sampler = Sampler(task.labels, task.target.rows, settings.batch_size, [settings.seed], settings.balanced)

        rates = {network.c: 1, network.d: 1, network.gz: settings.embedding_rate, network.ga: settings.attribute_rate}
        groups = [{"params": part.parameters(), "lr": settings.learning_rate * rate} for part, rate in rates.items()]
        groups += backbone_groups(task.source, settings, settings.weight_decay, power=1)
        kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        self.optimiser = kind(groups, weight_decay=settings.weight_decay, fused=True)

        # Each pseudo-label's mean embedding, and 1.0 if it has images. Both are empty until the first epoch starts.
        self.prototypes = self.table[:0]
        self.present = self.table[:0]

    def start_epoch(self, step: int) -> None:
        """Renew the target's prototypes, which only L_R needs."""
        if not self.settings.structure_weight:
            return
        rows = self.task.target.spread(_PROTOTYPE_SAMPLE)
        parts = rows.tensor_split(max(1, len(rows) // self.settings.batch_size))
        with torch.no_grad():
            embeddings = torch.cat([self.network.embed(self.batches.of_the_target(part)) for part in parts])

        labels = self.pseudo_labels[rows]
        count = max(self.task.classes, int(self.pseudo_labels.max()) + 1)
        self.present = (torch.bincount(labels, minlength=count) > 0).float()
        means = class_means(embeddings, labels, count)
        if step == 0:
            self.prototypes = means
        else:
            self.prototypes = torch.lerp(means, self.prototypes, self.settings.prototype_momentum)

    def losses(self, step: int) -> dict[str, Tensor]:
        """The terms of eq. 17."""
        settings = self.settings
        source, target = self._domains(step)
        source_joint = self._joint_features(source)
        target_joint = self._joint_features(target)
        high = (target.labels < self.task.classes).float()

        attributes = self._attribute_loss(source, target, high)
        classes = self._class_loss(source_joint, source.labels, target_joint, target.labels, high)
        seen = self._seen_loss(target_joint, high)
        terms = {
            "attributes": settings.attribute_weight * attributes,
            "classes": settings.class_weight * classes,
            "seen": settings.domain_weight * seen,
            "structure": self._weighted_structure_loss(step, source, target),
        }
        return {name: term[None] for name, term in terms.items()}

    def _domains(self, step: int) -> tuple[_Domain, _Domain]:
        draw = self.sampler(step)
        source_inputs, target_inputs = self.batches(draw)
        source_embeddings = self.network.embed(source_inputs[0])
        target_embeddings = self.network.embed(target_inputs[0])
        source = self._domain(source_embeddings, self.task.labels[draw.source[0]])
        target = self._domain(target_embeddings, self.pseudo_labels[draw.target[0]])
        return source, target

    def _domain(self, embeddings: Tensor, labels: Tensor) -> _Domain:
        given = self.table[labels.clamp_max(self.task.classes - 1)]
        predicted = self.network.attributes(embeddings)
        propagated = propagate(predicted, embeddings, self.settings.propagation, self.settings.affinity)  # eq. 4
        return _Domain(embeddings, labels, given, propagated)

    def _joint_features(self, domain: _Domain) -> _JointFeatures:
        predicted = domain.predicted if self.settings.attribute_feedback else domain.predicted.detach()
        return _JointFeatures(
            given=self.network.joint(domain.embeddings, domain.given),
            predicted=self.network.joint(domain.embeddings, predicted),
        )

    def _attribute_loss(self, source: _Domain, target: _Domain, high: Tensor) -> Tensor:
        """L_A, on the source and the high set (eq. 5 to 7)."""
        every_image = torch.ones_like(high)
        if self.settings.sum_losses:
            on_source = losses.attribute_loss(source.predicted, source.given, every_image)
            on_target = losses.attribute_loss(target.predicted, target.given, high)
            return on_source + on_target
        predicted = torch.cat([source.predicted, target.predicted])
        given = torch.cat([source.given, target.given])
        return losses.attribute_loss(predicted, given, torch.cat([every_image, high]))

    def _class_loss(
        self, source: _JointFeatures, labels: Tensor, target: _JointFeatures, pseudo_labels: Tensor, high: Tensor
    ) -> Tensor:
        """L_C, in which the whole low set is one more class (eq. 10 to 12)."""
        c = self.network.c
        each = self._joint_feature_weight
        class_or_unseen = pseudo_labels.clamp_max(self.task.classes)
        on_source = losses.source_class_loss(c(source.given), c(source.predicted), labels, each)
        on_target = losses.target_class_loss(c(target.given), c(target.predicted), class_or_unseen, high, each)
        return on_source + on_target

    def _seen_loss(self, target: _JointFeatures, high: Tensor) -> Tensor:
        """L_D, which tells the high set from the low set (eq. 13)."""
        d = self.network.d
        unseen = 1 - high.long()
        return losses.target_class_loss(d(target.given), d(target.predicted), unseen, high, self._joint_feature_weight)

    @property
    def _joint_feature_weight(self) -> float:
        """The losses of an image's two joint features are added, as in the paper, or else averaged."""
        return 1.0 if self.settings.sum_losses else 0.5

    def _weighted_structure_loss(self, step: int, source: _Domain, target: _Domain) -> Tensor:
        """L_R (eq. 14 to 16), times a weight that rises from zero as it does in the authors' code."""
        settings = self.settings
        total = source.embeddings.new_zeros(())
        if not settings.structure_weight:
            return total
        ramp = 2 / (1 + math.exp(-10 * self._progress(step))) - 1
        for domain in (source, target):
            loss = losses.structure_loss(domain.embeddings, domain.labels, self.prototypes, self.present, settings.push)
            total = total + settings.structure_weight * ramp * loss
        return total

    def rate(self, step: int) -> float:
        return inverse_decay(self._progress(step)) if self.settings.decay else 1.0

    def _progress(self, step: int) -> float:
        """The share of all epochs that are over."""
        epoch_start = step - step % self.settings.epoch_steps
        return epoch_start / self.settings.steps

    def state(self) -> dict[str, Tensor]:
        return {"prototypes": self.prototypes, "present": self.present, "pseudo_labels": self.pseudo_labels}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.prototypes = state["prototypes"]
        self.present = state["present"]
        self.pseudo_labels = state["pseudo_labels"]
