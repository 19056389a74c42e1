"""What a method is given: each domain's `Features`, and the `Task` that joins them with the labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from .words import Words

# (runs, batch) row numbers and as many random integers, which pick the augmentation, to (runs, batch, dimension).
Batches = Callable[[Tensor, Tensor], Tensor]
Parts = Sequence[tuple[int, int]]  # For each of some joined backbones, its numbers of final and of middle columns.
Mapping = Callable[[Tensor], Tensor]  # From (..., dimension) features to (..., new dimension), each row by itself.
UNCHECKED = -2  # The label of a target image that nobody has checked. -1 means unknown.
_BLOCK_ROWS = 2048  # Enough for quick products, and few enough that a mapping's temporaries stay small.


def gathered(parts: Iterable[tuple[Tensor, dict[str, Tensor]]], count: int) -> dict[str, Tensor]:
    """Join the named columns of some parts, each given with its row numbers, into columns of `count` rows."""
    whole: dict[str, Tensor] = {}
    for rows, part in parts:
        for name, values in part.items():
            if name not in whole:
                whole[name] = values.new_empty(count, *values.shape[1:])
            whole[name][rows] = values
    return whole


def evenly(rows: int, most: int) -> Tensor:
    """The numbers of at most `most` evenly spaced rows. Images are in hash order, so this is a fair sample."""
    count = min(most, rows)
    return torch.arange(count) * rows // max(1, count)


class Features(ABC):
    """A domain's (rows, views, dimension) features, in an order that depends on the images' content alone.

    They may be far larger than memory, so a method reduces them block by block.
    """

    rows: int
    views: int
    dimension: int
    device: torch.device
    middle: int = 0  # How many of the last columns are middle features. Only a stand-in and some heads get any.
    parts: Parts = ()  # Set where the features of several backbones are joined.
    backbone: nn.Module | None = None  # The network to train, where the features are live and not cached.
    stand_ins: Sequence[nn.Module] = ()  # What trains in the backbone's place on cached features, one for each run.

    @property
    def can_augment(self) -> bool:
        """Whether its batches can show an image in more than one way."""
        return self.views > 1

    @abstractmethod
    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Every row once, in any order: row numbers, and their (rows, views, dimension) features. View 0 is plain."""

    def reduce(self, mapping: Mapping, views: int = 1) -> Tensor:
        """Apply a row-wise `mapping` of (..., dimension) to everything: (rows, views, new dimension)."""
        with torch.no_grad():
            parts = ((rows, {"mapped": mapping(block)}) for rows, block in self.blocks(views))
            return gathered(parts, self.rows)["mapped"]

    def take(self, rows: Tensor) -> Tensor:
        """The plain view of a few distinct rows: (rows, dimension)."""
        return self.take_views(rows, 1)[:, 0]

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        """The first views of a few distinct rows: (rows, at most `views`, dimension)."""
        views = min(views, self.views)
        place_of_row = _places(rows, self)
        taken = torch.empty(len(rows), views, self.dimension, device=self.device)
        for numbers, block in self.blocks(views):
            places = place_of_row[numbers]
            wanted = places >= 0
            taken[places[wanted]] = block[wanted]
        return taken

    def spread(self, most: int) -> Tensor:
        """The numbers of a fair sample of at most `most` rows."""
        return evenly(self.rows, most).to(self.device)

    def only(self, rows: Tensor) -> "Features":
        """The features of some distinct rows alone. They must be cached, and not live."""
        return SomeFeatures(self, rows)

    def of_run(self, run: int) -> "Features":
        """The features as one run of a stack sees them. Only stand-ins make them differ between runs."""
        return self

    def batches(self, mapping: Mapping, augment: bool = True) -> Batches:
        """Training batches, passed through a fixed `mapping`. Live features carry gradients to the backbone."""
        reduced = self.reduce(mapping, self.views if augment else 1)
        views = reduced.shape[1]
        table = reduced.flatten(0, 1)

        def look_up(rows: Tensor, draws: Tensor) -> Tensor:
            return embedding(rows * views + draws % views, table)  # Unlike indexing, it copies whole rows at once.

        return look_up


def _places(rows: Tensor, whole: Features) -> Tensor:
    """For each row of the `whole`, its place among some distinct `rows`, or -1."""
    places = torch.full((whole.rows,), -1, device=whole.device)
    places[rows.to(whole.device)] = torch.arange(len(rows), device=whole.device)
    return places


