"""Judging some answered images by a corrector that lacks their answers."""

from dataclasses import replace

import torch

from ..core.features import UNCHECKED, Checked
from ..core.scores import Scores
from .candidates import Prior
from .correction import Corrector

_FOLDS = 10


def held_out(scores: Scores, prior: Prior, checked: Checked) -> Scores:
    """The audited images' scores, each from a corrector that lacks its answer. The learnt ones go by tenths."""
    audited = checked.rows[checked.audited]
    lesson = checked.lesson
    is_learnt = lesson.labels[audited] != UNCHECKED
    learnt = is_learnt.nonzero()[:, 0]
    others = (~is_learnt).nonzero()[:, 0]
    parts = []
    for fold in filter(len, [others, *(learnt[start::_FOLDS] for start in range(_FOLDS))]):
        rest = lesson.without(audited[fold])
        part = scores[audited[fold]]
        if len(rest.rows):
            part = Corrector.fit(scores, prior, rest)[0].correct(part)
        else:
            part = replace(part, unknown_score=(part.unknown_score > prior.threshold).float())
        parts.append((fold, part))
    return Scores.gather(parts, len(audited))


def still_standing(checked: Checked, scores: Scores, prior: Prior) -> Checked | None:
    """Unknown meant none of the classes of its day. Such a label yields if a later class is now the image's closest."""
    if checked.outdated is None or checked.open_to is None:
        return checked
    firm = checked.lesson.without(checked.outdated)
    answered = scores[checked.outdated]
    closest = answered.closest
    if len(firm.rows):  # The head judges the source's classes, and only the other answers can tell of a new one.
        corrected = Corrector.fit(scores, prior, firm)[0].correct(answered).closest
        closest = torch.where(corrected >= len(prior.means), corrected, closest)
    standing = checked.without(checked.outdated[checked.open_to.gather(1, closest[:, None])[:, 0]])
    return standing if len(standing.rows) else None
