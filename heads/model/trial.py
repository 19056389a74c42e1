"""The learner's check on itself: its candidates are fitted without a part of the answers, and judged on that part."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.features import gathered
from ..core.linear import distinct_values
from ..core.scores import Scores
from .candidates import SOURCE_WORTH, Candidates, Prior, varied
from .weighing import weigh

_FOLDS = 5
_MANY_ANSWERS = 200  # So many teach enough in two halves, which is quicker.
_MOST_JUDGED = 4096
_FIRMNESS = 4
_EXCEPTION = 0.002  # An answer of unknown that had this chance counts half.


@dataclass(frozen=True)
class Trial:
    """What candidates that had not seen them said of some answered images, which are the `rows` of the target."""

    rows: Tensor
    labels: Tensor
    on_classes: Tensor  # (answers, classes, 5)
    on_unknown: Tensor  # (answers, 4)
    barred: Tensor  # (answers, classes)

    @classmethod
    def run(cls, prior: Prior, scores: Scores, rows: Tensor, labels: Tensor, outcomes: int, others: Scores) -> "Trial":
        folds = _folds(labels)
        answered = scores[rows]
        judged = varied(labels, labels, _MOST_JUDGED)
        parts = []
        for fold in folds[judged].unique():
            seen = folds != fold
            places = (folds[judged] == fold).nonzero()[:, 0]
            candidates = Candidates.fit(prior, answered[seen], labels[seen], outcomes, others).for_other_images()
            on_classes, on_unknown = candidates.opinions(answered[judged[places]])
            barred = candidates.barred[:-1].expand(len(places), -1)
            parts.append((places, {"on_classes": on_classes[:, :-1], "on_unknown": on_unknown, "barred": barred}))
        return cls(rows[judged], labels[judged], **gathered(parts, len(judged)))

    @property
    def foreseeable(self) -> Tensor:
        """Whether the candidates knew the answer's class. For any other, unknown was the right thing to say."""
        return ~pad(self.barred, (0, 1), value=True).gather(1, self.labels[:, None])[:, 0]

    def for_classes(self, usual: Tensor) -> Tensor:
        """The weights of the opinions on an image's class."""
        known = self.foreseeable
        worth = self._worth(self.labels)
        return weigh(self.on_classes[known], self.barred[known], self.labels[known], worth[known], usual)

    def for_unknown(self, usual: Tensor) -> Tensor:
        """The weights of the opinions on whether an image is unknown."""
        # However many easy images are confirmed, the few that show the head's rejections wrong must count as they did.
        rejected = self.on_unknown[:, 0] > 0.5
        worth = self._worth(2 * self.labels + rejected)
        unknown = self.labels == self.barred.shape[1]
        if unknown.any():
            worth = _where_unknown_is_meant(worth, unknown)
            # One that all its neighbours speak against is an exception, and must not make unknown of them too.
            chance = (self.on_unknown @ usual).sigmoid()
            worth = torch.where(unknown, worth * chance / (chance + _EXCEPTION), worth)
        either = torch.stack([torch.zeros_like(self.on_unknown), self.on_unknown], 1)
        never = torch.zeros_like(either[:, :, 0], dtype=torch.bool)
        return weigh(either, never, (~self.foreseeable).long(), worth, usual)

    def _worth(self, kinds: Tensor) -> Tensor:
        """Questions are hard and grids are easy, so answers are no fair sample.

        Those of one kind therefore count no more together than a typical class's do.
        """
        classes = self.barred.shape[1]
        sizes = torch.bincount(self.labels, minlength=classes)[:classes] + SOURCE_WORTH
        typical = classes / (1 / sizes).sum()
        return (typical / (torch.bincount(kinds)[kinds] + SOURCE_WORTH)).clamp_max(1)


def _where_unknown_is_meant(worth: Tensor, unknown: Tensor) -> Tensor:
    """A user who answers unknown wants such images found, so they count as much as all others, within bounds.

    The head's rejections are then also held more firmly, or a few answers could end them by chance.
    """
    if not unknown.all():
        worth = torch.where(unknown, worth.maximum(worth[~unknown].mean()), worth)
        balance = (worth[~unknown].sum() / worth[unknown].sum()).clamp(1 / _FIRMNESS, _FIRMNESS)
        worth = torch.where(unknown, balance * worth, worth)
    return worth / _FIRMNESS


def _folds(labels: Tensor) -> Tensor:
    """Each answer's fold. A class is dealt out over all of them, in a way that does not depend on its number."""
    order = distinct_values(labels)[1].argsort(stable=True)
    return order.argsort() % (_FOLDS if len(labels) < _MANY_ANSWERS else 2)
