"""What GLC and LEAD share. The first steps train a source model. The rest adapt it without the source, with its
classifier fixed, on pseudo-labels and on agreement between neighbours.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ...retrieval.kmeans import kmeans
from ...retrieval.search import Search
from ..core.features import Features, Task
from ..core.idle_losses import never_began
from ..core.linear import thinned
from ..core.scores import Scores
from ..core.settings import setting
from ..gradient.head import GradientHead
from ..gradient.learner import Batch
from ..gradient.optimisers import inverse_decay
from .parts import Adapter, BaselineSettings, by_entropy

_SILHOUETTE_SAMPLE = 3000  # The silhouette compares every pair of images, so its cost grows with the square of this.
_PERPLEXITY = 30  # scikit-learn's default for t-SNE, which needs more images than that.
_LABEL_SMOOTHING = 0.1  # Keeps the source model from being sure of everything, since entropy is to find the unknowns.


@dataclass(frozen=True, kw_only=True)
class SourceFreeSettings(BaselineSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {
        "embedding_width": 256,
        "batch_size": 64,
        "weight_decay": 1e-3,
        "most_entropy": 0.55,
        "tsne": True,
        "steps": 2000,
        "epoch_steps": 20,
        "source_share": 0.5,
        "target_rate": 0.1,
        "global_weight": 0.3,
        "balanced": False,
    }

    steps: int = setting(600, "Training steps of both phases. The last step is the result.", least=1, most=10**8)
    epoch_steps: int = setting(100, "Steps between renewals of the pseudo-labels.", least=1, most=10**6)
    learning_rate: float = setting(0.01, "The heads' learning rate on the source.")
    width: int = setting(48, "Principal directions kept, and at least one per class; 0 uses raw features.", most=65536)
    compaction: float = setting(0.0, "How strongly directions that vary within classes or between views are shrunk.")
    input_scale: float = setting(8.0, "The length of a reduced feature, whatever the backbone.", least=1e-6)
    embedding_width: int = setting(0, "The output of the paper's bottleneck; 0 leaves it out.", most=65536)
    balanced: bool = setting(True, "Draw the source's classes equally, where the authors only shuffle.")
    source_share: float = setting(0.5, "The share of the epochs that train the source model.", most=1)
    target_rate: float = setting(0.1, "The learning rates on the target, relative to those on the source.")
    global_weight: float = setting(0.3, "The pseudo-labels' loss: η in GLC, and λ in LEAD.")
    local_weight: float = setting(1.0, "Agreement with the nearest neighbours.")
    neighbours: int = setting(4, "Nearest neighbours in the bank.", least=1, most=2047)
    most_entropy: float = setting(0.6, "ω: the share of the greatest entropy above which an image is unknown.", most=1)
    tsne: bool = setting(False, "Estimate the target's number of classes on a t-SNE map.")


F = TypeVar("F", bound=SourceFreeSettings)


def cluster_count(
    features: Tensor, classes: int, multiples: Sequence[float], settings: SourceFreeSettings, search: Search
) -> int:
    """Estimate the target's number of classes: the multiple of the source's whose clusters have the best silhouette."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score

    sample = thinned(features, _SILHOUETTE_SAMPLE).cpu()
    if settings.tsne and len(sample) > _PERPLEXITY:
        sample = torch.from_numpy(TSNE(random_state=settings.seed).fit_transform(sample.numpy()))

    def silhouette(count: int) -> float:
        _, cluster = kmeans(sample.to(features.device), count, search, settings.seed, restarts=1)
        cluster = cluster.cpu()
        found = int(cluster.max()) + 1
        if not 1 < found < len(sample):  # It is not defined for one cluster, or for a cluster for each image.
            return -1
        return silhouette_score(sample.numpy(), cluster.numpy())

    candidates = [max(2, int(multiple * classes)) for multiple in multiples]
    return max(candidates, key=silhouette)


def target_prototypes(features: Tensor, likeliest: Tensor) -> Tensor:
    """Each class's unit-length mean of its (classes, count) `likeliest` images, as (classes, dimension)."""
    means = torch.stack([features[rows].mean(0) for rows in likeliest])
    return normalize(means, dim=1)


