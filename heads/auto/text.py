"""Evidence from text: whether an image is best named by its closest class's words, or by some other word.

A class stands for its own name and for the one word that suits its source images best. More synonyms would include the
names of its look-alikes. scripts/fit_text.py fits the two slopes.
"""

import json
from dataclasses import dataclass
from importlib import resources

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.linear import class_means, place_in_class
from ..core.words import SHARED, linear_map, mapped

USUAL_GAP = 0.02  # In cosine. A class's own words are seldom further than this below the best word for its images.
_TEMPERATURE = 0.005
_CLEARLY_NEW = -1 / 26  # A margin.
_SHOTS = 64  # Source images of each class on which the names are tested.
_LEAST_TRUST = 0.3  # Numbers and shuffled names stay under this.
_APT = 0.25  # A name that labels less of its class's source images misleads.
_NAME_WEIGHT = 6  # Of an image's cosine to a class's name, beside its score for that class.
_WORST_MARGIN = -0.03
_SAME_WORD = 1e-5  # A class's name may be in the vocabulary too, where it scores the same but for rounding.


def fitted_slopes() -> list[float]:
    """From a margin to log-odds: where text speaks for a class, and where it speaks against."""
    return json.loads(resources.files(__package__).joinpath("text.json").read_text())["slopes"]


@dataclass(frozen=True)
class TextEvidence:
    """`names` are the classes' and then the vocabulary's, and `meaning` says how far each stands for each class."""

    to_joint: Tensor
    usual: Tensor
    names: Tensor
    meaning: Tensor  # (classes, names)
    naming: Tensor  # (classes,): the weight of each class's own name, which is none where it misleads.
    trust: Tensor  # In what text says for a class, and in what it says against.
    slopes: Tensor

    @classmethod
    def fit(cls, task: Task, rows: Tensor, embedded: Tensor, slopes: list[float]) -> "TextEvidence | None":
        """`embedded` are the target's `rows` in the head's space. None unless the names help to label the source."""
        words = task.words
        classes = task.classes
        assert words is not None
        shots = (place_in_class(task.labels) < _SHOTS).nonzero()[:, 0]
        source = words.joint(task.source.take(shots))
        labels = task.labels[shots]
        right = rightly_named(source - source.mean(0), labels, words.classes)
        trust = (float(right.mean()) * classes - 1) / (classes - 1)
        if trust < _LEAST_TRUST:
            return None
        names = torch.cat([words.classes, words.vocabulary])
        apt = right >= _APT
        scores = class_scores(source, labels, names)
        meaning = (scores >= scores.amax(1, keepdim=True) - _SAME_WORD).float()
        meaning[:, :classes] = torch.diag(meaning.diagonal().maximum(apt))
        joint = words.joint(task.target.take(rows))
        # Where a new class's images would pass for another class's too, passing says nothing.
        fooled = float(margins_if_new(scores, meaning).clamp(0, USUAL_GAP).mean()) / USUAL_GAP
        return cls(
            to_joint=linear_map(embedded, joint),
            usual=joint.mean(0),
            names=names.half(),  # Every run stores them.
            meaning=meaning.half(),
            naming=_NAME_WEIGHT * trust**2 * apt,
            trust=joint.new_tensor([(trust * (1 - fooled)) ** 2, trust * telling(scores, meaning)]),
            slopes=joint.new_tensor(slopes),
        )

    def cosines(self, rows: Tensor) -> Tensor:
        """(images, names)."""
        return (normalize(mapped(rows, self.to_joint), dim=1) - SHARED * self.usual) @ self.names.T.float()

    def for_classes(self, cosines: Tensor) -> Tensor:
        """What text adds to each image's (images, classes) scores, beyond what a name scores on the whole domain."""
        class_names = self.names[: len(self.naming)].float()
        fits = cosines[:, : len(class_names)] - (1 - SHARED) * class_names @ self.usual
        return self.naming * (fits - fits.amax(1, keepdim=True))

    def margin(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """Positive where the words for an image's `closest` class suit it about as well as any word does."""
        return _margin(((cosines / _TEMPERATURE).softmax(1) * self.meaning[closest]).sum(1))

    def evidence(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """(images, 2): for and against the `closest` class. Times the slopes, they are log-odds."""
        margin = self.margin(cosines, closest)
        return self.trust * torch.stack([margin.clamp(0, USUAL_GAP), margin.clamp(_WORST_MARGIN, 0)], 1)


def rightly_named(source: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """For each class, the share of its images whose best class name is their own."""
    return class_means(((source @ names.T).argmax(1) == labels).float()[:, None], labels, len(names))[:, 0]


def class_scores(source: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """(classes, names): how well each name suits each class's source images."""
    means = class_means(source, labels, int(labels.max()) + 1)
    return (normalize(means, dim=1) - SHARED * means.mean(0)) @ names.T


def margins_if_new(scores: Tensor, meaning: Tensor) -> Tensor:
    """For each class of the source: the best margin that its images would get if the source lacked it."""
    diagonal = torch.eye(*scores.shape, dtype=torch.bool, device=scores.device)
    shares = (scores / _TEMPERATURE).masked_fill(diagonal, -torch.inf).softmax(1) @ meaning.T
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
