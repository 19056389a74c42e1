"""How the second version weighs text."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.features import Mapping, Task
from ...core.words import SAMPLE, linear_map
from ..text import Text, class_scores, rightly_named, source_sample, telling

_SYNONYM = 0.003  # A word stands for a class e times less for each such step below the best for its source images.
_SLOPE = 260  # From a margin to log-odds.
_NAME_WEIGHT = 6  # Of an image's cosine to a class's name, beside its score for that class.
_BLIND, _TELLING = (-3.0, 0.0), (-8.0, 8.0)  # The bounds on those log-odds, with the worst vocabulary and the best.


@dataclass(frozen=True)
class Reading(Text):
    weight: Tensor  # How far text is trusted, and the least and the most that it may say for a class.

    @classmethod
    def fit(cls, task: Task, project: Mapping) -> "Reading | None":
        """None unless the classes' names label most of the source rightly, which numbers and wrong names do not."""
        words, (source, labels) = task.words, source_sample(task)
        assert words is not None
        right = rightly_named(source, labels, words.classes)
        if (trust := 2 * float(right.mean()) - 1) <= 0:
            return None
        names = torch.cat([words.classes, words.vocabulary])
        scores = class_scores(source, labels, names)
        meaning = ((scores - scores.amax(1, keepdim=True)) / _SYNONYM).exp()
        meaning[:, : task.classes] = torch.diag(torch.where(apt := right >= 0.25, 1, meaning.diagonal()))
        target = task.target.take(task.target.spread(SAMPLE))
        joint = words.joint(target)
        bounds = torch.tensor(_BLIND).lerp(torch.tensor(_TELLING), telling(scores, meaning))
        weight, to_joint = joint.new_tensor([trust, *bounds.tolist()]), linear_map(project(target), joint)
        return cls(to_joint, joint.mean(0), names.half(), meaning.half(), _NAME_WEIGHT * trust * apt, weight)

    def for_known(self, cosines: Tensor, closest: Tensor) -> Tensor:
        """What text adds to the log-odds that each image is of its `closest` class."""
        trust, least, most = self.weight
        return trust * (_SLOPE * self.margin(cosines, closest)).clamp(least, most)
