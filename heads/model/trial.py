"""The learner's check on itself: its candidates are fitted without a part of the answers, and judged on that part."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.features import gathered
from ..core.linear import distinct_values
from ..core.scores import Scores
from .answered import varied
from .candidates import HEAD, SOURCE_WORTH, Candidates
from .prior import Prior
from .weighing import weigh

_FOLDS = 5  # Each costs one more fit of the candidates, while a person waits.
_MANY_ANSWERS = 200  # So many teach enough in two halves, which is quicker.
_MOST_JUDGED = 4096  # Answers, which bounds the time that the weighing takes.
_MOST_BALANCE = 4  # The answers of unknown count at most so many times more, or less, to balance the others.
_EXCEPTION = 0.002  # An answer of unknown that had this chance counts half.


@dataclass(frozen=True)
class Trial:
    """What candidates that had not seen them said of some answered images, which are the `rows` of the target."""

    rows: Tensor
    labels: Tensor  # (answers,) outcomes.
    on_classes: Tensor  # (answers, classes, 5)
    on_unknown: Tensor  # (answers, 4)
    barred: Tensor  # (answers, classes): true where those candidates had never met the class.

    @classmethod
    def run(cls, prior: Prior, scores: Scores, rows: Tensor, labels: Tensor, outcomes: int, others: Scores) -> "Trial":
        folds = _folds(labels)
        answered = scores[rows]
        judged = varied(labels, labels, _MOST_JUDGED)
        parts = []
        for fold in folds[judged].unique():
            seen = folds != fold
            candidates = Candidates.fit(prior, answered[seen], labels[seen], outcomes, others).for_other_images()
            places = (folds[judged] == fold).nonzero()[:, 0]
            on_classes, on_unknown = candidates.opinions(answered[judged[places]])
            barred = candidates.barred[:-1].expand(len(places), -1)
            parts.append((places, {"on_classes": on_classes[:, :-1], "on_unknown": on_unknown, "barred": barred}))
        return cls(rows[judged], labels[judged], **gathered(parts, len(judged)))

    @property
    def classes(self) -> int:
        """The number of classes, which is also the outcome of an answer of unknown."""
        return self.barred.shape[1]

    @property
    def foreseeable(self) -> Tensor:
        """Whether the candidates knew each answer's class. For any other, unknown was the right thing to say."""
        is_no_known_class = pad(self.barred, (0, 1), value=True)
        return ~is_no_known_class.gather(1, self.labels[:, None])[:, 0]

    def for_classes(self, usual: Tensor) -> Tensor:
        """The weights of the opinions on an image's class."""
        known = self.foreseeable
        worth = self._worth(self.labels)
        return weigh(self.on_classes[known], self.barred[known], self.labels[known], worth[known], usual)

    def for_unknown(self, usual: Tensor) -> Tensor:
        """The weights of the opinions on whether an image is unknown."""
        # However many easy images are confirmed, the few that show the head's rejections wrong must count as they did.
        # So the rejected images of a class are a kind of their own.
        is_rejected = self.on_unknown[:, HEAD] > 0.5
        worth = self._worth(2 * self.labels + is_rejected)

        says_unknown = self.labels == self.classes
        if says_unknown.any():
            worth = _balance_unknown(worth, says_unknown)
            # One that all its neighbours speak against is an exception, and must not make unknown of them too.
            chance = (self.on_unknown @ usual).sigmoid()
            worth = torch.where(says_unknown, worth * chance / (chance + _EXCEPTION), worth)

        # There are two choices, of which neither is ever barred: known, whose logit is 0, and unknown.
        opinions = torch.stack([torch.zeros_like(self.on_unknown), self.on_unknown], 1)
        barred = torch.zeros_like(opinions[:, :, 0], dtype=torch.bool)
        right = (~self.foreseeable).long()
        return weigh(opinions, barred, right, worth, usual)

    def _worth(self, kinds: Tensor) -> Tensor:
        """How much each answer counts, up to 1. The answers of one kind count no more than a typical class's do.

        Questions are hard and grids are easy, so answers are no fair sample.
        """
        class_sizes = torch.bincount(self.labels, minlength=self.classes)[: self.classes] + SOURCE_WORTH
        typical_size = self.classes / (1 / class_sizes).sum()  # Their harmonic mean.
        kind_sizes = torch.bincount(kinds)[kinds] + SOURCE_WORTH
        return (typical_size / kind_sizes).clamp_max(1)


def _balance_unknown(worth: Tensor, says_unknown: Tensor) -> Tensor:
    """A user who answers unknown wants such images found, so those answers count as much as all others, within bounds.

    All answers then count less against the usual weights, or a few could end the head's rejections by chance.
    """
    if not says_unknown.all():
        of_the_others = worth[~says_unknown]
        worth = torch.where(says_unknown, worth.maximum(of_the_others.mean()), worth)
        balance = (of_the_others.sum() / worth[says_unknown].sum()).clamp(1 / _MOST_BALANCE, _MOST_BALANCE)
        worth = torch.where(says_unknown, balance * worth, worth)
    return worth / _MOST_BALANCE


def _folds(labels: Tensor) -> Tensor:
    """Each answer's fold. A class is dealt out over all of them, in a way that does not depend on its number."""
    _, class_by_first_answer = distinct_values(labels)
    places = class_by_first_answer.argsort(stable=True).argsort()
    folds = _FOLDS if len(labels) < _MANY_ANSWERS else 2
    return places % folds
