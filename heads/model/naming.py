"""Names for groups of images, from a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.kmeans import kmeans
from ...retrieval.search import Search
from ..core.features import Features
from ..core.words import DOMAIN_SHARE, Words

_MOST_NAMES = 3  # A group's best name and its runners-up.
_CANDIDATES = 30  # The best names, among which runners-up that are no synonyms are sought.

# Only these images' features are read, so that naming takes the same time on any target.
_IMAGES_PER_GROUP = 64
_IMAGES_OF_THE_TARGET = 1024  # For its mean.

_LEAST_HALF = 8  # Images. A smaller half of a group could get another name by chance.
_AGREEING = 0.5  # The share of a group's images that its first name must fit.
_SYNONYMS = 0.6  # The cosine of two names, less what all captions share, from which they count as one.

# These are differences between a name's cosines with images.
_NEARLY = 0.02  # A name fits an image, or follows the first name, if its score is this near the best.
_ABOVE_VAGUE = 0.01  # By this much, a first name must beat the captions that fit anything.
_EVERYDAY = 0.001  # The score that a name gives up for each unit of rarity, so that "house" beats "poorhouse".


@dataclass(frozen=True)
class Named:
    """A group's best name and its runners-up, by their places in the vocabulary.

    It is a `guess` if it does not fit most of the images, or fits them hardly better than a caption that fits anything.
    """

    places: list[int]
    guess: bool


def name_groups(words: Words, target: Features, group: Tensor) -> dict[int, Named]:
    """The names of each group that has images, by its number."""
    numbers = group[group >= 0].unique().tolist()
    members = [(group == number).nonzero()[:_IMAGES_PER_GROUP, 0] for number in numbers]
    groups, usual = _in_joint_space(words, target, members)
    return dict(zip(numbers, best_names(words, groups, usual), strict=True))


def best_names(words: Words, groups: Sequence[Tensor], usual: Tensor) -> list[Named]:
    """Name each group from some of its images in the joint space. `usual` is the target's mean there."""
    meanings = normalize(words.vocabulary - words.anything.mean(0), dim=1)
    return [_name(words, images, usual, meanings) for images in groups]


def split_by_names(
    words: Words, target: Features, embedding: Tensor, group: Tensor, centres: Tensor, search: Search
) -> Tensor:
    """The centres, with two in place of each whose group has halves with different names. The largest come first."""
    members = [(group == number).nonzero()[: 2 * _IMAGES_PER_GROUP, 0] for number in range(len(centres))]
    groups, usual = _in_joint_space(words, target, members)
    new_centres: list[Tensor] = []
    sizes: list[float] = []
    for number, (rows, images) in enumerate(zip(members, groups, strict=True)):
        parts = centres[number, None]
        shares = parts.new_ones(1)
        if len(rows) >= 2 * _LEAST_HALF:
            halves, half = kmeans(embedding[rows], 2, search)
            if len(halves) == 2 and _named_differently(words, images[half == 0], images[half == 1], usual):
                parts = halves
                shares = torch.bincount(half) / len(half)
        size = float((group == number).sum())
        new_centres.extend(parts)
        sizes.extend((size * shares).tolist())

    if not new_centres:
        return centres
    largest_first = sorted(range(len(sizes)), key=lambda place: -sizes[place])
    return torch.stack([new_centres[place] for place in largest_first])


def _name(words: Words, images: Tensor, usual: Tensor, meanings: Tensor) -> Named:
    """`meanings` are the vocabulary's embeddings, less what all captions share."""
    scores = (images - DOMAIN_SHARE * usual) @ words.vocabulary.T
    means = scores.mean(0)
    preference = means if words.rarity is None else means - _EVERYDAY * words.rarity
    first, *others = preference.topk(min(_CANDIDATES, len(preference))).indices.tolist()

    fitted_share = (scores[:, first] >= scores.amax(1) - _NEARLY).float().mean()
    best_vague_score = (words.anything @ (images.mean(0) - DOMAIN_SHARE * usual)).max()
    is_sure = bool(fitted_share >= _AGREEING and means[first] > best_vague_score + _ABOVE_VAGUE)

    kept = [first]
    for name in others:
        if len(kept) == _MOST_NAMES:
            break
        if is_sure and means[name] < means[first] - _NEARLY:
            continue
        is_synonym = any(meanings[name] @ meanings[other] >= _SYNONYMS for other in kept)
        if not is_synonym:
            kept.append(name)
    return Named(kept, guess=not is_sure)


def _named_differently(words: Words, first: Tensor, second: Tensor, usual: Tensor) -> bool:
    """Whether each half has a sure name, which suits the other half clearly less than that one's own does."""
    first_name, second_name = best_names(words, [first, second], usual)
    if first_name.guess or second_name.guess or min(len(first), len(second)) < _LEAST_HALF:
        return False
    towards_the_first = words.vocabulary[first_name.places[0]] - words.vocabulary[second_name.places[0]]
    first_lead = (first.mean(0) - DOMAIN_SHARE * usual) @ towards_the_first
    second_lead = -((second.mean(0) - DOMAIN_SHARE * usual) @ towards_the_first)
    return bool(first_lead > _NEARLY and second_lead > _NEARLY)


def _in_joint_space(words: Words, target: Features, members: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each set of the target's rows in the space that images share with text, and the target's mean there."""
    sets = [*members, target.spread(_IMAGES_OF_THE_TARGET)]
    rows, places = torch.cat(sets).unique(return_inverse=True)  # So that the features are read in one pass.
    joint = words.joint(target.take(rows))
    *groups, of_the_target = joint[places].split([len(one) for one in sets])
    return groups, of_the_target.mean(0)
