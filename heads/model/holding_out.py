"""Judging some answered images by a corrector that lacks their answers."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.features import UNCHECKED, Checked
from ..core.scores import Scores
from .correction import Corrector
from .prior import Prior

_FOLDS = 10  # Each costs a fit of the corrector. docs/accuracy.md has the simulation that checks scoring by tenths.


def held_out(scores: Scores, prior: Prior, checked: Checked) -> Scores:
    """The audited images' scores, each from a corrector that lacks its answer.

    The images whose answers are learnt are left out a tenth at a time. The others need only one fit.
    """
    audited = checked.rows[checked.audited]
    to_learn = checked.to_learn
    is_learnt = to_learn.labels[audited] != UNCHECKED
    learnt = is_learnt.nonzero()[:, 0]
    not_learnt = (~is_learnt).nonzero()[:, 0]
    folds = [not_learnt, *(learnt[start::_FOLDS] for start in range(_FOLDS))]
    parts = [(fold, _without_their_answers(audited[fold], scores, prior, to_learn)) for fold in folds if len(fold)]
    return Scores.gather(parts, len(audited))


def still_in_force(checked: Checked, scores: Scores, prior: Prior) -> Checked | None:
    """The answers that still hold, or None if none does.

    An answer of unknown meant none of the classes of its day. It is dropped if the image is closest to a later class.
    """
    if checked.outdated is None or checked.open_to is None:
        return checked
    outdated = scores[checked.outdated]
    closest = outdated.closest
    other_answers = checked.to_learn.without(checked.outdated)
    if len(other_answers.rows):
        # The head judges the source's classes, and only the other answers can tell of a new one.
        corrector, _ = Corrector.fit(scores, prior, other_answers)
        corrected = corrector.correct(outdated).closest
        is_new_class = corrected >= len(prior.means)
        closest = torch.where(is_new_class, corrected, closest)

    is_later_class = checked.open_to.gather(1, closest[:, None])[:, 0]
    remaining = checked.without(checked.outdated[is_later_class])
    return remaining if len(remaining.rows) else None


def _without_their_answers(rows: Tensor, scores: Scores, prior: Prior, to_learn: Checked) -> Scores:
    """The scores of these rows from a corrector that learns all the other answers."""
    other_answers = to_learn.without(rows)
    of_the_rows = scores[rows]
    if not len(other_answers.rows):
        # The head decides alone. Its decision, as 0 or 1, is on the right side of a corrector's threshold.
        is_rejected = of_the_rows.unknown_score > prior.threshold
        return replace(of_the_rows, unknown_score=is_rejected.float())
    corrector, _ = Corrector.fit(scores, prior, other_answers)
    return corrector.correct(of_the_rows)
