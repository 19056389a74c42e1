"""Names for groups of images, from a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.kmeans import kmeans
from ...retrieval.search import Search
from ..core.features import Features
from ..core.words import SHARED, Words

MOST_NAMES = 3
_EACH, _USUAL = 64, 1024  # Images of a group, and of the whole target.
_CANDIDATES = 30
_LEAST_HALF = 8
_NEARLY = 0.02  # A name fits an image, or follows the first name, if its score is this near the best.
_AGREEING = 0.5  # The share of a group's images that its first name must fit.
_ABOVE_VAGUE = 0.01  # By this much, a first name must beat the captions that fit anything.
_SYNONYMS = 0.6  # The cosine of two names, less what all captions share, from which they count as one.
_EVERYDAY = 0.001  # The score that a name gives up for each unit of rarity, so that "house" beats "poorhouse".


@dataclass(frozen=True)
class Named:
    """A group's best name and its runners-up, by their places in the vocabulary.

    It is a `guess` if it does not fit most of the images, or fits them hardly better than a caption that fits anything.
    """

    places: list[int]
    guess: bool


def name_groups(words: Words, target: Features, group: Tensor) -> dict[int, Named]:
    numbers = group[group >= 0].unique().tolist()
    members = [(group == number).nonzero()[:_EACH, 0] for number in numbers]
    return dict(zip(numbers, best_names(words, *_in_joint_space(words, target, members)), strict=True))


def split_by_names(
    words: Words, target: Features, embedding: Tensor, group: Tensor, centres: Tensor, search: Search
) -> Tensor:
    """The centres, with two in place of each whose group has halves with different names. The largest come first."""
    members = [(group == number).nonzero()[: 2 * _EACH, 0] for number in range(len(centres))]
    groups, usual = _in_joint_space(words, target, members)
    sized: list[tuple[float, Tensor]] = []
    for number, (rows, images) in enumerate(zip(members, groups, strict=True)):
        size = float((group == number).sum())
        parts = centres[number, None]
        shares = parts.new_ones(1)
        if len(rows) >= 2 * _LEAST_HALF:
            halves, half = kmeans(embedding[rows], 2, search)
            if len(halves) == 2 and _differ(words, [images[half == 0], images[half == 1]], usual):
                parts = halves
                shares = torch.bincount(half) / len(half)
        sized += zip((size * shares).tolist(), parts, strict=True)
    return torch.stack([centre for _, centre in sorted(sized, key=lambda part: -part[0])]) if sized else centres


def _differ(words: Words, halves: Sequence[Tensor], usual: Tensor) -> bool:
    """Whether each half has a sure name, which suits the other half clearly less than that one's own does."""
    named = best_names(words, halves, usual)
    if any(half.guess for half in named) or min(map(len, halves)) < _LEAST_HALF:
        return False
    apart = words.vocabulary[named[0].places[0]] - words.vocabulary[named[1].places[0]]
    first, second = ((half.mean(0) - SHARED * usual) @ apart for half in halves)
    return bool(first > _NEARLY and -second > _NEARLY)


def _in_joint_space(words: Words, target: Features, members: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each set of rows, and the target's mean."""
    members = [*members, target.spread(_USUAL)]
    rows, place = torch.cat(members).unique(return_inverse=True)
    *groups, usual = words.joint(target.take(rows))[place].split(list(map(len, members)))
    return groups, usual.mean(0)


def best_names(words: Words, groups: Sequence[Tensor], usual: Tensor) -> list[Named]:
    """Each group is some of its images in the joint space, and `usual` the target's mean there."""
    distinct = normalize(words.vocabulary - words.anything.mean(0), dim=1)
    named = []
    for images in groups:
        scores = (images - SHARED * usual) @ words.vocabulary.T
        means = scores.mean(0)
        liked = means if words.rarity is None else means - _EVERYDAY * words.rarity
        first, *others = liked.topk(min(_CANDIDATES, len(liked))).indices.tolist()
        agreeing = (scores[:, first] >= scores.amax(1) - _NEARLY).float().mean()
        vague = (words.anything @ (images.mean(0) - SHARED * usual)).max()
        guess = not (agreeing >= _AGREEING and means[first] > vague + _ABOVE_VAGUE)
        kept = [first]
        for name in others:
            wanted = len(kept) < MOST_NAMES and (guess or means[name] >= means[first] - _NEARLY)
            if wanted and all(distinct[name] @ distinct[other] < _SYNONYMS for other in kept):
                kept.append(name)
        named.append(Named(kept, guess))
    return named