class ArrayFeatures(Features):
    """Features in memory: (rows, dimension) or (rows, views, dimension)."""

    def __init__(self, array: Tensor, middle: int = 0, parts: Parts = ()) -> None:
        self.array = array[:, None] if array.ndim == 2 else array
        self.middle = middle
        self.parts = parts
        self.rows, self.views, self.dimension = self.array.shape
        self.device = array.device

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        numbers = torch.arange(self.rows, device=self.device)
        yield from zip(numbers.split(_BLOCK_ROWS), self.array[:, :views].split(_BLOCK_ROWS), strict=True)

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        return self.array[rows, :views]


class SomeFeatures(Features):
    """Some distinct rows of cached features."""

    def __init__(self, whole: Features, rows: Tensor) -> None:
        self.whole = whole
        self.rows = len(rows)
        self.views = whole.views
        self.dimension = whole.dimension
        self.device = whole.device
        self.middle = whole.middle
        self.parts = whole.parts
        self._place_of_row = _places(rows, whole)

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for rows, block in self.whole.blocks(views):
            places = self._place_of_row[rows]
            kept = places >= 0
            yield places[kept], block[kept]


class MappedFeatures(Features):
    """Cached features through a row-wise `mapping` that keeps their dimension."""

    def __init__(self, whole: Features, mapping: Mapping) -> None:
        self.whole = whole
        self.mapping = mapping
        self.device = whole.device
        self.rows = whole.rows
        self.views = whole.views
        self.dimension = whole.dimension

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        return ((rows, self.mapping(block)) for rows, block in self.whole.blocks(views))


@dataclass(frozen=True)
class Checked:
    """The target labels that the user handed over. -1 is unknown, and new classes count on from the source's."""

    labels: Tensor  # One for each target image, and UNCHECKED for most.
    rows: Tensor  # The images to learn from: one of each set of copies.
    audited: Tensor  # For each of `rows`, whether it was drawn at random.
    classes: int  # The number of classes, the source's and the new ones together.
    precision: float | None = None  # How often a sure prediction must be right.
    outdated: Tensor | None = None  # The images that were called unknown before some class existed.
    open_to: Tensor | None = None  # (outdated images, classes): whether the class is newer than the image's answer.
    # For each image, the round of its label if that is an audit's or may have been chosen around one. Otherwise 0.
    rounds: Tensor | None = None
    foreseen: Tensor | None = None  # The images of the latest answers, where those are an audit's and found no error.

    @property
    def to_learn(self) -> "Checked":
        """The labels to learn from, which are all but the `foreseen` ones, unless there are no others.

        Those teach little, and to learn them would change which predictions are sure.
        """
        if self.foreseen is None:
            return self
        others = self.without(self.foreseen)
        return others if len(others.rows) else self

    def to(self, device: torch.device) -> "Checked":
        moved: dict[str, Any] = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **moved)

    def only(self, images: Tensor) -> "Checked":
        """The same labels, renumbered for a part of the target. `images` is sorted, and has every labelled image."""

        def renumbered(rows: Tensor | None) -> Tensor | None:
            return None if rows is None else torch.searchsorted(images, rows)

        return replace(
            self,
            labels=self.labels[images],
            rows=torch.searchsorted(images, self.rows),
            outdated=renumbered(self.outdated),
            foreseen=renumbered(self.foreseen),
            rounds=None if self.rounds is None else self.rounds[images],
        )

    def without(self, images: Tensor) -> "Checked":
        """The labels as they would be if these images had not been checked."""
        labels = self.labels.index_fill(0, images, UNCHECKED)
        kept = labels[self.rows] != UNCHECKED
        return replace(self, labels=labels, rows=self.rows[kept], audited=self.audited[kept])


@dataclass(frozen=True)
class Task:
    """All that a method may see. The target's labels are not here, but for those that the user has `checked`.

    `labels` is (source rows,), sorted, with every class from 0 to `classes` - 1. `attributes` is
    (classes, attributes) in 0 to 1, for the source's classes only.
    """

    source: Features
    labels: Tensor
    classes: int
    target: Features
    attributes: Tensor | None = None
    checked: Checked | None = None
    words: Words | None = None  # Set where the backbone reads text.
    # In an update, the target also holds earlier runs' images. This says of each image whether it is this run's.
    latest: Tensor | None = None

    def of_run(self, run: int) -> "Task":
        """The task as one run of a stack sees it."""
        return replace(self, source=self.source.of_run(run), target=self.target.of_run(run))
