"""Evidence from text: whether an image is best named by its closest class's names, or by some other word."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..features import Mapping, Task
from ..linear import class_means, place_in_class
from ..words import SAMPLE, SHARED, linear_map, mapped
from .surroundings import Placed

_TEMPERATURE = 0.005
_SYNONYM = 0.003  # A word stands for a class e times less for each such step below the best for its source images.
_USUAL_GAP, _SLOPE = 0.02, 260  # From the gap between the class's words and the best, to log-odds.
_NAME_WEIGHT = 6  # Of an image's cosine to a class's name, beside its score for that class.
_CLEARLY_NEW = -10  # Log-odds.
_BLIND, _TELLING = (-3.0, 0.0), (-8.0, 8.0)  # The bounds on those log-odds, with the worst vocabulary and the best.
_SHOTS = 64


@dataclass(frozen=True)
class Reading:
    """`names` are the classes' and then the vocabulary's, and `meaning` says how far each stands for each class."""

    to_joint: Tensor
    usual: Tensor
    names: Tensor
    meaning: Tensor  # (classes, names)
    naming: Tensor  # (classes,): the weight of each class's own name, which is none where it misleads.
    weight: Tensor  # How far text is trusted, and the least and the most that it may say for a class.

    @classmethod
    def fit(cls, task: Task, project: Mapping) -> "Reading | None":
        """None unless the classes' names label most of the source rightly, which numbers and wrong names do not."""
        words, rows = task.words, (place_in_class(task.labels) < _SHOTS).nonzero()[:, 0]
        assert words is not None
        source, labels = words.joint(task.source.take(rows)), task.labels[rows]
        right = ((source @ words.classes.T).argmax(1) == labels).float()
        right = class_means(right[:, None], labels, task.classes)[:, 0]
        if (trust := 2 * float(right.mean()) - 1) <= 0:
            return None
        means, names = class_means(source, labels, task.classes), torch.cat([words.classes, words.vocabulary])
        scores = (normalize(means, dim=1) - SHARED * means.mean(0)) @ names.T
        meaning = ((scores - scores.amax(1, keepdim=True)) / _SYNONYM).exp()
        meaning[:, : task.classes] = torch.diag(torch.where(apt := right >= 0.25, 1, meaning.diagonal()))
        target = task.target.take(task.target.spread(SAMPLE))
        joint = words.joint(target)
        bounds = torch.tensor(_BLIND).lerp(torch.tensor(_TELLING), _telling(scores, meaning))
        to_joint = linear_map(project(target), joint)
        # In half precision, since every run stores them.
        return cls(
            to_joint,
            joint.mean(0),
            names.half(),
            meaning.half(),
            _NAME_WEIGHT * trust * apt,
            joint.new_tensor([trust, *bounds.tolist()]),
        )

    def cosines(self, images: Placed) -> Tensor:
        """(images, names)."""
        joint = normalize(mapped((images.near + images.wide) / 2, self.to_joint), dim=1)
        return (joint - SHARED * self.usual) @ self.names.T.float()

    def for_classes(self, cosines: Tensor) -> Tensor:
        """What text adds to each image's (images, classes) scores."""
        own = cosines[:, : len(self.naming)]
        return self.naming * (own - own.amax(1, keepdim=True))

    def for_known(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """What text adds to the log-odds that each image is of its `closest` class."""
        trust, least, most = self.weight
        return trust * _odds(((cosines / _TEMPERATURE).softmax(1) * self.meaning[closest]).sum(1)).clamp(least, most)


def _odds(share: Tensor) -> Tensor:
    """From the share of an image's naming that stands for a class."""
    return _SLOPE * (_TEMPERATURE * share.clamp_min(1e-30).log() + _USUAL_GAP)


def _telling(scores: Tensor, meaning: Tensor) -> float:
    """From 0 to 1: how well the vocabulary would show each of the source's classes to be new, if the source lacked it.

    Where it has no words for such things, that an image has no better word than its class's says nothing.
    """
    own = torch.eye(*scores.shape, dtype=torch.bool, device=scores.device)
    shares = (scores / _TEMPERATURE).masked_fill(own, -torch.inf).softmax(1) @ meaning.T
    clearly = (_odds(shares.fill_diagonal_(0).amax(1)) / _CLEARLY_NEW).clamp(0, 1).mean()
    return float((2 * clearly - 0.5).clamp(0, 1) ** 2)  # Aerial scenes stay under a quarter, and objects near three.
