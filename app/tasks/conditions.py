"""The field conditions: a benchmark's task, made as uneven as the targets that people have (docs/scores.md)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

RowsByClass = list[np.ndarray]  # For each class its row numbers, shuffled, so that the first few are a random sample.


@dataclass(frozen=True)
class Draw:
    """The rows that each domain keeps."""

    shared_source: RowsByClass
    private_source: RowsByClass
    shared: RowsByClass  # The target's classes that the source has too.
    new: RowsByClass  # The target's other classes.
    wrong_labels: float = 0  # The share of the source's labels that are replaced by random ones.


class DrawnTask(NamedTuple):
    source_rows: np.ndarray
    source_labels: np.ndarray
    target_rows: np.ndarray


def _cut(classes: RowsByClass, sizes: float | np.ndarray, least: int) -> RowsByClass:
    """Cut every class to one size, or each to its own."""
    rounded = np.maximum(least, np.round(sizes))
    size_of_each = np.broadcast_to(rounded, len(classes)).astype(int)
    return [rows[:size] for rows, size in zip(classes, size_of_each, strict=True)]


def _total(classes: RowsByClass) -> int:
    return sum(map(len, classes))


def _rare_unknowns(draw: Draw, random: np.random.Generator) -> Draw:
    """The new classes are 5% of the target."""
    unknowns = _total(draw.shared) * 5 / 95
    return replace(draw, new=_cut(draw.new, unknowns / len(draw.new), least=1))


def _mostly_unknown(draw: Draw, random: np.random.Generator) -> Draw:
    """The shared classes are 10% of the target."""
    known = _total(draw.new) / 9
    return replace(draw, shared=_cut(draw.shared, known / len(draw.shared), least=2))


def _long_tail(draw: Draw, random: np.random.Generator) -> Draw:
    """The target's class sizes fall geometrically to a twentieth, in a random order of the classes."""

    def falling(classes: RowsByClass) -> RowsByClass:
        shares = random.permutation(np.geomspace(1, 1 / 20, len(classes)))
        sizes = np.array([len(rows) for rows in classes])
        return _cut(classes, shares * sizes, least=2)

    return replace(draw, shared=falling(draw.shared), new=falling(draw.new))


def _one_big_class(draw: Draw, random: np.random.Generator) -> Draw:
    """One shared class is two thirds of the target."""
    big = int(random.integers(len(draw.shared)))
    other_classes = len(draw.shared) + len(draw.new) - 1
    size = len(draw.shared[big]) / 2 / other_classes
    shared = _cut(draw.shared, size, least=2)
    shared[big] = draw.shared[big]
    return replace(draw, shared=shared, new=_cut(draw.new, size, least=2))


def _one_big_new_class(draw: Draw, random: np.random.Generator) -> Draw:
    """One new class is 70% of the target."""
    big = int(random.integers(len(draw.new)))
    other_classes = len(draw.shared) + len(draw.new) - 1
    size = len(draw.new[big]) * 3 / 7 / other_classes
    new = _cut(draw.new, size, least=1)
    new[big] = draw.new[big]
    return replace(draw, shared=_cut(draw.shared, size, least=2), new=new)


def _small_target(draw: Draw, random: np.random.Generator) -> Draw:
    """The target has about 60 images."""
    size = 60 / (len(draw.shared) + len(draw.new))
    return replace(draw, shared=_cut(draw.shared, size, least=2), new=_cut(draw.new, size, least=2))


def _three_shots(draw: Draw, random: np.random.Generator) -> Draw:
    """The source has three images of each class."""
    return replace(
        draw,
        shared_source=[rows[:3] for rows in draw.shared_source],
        private_source=[rows[:3] for rows in draw.private_source],
    )


def _two_classes(draw: Draw, random: np.random.Generator) -> Draw:
    """There are only two shared classes and two new ones."""
    chosen = np.sort(random.permutation(len(draw.shared))[:2])
    return Draw(
        shared_source=[draw.shared_source[number] for number in chosen],
        private_source=[],
        shared=[draw.shared[number] for number in chosen],
        new=draw.new[:2],
    )


# A condition's place seeds its draws, so a new one goes last.
CONDITIONS: dict[str, Callable[[Draw, np.random.Generator], Draw]] = {
    "balanced": lambda draw, random: draw,
    "rare-unknowns": _rare_unknowns,
    "mostly-unknown": _mostly_unknown,
    "long-tail": _long_tail,
    "one-big-class": _one_big_class,
    "small-target": _small_target,
    "three-shots": _three_shots,
    "two-classes": _two_classes,
    "wrong-labels": lambda draw, random: replace(draw, wrong_labels=0.2),
    "nothing-known": lambda draw, random: replace(draw, shared=[]),
    "one-big-new-class": _one_big_new_class,
}


def under_condition(name: str, source: np.ndarray, target: np.ndarray, seed: int) -> DrawnTask:
    """Draw a condition's task. `source` and `target` hold each image's class, spelt alike in both domains.

    The domains must have shared classes and new ones. Rows are drawn at random within classes, and stay in order.
    """
    random = np.random.default_rng([seed, list(CONDITIONS).index(name)])
    source_classes = np.unique(source)
    target_classes = np.unique(target)
    shared_classes = np.intersect1d(source_classes, target_classes)

    def shuffled_rows(labels: np.ndarray, classes: np.ndarray) -> RowsByClass:
        return [random.permutation(np.flatnonzero(labels == label)) for label in classes]

    whole = Draw(
        shared_source=shuffled_rows(source, shared_classes),
        private_source=shuffled_rows(source, np.setdiff1d(source_classes, shared_classes)),
        shared=shuffled_rows(target, shared_classes),
        new=shuffled_rows(target, np.setdiff1d(target_classes, shared_classes)),
    )
    draw = CONDITIONS[name](whole, random)
    source_rows = np.sort(np.concatenate([*draw.shared_source, *draw.private_source]))
    target_rows = np.sort(np.concatenate([*draw.shared, *draw.new]))

    labels = source[source_rows]
    wrong = random.permutation(len(labels))[: round(draw.wrong_labels * len(labels))]
    labels[wrong] = random.choice(source_classes, len(wrong))
    return DrawnTask(source_rows, labels, target_rows)
