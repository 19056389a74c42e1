"""What the rules share that read text: an image's cosines to names, and how far the best of them suit a class."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.linear import class_means, place_in_class
from ..core.words import SHARED, mapped

USUAL_GAP = 0.02  # In cosine. A class's own words are seldom further than this below the best word for its images.
_TEMPERATURE = 0.005
_CLEARLY_NEW = -1 / 26  # A margin.
_SHOTS = 64


@dataclass(frozen=True)
class Text:
    """`names` are the classes' and then the vocabulary's, and `meaning` says how far each stands for each class."""

    to_joint: Tensor
    usual: Tensor
    names: Tensor
    meaning: Tensor  # (classes, names)
    naming: Tensor  # (classes,): the weight of each class's own name, which is none where it misleads.

    def cosines(self, rows: Tensor) -> Tensor:
        """(images, names)."""
        return (normalize(mapped(rows, self.to_joint), dim=1) - SHARED * self.usual) @ self.names.T.float()

    def for_classes(self, cosines: Tensor) -> Tensor:
        """What text adds to each image's (images, classes) scores."""
        own = cosines[:, : len(self.naming)]
        return self.naming * (own - own.amax(1, keepdim=True))

    def margin(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """Positive where the words for an image's `closest` class suit it about as well as any word does."""
        return _margin(((cosines / _TEMPERATURE).softmax(1) * self.meaning[closest]).sum(1))


def source_sample(task: Task) -> tuple[Tensor, Tensor]:
    """Some images of each class in the joint space, and their labels."""
    assert task.words is not None
    rows = (place_in_class(task.labels) < _SHOTS).nonzero()[:, 0]
    return task.words.joint(task.source.take(rows)), task.labels[rows]


def rightly_named(source: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """For each class, the share of its images whose best class name is their own."""
    return class_means(((source @ names.T).argmax(1) == labels).float()[:, None], labels, len(names))[:, 0]


def class_scores(source: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """(classes, names): how well each name suits each class's source images."""
    means = class_means(source, labels, int(labels.max()) + 1)
    return (normalize(means, dim=1) - SHARED * means.mean(0)) @ names.T


def margins_if_new(scores: Tensor, meaning: Tensor) -> Tensor:
    """For each class of the source: the best margin that its images would get if the source lacked it."""
    own = torch.eye(*scores.shape, dtype=torch.bool, device=scores.device)
    shares = (scores / _TEMPERATURE).masked_fill(own, -torch.inf).softmax(1) @ meaning.T
    return _margin(shares.fill_diagonal_(0).amax(1))


def telling(scores: Tensor, meaning: Tensor) -> float:
    """From 0 to 1: how well the vocabulary would show each of the source's classes to be new.

    Where it has no words for such things, that some word suits an image better than its class's does says nothing.
    """
    clearly = (margins_if_new(scores, meaning) / _CLEARLY_NEW).clamp(0, 1).mean()
    return float((2 * clearly - 0.5).clamp(0, 1) ** 2)  # Aerial scenes stay under a quarter, and objects near three.


def _margin(share: Tensor) -> Tensor:
    """From the share of an image's naming that stands for a class."""
    return _TEMPERATURE * share.clamp_min(1e-30).log() + USUAL_GAP
