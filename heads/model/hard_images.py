"""Telling a group of unknowns from the hard images of a known class."""

import torch
from torch.nn.functional import normalize

from ..core.metrics import UNKNOWN
from .model import Predictions

_AROUND = 0.25  # How much lower than its members' mean an image's cosine to a group may be, to count as around it.
_BARELY = 0.4  # Of the unknown scores' spread. A new class lies further beyond the threshold than this.
_CLEAR = 0.8  # A group with this confidence in its class may lie twice as far.


def hard_images_of(predictions: Predictions, threshold: float) -> dict[int, int]:
    """The class of each group that is mostly closest to it, and with its neighbours only just unknown."""
    predictions = predictions.in_view()[1]
    scores = predictions.scores
    rejected = predictions.prediction == UNKNOWN
    class_of = dict[int, int]()
    spread = scores.unknown_score.std(correction=0)
    for group in predictions.group[predictions.group >= 0].unique().tolist():
        members = predictions.group == group
        centre = normalize(scores.embedding[members].mean(0), dim=0)
        cosines = scores.embedding @ centre
        around = members | (cosines >= cosines[members].mean() - _AROUND)
        likeliest = int(torch.bincount(scores.closest[members | (around & ~rejected)]).argmax())
        agreed = (scores.closest[members] == likeliest).float().mean() > 0.5
        said_unknown = predictions.checked is not None and (predictions.checked & members).any()
        beyond = _BARELY * (2 if scores.confidence[members].mean() > _CLEAR else 1) * spread
        if agreed and not said_unknown and scores.unknown_score[around].mean() < threshold + beyond:
            class_of[group] = likeliest
    return class_of
