"""Evidence from text: whether an image is best named by its closest class's words, or by some other word.

A class stands for its own name and for the one word that suits its source images best. More synonyms would include the
names of its look-alikes. scripts/fit_text.py fits the two slopes.
"""

import json
from dataclasses import dataclass
from importlib import resources

import torch
from torch import Tensor

from ..core.features import Task
from ..core.words import SHARED, linear_map
from .text import USUAL_GAP, Text, class_scores, margins_if_new, rightly_named, source_sample, telling

_LEAST_TRUST = 0.3  # Numbers and shuffled names stay under this.
_APT = 0.25  # A name that labels less of its class's source images misleads.
_NAME_WEIGHT = 6  # Of an image's cosine to a class's name, beside its score for that class.
_WORST_MARGIN = -0.03
_SAME_WORD = 1e-5  # A class's name may be in the vocabulary too, where it scores the same but for rounding.


def fitted_slopes() -> list[float]:
    """From a margin to log-odds: where text speaks for a class, and where it speaks against."""
    return json.loads(resources.files(__package__).joinpath("text.json").read_text())["slopes"]


@dataclass(frozen=True)
class Reading(Text):
    trust: Tensor  # In what text says for a class, and in what it says against.
    slopes: Tensor

    @classmethod
    def fit(cls, task: Task, rows: Tensor, placed: Tensor, slopes: list[float]) -> "Reading | None":
        """`placed` are the target's `rows` in the head's space. None unless the names help to label the source."""
        words, (source, labels), classes = task.words, source_sample(task), task.classes
        assert words is not None
        right = rightly_named(source - source.mean(0), labels, words.classes)
        if (trust := (float(right.mean()) * classes - 1) / (classes - 1)) < _LEAST_TRUST:
            return None
        names, apt = torch.cat([words.classes, words.vocabulary]), right >= _APT
        scores = class_scores(source, labels, names)
        meaning = (scores >= scores.amax(1, keepdim=True) - _SAME_WORD).float()
        meaning[:, :classes] = torch.diag(meaning.diagonal().maximum(apt))
        joint = words.joint(task.target.take(rows))
        # Where a new class's images would pass for another class's too, passing says nothing.
        fooled = float(margins_if_new(scores, meaning).clamp(0, USUAL_GAP).mean()) / USUAL_GAP
        trusts = joint.new_tensor([(trust * (1 - fooled)) ** 2, trust * telling(scores, meaning)])
        # In half precision, since every run stores them.
        shared = linear_map(placed, joint), joint.mean(0), names.half(), meaning.half(), _NAME_WEIGHT * trust**2 * apt
        return cls(*shared, trusts, joint.new_tensor(slopes))

    def for_classes(self, cosines: Tensor) -> Tensor:
        """Between classes, all that a name scores on the whole domain is taken off."""
        own = self.names[: len(self.naming)].float()
        return super().for_classes(cosines[:, : len(own)] - (1 - SHARED) * own @ self.usual)

    def evidence(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """(images, 2): for and against the `closest` class. Times the slopes, they are log-odds."""
        margin = self.margin(cosines, closest)
        return self.trust * torch.stack([margin.clamp(0, USUAL_GAP), margin.clamp(_WORST_MARGIN, 0)], 1)
