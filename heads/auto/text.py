"""Evidence from text: whether an image is best named by its closest class's words, or by some other word.

A class stands for its own name and for the one word that suits its source images best. More synonyms would include the
names of its look-alikes. scripts/fit_text.py fits the two slopes.

An image's margin for a class is the cosine of that class's words, less that of the best word, plus `_USUAL_GAP`.
"""

import json
from dataclasses import dataclass
from importlib import resources

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.linear import class_means, place_in_class
from ..core.words import DOMAIN_SHARE, linear_map, mapped

# These are all differences between cosines.
_USUAL_GAP = 0.02  # A class's own words are seldom further than this below the best word for its images.
_TEMPERATURE = 0.005  # Of the softmax over words. Words that score within this of each other share an image.
_WORST_MARGIN = -0.03  # A lower margin speaks no more strongly against a class.
_CLEARLY_NEW = -1 / 26  # With this margin, the vocabulary has clearly told a class from all the others.
_SAME_WORD = 1e-5  # A class's name may be in the vocabulary too, where it scores the same but for rounding.

_TESTED_PER_CLASS = 64  # Source images on which the names are tested.
_LEAST_TRUST = 0.3  # The names' accuracy on the source, above chance. Numbers and shuffled names stay under this.
_LEAST_RECALL = 0.25  # A name that labels less of its class's source images misleads.
_NAME_WEIGHT = 6  # Of an image's cosine to a class's name, beside its score for that class.


def fitted_slopes() -> list[float]:
    """From a margin to log-odds: where text speaks for a class, and where it speaks against."""
    return json.loads(resources.files(__package__).joinpath("text.json").read_text())["slopes"]


@dataclass(frozen=True)
class TextEvidence:
    """The embeddings of some names, and how far they are trusted on this task."""

    to_joint: Tensor  # The linear map from the head's space to the one that images share with text.
    usual: Tensor  # The target's mean in that space.
    names: Tensor  # (names, joint dimension): the classes' and then the vocabulary's.
    meaning: Tensor  # (classes, names): 1 where a name stands for a class.
    naming: Tensor  # (classes,): the weight of each class's own name, which is 0 where it misleads.
    trust: Tensor  # (2,): in what text says for a class, and in what it says against.
    slopes: Tensor  # (2,): the `fitted_slopes`.

    @classmethod
    def fit(cls, task: Task, rows: Tensor, embedded: Tensor, slopes: list[float]) -> "TextEvidence | None":
        """`embedded` are the target's `rows` in the head's space. None unless the names help to label the source."""
        words = task.words
        classes = task.classes
        assert words is not None
        tested = (place_in_class(task.labels) < _TESTED_PER_CLASS).nonzero()[:, 0]
        source = words.joint(task.source.take(tested))
        labels = task.labels[tested]
        recall = _recall_by_name(source - source.mean(0), labels, words.classes)
        trust = (float(recall.mean()) * classes - 1) / (classes - 1)  # 0 for chance, and 1 for no error.
        if trust < _LEAST_TRUST:
            return None

        names = torch.cat([words.classes, words.vocabulary])
        is_apt = recall >= _LEAST_RECALL
        scores = _name_scores(source, labels, names)
        meaning = _meaning(scores, is_apt)

        margins = _margins_if_new(scores, meaning)
        # Where a new class's images would pass for another class's too, passing says nothing.
        fooled = float(margins.clamp(0, _USUAL_GAP).mean()) / _USUAL_GAP
        trust_for = (trust * (1 - fooled)) ** 2
        trust_against = trust * _vocabulary_quality(margins)

        joint = words.joint(task.target.take(rows))
        return cls(
            to_joint=linear_map(embedded, joint),
            usual=joint.mean(0),
            names=names.half(),  # Every run stores them.
            meaning=meaning.half(),
            naming=_NAME_WEIGHT * trust**2 * is_apt,
            trust=joint.new_tensor([trust_for, trust_against]),
            slopes=joint.new_tensor(slopes),
        )

    def cosines(self, rows: Tensor) -> Tensor:
        """The (images, names) cosines of rows of the head's space, less the part that is put down to the domain."""
        joint = normalize(mapped(rows, self.to_joint), dim=1)
        return (joint - DOMAIN_SHARE * self.usual) @ self.names.T.float()

    def for_classes(self, cosines: Tensor) -> Tensor:
        """What text adds to each image's (images, classes) scores, beyond what a name scores on the whole domain."""
        classes = len(self.naming)
        class_names = self.names[:classes].float()
        scores = cosines[:, :classes] - (1 - DOMAIN_SHARE) * class_names @ self.usual
        return self.naming * (scores - scores.amax(1, keepdim=True))

    def margin(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """Positive where the words for an image's `closest` class suit it about as well as any word does."""
        name_shares = (cosines / _TEMPERATURE).softmax(1)
        return _margin_of((name_shares * self.meaning[closest]).sum(1))

    def evidence(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """(images, 2): what text says for each image's `closest` class, and what it says against."""
        margin = self.margin(cosines, closest)
        in_favour = margin.clamp(0, _USUAL_GAP)
        against = margin.clamp(_WORST_MARGIN, 0)
        return self.trust * torch.stack([in_favour, against], 1)

    def log_odds(self, evidence: Tensor) -> Tensor:
        """What this `evidence` adds to each image's log-odds of being known."""
        return (evidence * self.slopes).sum(1)


def _recall_by_name(source: Tensor, labels: Tensor, class_names: Tensor) -> Tensor:
    """For each class, the share of its images whose best class name is their own."""
    is_right = (source @ class_names.T).argmax(1) == labels
    return class_means(is_right.float()[:, None], labels, len(class_names))[:, 0]


def _name_scores(source: Tensor, labels: Tensor, names: Tensor) -> Tensor:
    """(classes, names): how well each name suits each class's source images."""
    means = class_means(source, labels, int(labels.max()) + 1)
    return (normalize(means, dim=1) - DOMAIN_SHARE * means.mean(0)) @ names.T


def _meaning(scores: Tensor, is_apt: Tensor) -> Tensor:
    """(classes, names): 1 for each class's best name, and for its own if that is apt. Never for another class's."""
    classes = len(scores)
    meaning = (scores >= scores.amax(1, keepdim=True) - _SAME_WORD).float()
    meaning[:, :classes] = torch.diag(meaning.diagonal().maximum(is_apt))
    return meaning


def _margins_if_new(scores: Tensor, meaning: Tensor) -> Tensor:
    """For each class of the source: the best margin that its images would get if the source lacked it."""
    is_own_name = torch.eye(*scores.shape, dtype=torch.bool, device=scores.device)
    name_shares = (scores / _TEMPERATURE).masked_fill(is_own_name, -torch.inf).softmax(1)
    class_shares = name_shares @ meaning.T
    return _margin_of(class_shares.fill_diagonal_(0).amax(1))


def _vocabulary_quality(margins_if_new: Tensor) -> float:
    """From 0 to 1: how well the vocabulary would show each of the source's classes to be new.

    Where it has no words for such things, that some word suits an image better than its class's does says nothing.
    """
    clearly_new = (margins_if_new / _CLEARLY_NEW).clamp(0, 1).mean()
    # That is under a quarter for aerial scenes, and near three quarters for objects. These become 0 and 1.
    return float((2 * clearly_new - 0.5).clamp(0, 1) ** 2)


def _margin_of(share: Tensor) -> Tensor:
    """The margin of a class whose words have this share of the softmax over all names."""
    return _TEMPERATURE * share.clamp_min(1e-30).log() + _USUAL_GAP
