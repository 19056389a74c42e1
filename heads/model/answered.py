"""Keeping a few of many answered images, and finding them again among new ones."""

import torch
from torch import Tensor

from ..core.linear import place_in_class
from ..core.scores import Scores

# Stored runs score by these two, so a change needs a new format.
_SAME = 0.9999  # From this cosine on, two embeddings are of one image, or of frames of one burst.
_FADE = 0.0001  # That sets in over so much of the cosine, so that no last digit changes a prediction.


def paired(first: Tensor, second: Tensor) -> Tensor:
    """One integer for each pair of integers. Two are equal only if both their parts are."""
    return first * 2**32 + second


def varied(labels: Tensor, closest: Tensor, most: int) -> Tensor:
    """The places of at most so many answers. Those of a rare class, or that correct a rare error, are kept first.

    Answers are of one kind if they agree in the label and in the head's `closest` class. The kinds take turns.
    """
    _, kinds = paired(labels, closest).unique(return_inverse=True)
    sorted_kinds, order = kinds.sort(stable=True)
    turns = torch.empty_like(order).index_copy_(0, order, place_in_class(sorted_kinds))
    kept = turns.argsort(stable=True)[:most]
    return kept.sort().values


def find_again(scores: Scores, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's place among the `embeddings`, and (images, 1): 1 if it is that one, and 0 if it is only nearest."""
    cosine, place = (scores.embedding @ embeddings.T).max(1)
    sameness = (1 + (cosine[:, None] - _SAME) / _FADE).clamp(0, 1)
    return place, sameness
