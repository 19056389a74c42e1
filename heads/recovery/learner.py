"""Step 2: one training step of the four networks."""

import math

import torch
from torch import Tensor

from ..core.features import Mapping, Task
from ..core.linear import class_means
from ..core.training import Learner, backbone_groups
from ..gradient.batches import TrainingBatches
from ..gradient.learner import inverse_decay
from ..gradient.sampling import Sampler
from . import losses
from .networks import Networks
from .propagation import propagate
from .settings import RecoverySettings

_PROTOTYPE_SAMPLE = 4096


class RecoveryLearner(Learner):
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
        self.prototypes = self.present = self.table[:0]

    def start_epoch(self, step: int) -> None:
        if not self.settings.structure_weight:
            return
        rows = self.task.target.spread(_PROTOTYPE_SAMPLE)
        count = max(self.task.classes, int(self.pseudo_labels.max()) + 1)
        parts = rows.tensor_split(max(1, len(rows) // self.settings.batch_size))
        with torch.no_grad():
            embeddings = torch.cat([self.network.embed(self.batches.of_the_target(part)) for part in parts])
        renewed = class_means(embeddings, self.pseudo_labels[rows], count)
        self.present = (torch.bincount(self.pseudo_labels[rows], minlength=count) > 0).float()
        self.prototypes = torch.lerp(renewed, self.prototypes, self.settings.prototype_momentum) if step else renewed

    def losses(self, step: int) -> dict[str, Tensor]:
        draw = self.sampler(step)
        network = self.network
        settings = self.settings
        classes = self.task.classes
        labels = self.task.labels[draw.source[0]]
        pseudo = self.pseudo_labels[draw.target[0]]
        high = (pseudo < classes).float()
        seen = pseudo.clamp_max(classes - 1)
        source, target = (network.embed(inputs[0]) for inputs in self.batches(draw))
        guesses = [
            propagate(network.attributes(z), z, settings.propagation, settings.affinity) for z in (source, target)
        ]
        shown = guesses if settings.attribute_feedback else [guess.detach() for guess in guesses]
        source_given = network.joint(source, self.table[labels])
        source_guessed = network.joint(source, shown[0])
        given = network.joint(target, self.table[seen])
        guessed = network.joint(target, shown[1])

        wanted = (self.table[labels], self.table[seen])
        counted = (torch.ones_like(high), high)
        if settings.sum_losses:
            each = 1.0
            attributes = torch.stack(list(map(losses.attribute_loss, guesses, wanted, counted))).sum()
        else:
            each = 0.5
            attributes = losses.attribute_loss(torch.cat(guesses), torch.cat(wanted), torch.cat(counted))
        on_source = losses.source_class_loss(network.c(source_given), network.c(source_guessed), labels, each)
        or_unseen = pseudo.clamp_max(classes)
        on_target = losses.target_class_loss(network.c(given), network.c(guessed), or_unseen, high, each)
        gate = losses.target_class_loss(network.d(given), network.d(guessed), 1 - high.long(), high, each)
        terms = {
            "attributes": settings.attribute_weight * attributes,
            "classes": settings.class_weight * (on_source + on_target),
            "seen": settings.domain_weight * gate,
            "structure": torch.zeros_like(gate),
        }
        if settings.structure_weight:
            ramp = 2 / (1 + math.exp(-10 * self._progress(step))) - 1
            for embeddings, their_labels in ((source, labels), (target, pseudo)):
                pull = losses.structure_loss(embeddings, their_labels, self.prototypes, self.present, settings.push)
                terms["structure"] = terms["structure"] + settings.structure_weight * ramp * pull
        return {name: term[None] for name, term in terms.items()}

    def rate(self, step: int) -> float:
        return inverse_decay(self._progress(step)) if self.settings.decay else 1.0

    def _progress(self, step: int) -> float:
        """The share of all epochs that are over."""
        return (step - step % self.settings.epoch_steps) / self.settings.steps

    def state(self) -> dict[str, Tensor]:
        return {"prototypes": self.prototypes, "present": self.present, "pseudo_labels": self.pseudo_labels}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.prototypes = state["prototypes"]
        self.present = state["present"]
        self.pseudo_labels = state["pseudo_labels"]
