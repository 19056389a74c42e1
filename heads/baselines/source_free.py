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
from ..core.features import Task
from ..core.idle_losses import never_began
from ..core.linear import thinned
from ..core.scores import Scores
from ..core.settings import setting
from ..gradient.head import GradientHead
from ..gradient.learner import Batch, inverse_decay
from .parts import Adapter, BaselineSettings, by_entropy

_SILHOUETTE_SAMPLE = 3000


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
    features: Tensor, classes: int, shares: Sequence[float], settings: SourceFreeSettings, search: Search
) -> int:
    """Of a few multiples of the source's classes, the number of clusters with the best silhouette."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score

    sample = thinned(features, _SILHOUETTE_SAMPLE).cpu()
    if settings.tsne and len(sample) > 30:
        sample = torch.from_numpy(TSNE(random_state=settings.seed).fit_transform(sample.numpy()))

    def silhouette(count: int) -> float:
        cluster = kmeans(sample.to(features.device), count, search, settings.seed, restarts=1)[1].cpu()
        return silhouette_score(sample.numpy(), cluster.numpy()) if 0 < cluster.max() < len(sample) - 1 else -1

    return max((max(2, int(share * classes)) for share in shares), key=silhouette)


class SourceFree(GradientHead[F]):
    """`memory` holds each target image's unit-length `features` and its `probabilities`."""

    terms: ClassVar[tuple[str, ...]]  # The names of `pseudo_label_losses`.

    @abstractmethod
    def renew_pseudo_labels(self, epoch: int) -> None:
        """From `memory`, into it. The target's epochs count from 0."""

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
        settings = self.settings
        return settings.epoch_steps * max(1, round(settings.source_share * settings.steps / settings.epoch_steps))

    def rate(self, step: int) -> float:
        first = self._source_steps
        settings = self.settings
        if step < first:
            return inverse_decay(step / first)
        return settings.target_rate * inverse_decay((step - first) / (settings.steps - first))

    @torch.no_grad()
    def start_epoch(self, task: Task, step: int) -> None:
        if step == 0 and self.settings.steps <= self._source_steps:
            self.findings.warnings.append(never_began("Training on the target", self._source_steps))
        if step < self._source_steps:
            return
        network = self.network.eval()
        features = task.target.reduce(lambda block: network.embed(self.projection(block[:, 0]))[:, None])[:, 0]
        self.memory |= {"features": normalize(features, dim=1), "probabilities": network.classes(features).softmax(1)}
        self.renew_pseudo_labels((step - self._source_steps) // self.settings.epoch_steps)
        network.train()

    def count_clusters(self, shares: Sequence[float]) -> None:
        features = self.memory["features"]
        classes = self.memory["probabilities"].shape[1]
        self.memory["clusters"] = torch.tensor(cluster_count(features, classes, shares, self.settings, self.search))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        settings = self.settings
        memory = self.memory
        rows = batch.target_rows
        terms = dict.fromkeys(("closed", *self.terms, "local"), batch.source.new_zeros(()))
        if batch.step < self._source_steps:
            logits = network.classes(network.embed(batch.source))
            return terms | {"closed": cross_entropy(logits, batch.labels, label_smoothing=0.1)}
        features = network.embed(batch.target)
        logits = features @ network.classes.weight.detach().T + network.classes.bias.detach()
        with torch.no_grad():
            cosines = (normalize(features, dim=1) @ memory["features"].T).scatter_(1, rows[:, None], -1.0)
            agreed = memory["probabilities"][cosines.topk(min(settings.neighbours, cosines.shape[1])).indices].mean(1)
            memory["features"][rows] = normalize(features, dim=1)
            memory["probabilities"][rows] = logits.softmax(1)
        terms |= self.pseudo_label_losses(features, logits, rows)
        return terms | {"local": settings.local_weight * cross_entropy(logits, agreed)}

    def classify(self, inputs: Tensor) -> Scores:
        features = self.network.embed(inputs)
        return by_entropy(self.network.classes(features), features)