class SourceFree(GradientHead[F]):
    """The two phases of training. A subclass supplies the pseudo-labels and the losses on them.

    `memory` holds each target image's unit-length `features` and its `probabilities`.
    """

    terms: ClassVar[tuple[str, ...]]  # The names of `pseudo_label_losses`.

    @abstractmethod
    def renew_pseudo_labels(self, epoch: int) -> None:
        """Work out pseudo-labels from `memory`, and keep them there. The epochs on the target count from 0."""

    @abstractmethod
    def pseudo_label_losses(self, features: Tensor, logits: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """The weighted terms for these rows of the target."""

    def build(self, dimension: int, classes: int) -> nn.Module:
        width = self.settings.embedding_width
        self.threshold = self.settings.most_entropy
        bottleneck = [nn.Linear(dimension, width), nn.BatchNorm1d(width)] if width else []
        embed = nn.Sequential(Adapter(dimension, self.settings.adapter_width), *bottleneck)
        return nn.ModuleDict({"embed": embed, "classes": nn.Linear(width or dimension, classes)})

    @property
    def _source_steps(self) -> int:
        """The length of the first phase, which is a whole number of epochs."""
        settings = self.settings
        epochs = round(settings.source_share * settings.steps / settings.epoch_steps)
        return max(1, epochs) * settings.epoch_steps

    def rate(self, step: int) -> float:
        """Each phase has a decay of its own."""
        source_steps = self._source_steps
        if step < source_steps:
            return inverse_decay(step / source_steps)
        target_steps = self.settings.steps - source_steps
        return self.settings.target_rate * inverse_decay((step - source_steps) / target_steps)

    @torch.no_grad()
    def start_epoch(self, task: Task, step: int) -> None:
        source_steps = self._source_steps
        if step == 0 and self.settings.steps <= source_steps:
            self.findings.warnings.append(never_began("Training on the target", source_steps))
        if step < source_steps:
            return
        self.network.eval()
        self._fill_bank(task.target)
        self.renew_pseudo_labels(epoch=(step - source_steps) // self.settings.epoch_steps)
        self.network.train()

    def _fill_bank(self, target: Features) -> None:
        def embed(block: Tensor) -> Tensor:
            inputs = self.projection(block[:, 0])  # The bottleneck's batch norm takes no dimension of views.
            return self.network.embed(inputs)[:, None]

        features = target.reduce(embed)[:, 0]
        self.memory["features"] = normalize(features, dim=1)
        self.memory["probabilities"] = self.network.classes(features).softmax(1)

    def count_clusters(self, multiples: Sequence[float]) -> None:
        """Keep the `cluster_count` in `memory`, as `clusters`."""
        classes = self.memory["probabilities"].shape[1]
        count = cluster_count(self.memory["features"], classes, multiples, self.settings, self.search)
        self.memory["clusters"] = torch.tensor(count)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Every step names every term, so those of the other phase are zero."""
        zeros = dict.fromkeys(("closed", *self.terms, "local"), batch.source.new_zeros(()))
        if batch.step < self._source_steps:
            return zeros | self._source_losses(batch)
        return zeros | self._target_losses(batch)

    def _source_losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network.classes(self.network.embed(batch.source))
        return {"closed": cross_entropy(logits, batch.labels, label_smoothing=_LABEL_SMOOTHING)}

    def _target_losses(self, batch: Batch) -> dict[str, Tensor]:
        rows = batch.target_rows
        classifier = self.network.classes
        features = self.network.embed(batch.target)
        logits = features @ classifier.weight.detach().T + classifier.bias.detach()

        with torch.no_grad():
            unit_features = normalize(features, dim=1)
            consensus = self._neighbours_probabilities(unit_features, rows)
            self.memory["features"][rows] = unit_features
            self.memory["probabilities"][rows] = logits.softmax(1)

        terms = self.pseudo_label_losses(features, logits, rows)
        return terms | {"local": self.settings.local_weight * cross_entropy(logits, consensus)}

    def _neighbours_probabilities(self, unit_features: Tensor, rows: Tensor) -> Tensor:
        """The mean (images, classes) probabilities of each image's nearest neighbours, without its own row."""
        bank = self.memory["features"]
        cosines = (unit_features @ bank.T).scatter_(1, rows[:, None], -1.0)
        nearest = cosines.topk(min(self.settings.neighbours, len(bank))).indices
        return self.memory["probabilities"][nearest].mean(1)

    def classify(self, inputs: Tensor) -> Scores:
        features = self.network.embed(inputs)
        return by_entropy(self.network.classes(features), features)
