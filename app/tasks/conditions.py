"""The field conditions: a benchmark's task, made as uneven as the targets that people have."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Draw:
    """The rows that each domain keeps, by class, and the source's labels if they are not the true ones."""

    shared_source: list[np.ndarray]
    private_source: list[np.ndarray]
    shared: list[np.ndarray]
    new: list[np.ndarray]
    wrong_labels: float = 0


def _cut(classes: list[np.ndarray], sizes: float | np.ndarray, least: int) -> list[np.ndarray]:
    wanted = np.broadcast_to(np.maximum(least, np.round(sizes)), len(classes)).astype(int)
    return [rows[:size] for rows, size in zip(classes, wanted, strict=True)]


def _size(classes: list[np.ndarray]) -> int:
    return sum(map(len, classes))


def _rare_unknowns(draw: Draw, random: np.random.Generator) -> Draw:
    return replace(draw, new=_cut(draw.new, _size(draw.shared) * 5 / 95 / len(draw.new), 1))


def _mostly_unknown(draw: Draw, random: np.random.Generator) -> Draw:
    return replace(draw, shared=_cut(draw.shared, _size(draw.new) / 9 / len(draw.shared), 2))


def _long_tail(draw: Draw, random: np.random.Generator) -> Draw:
    def falling(classes: list[np.ndarray]) -> list[np.ndarray]:
        shares = random.permutation(np.geomspace(1, 1 / 20, len(classes)))
        return _cut(classes, shares * np.array(list(map(len, classes))), 2)

    return replace(draw, shared=falling(draw.shared), new=falling(draw.new))


def _one_big_class(draw: Draw, random: np.random.Generator) -> Draw:
    big = int(random.integers(len(draw.shared)))
    each = len(draw.shared[big]) / 2 / (len(draw.shared) - 1 + len(draw.new))
    shared = _cut(draw.shared, each, 2)
    shared[big] = draw.shared[big]
    return replace(draw, shared=shared, new=_cut(draw.new, each, 2))


def _one_big_new_class(draw: Draw, random: np.random.Generator) -> Draw:
    big = int(random.integers(len(draw.new)))
    each = len(draw.new[big]) * 3 / 7 / (len(draw.shared) + len(draw.new) - 1)
    new = _cut(draw.new, each, 1)
    new[big] = draw.new[big]
    return replace(draw, shared=_cut(draw.shared, each, 2), new=new)


def _small_target(draw: Draw, random: np.random.Generator) -> Draw:
    each = 60 / (len(draw.shared) + len(draw.new))
    return replace(draw, shared=_cut(draw.shared, each, 2), new=_cut(draw.new, each, 2))


def _three_shots(draw: Draw, random: np.random.Generator) -> Draw:
    return replace(draw, shared_source=_cut(draw.shared_source, 3, 1), private_source=_cut(draw.private_source, 3, 1))


def _two_classes(draw: Draw, random: np.random.Generator) -> Draw:
    two = np.sort(random.permutation(len(draw.shared))[:2])
    return Draw([draw.shared_source[c] for c in two], [], [draw.shared[c] for c in two], draw.new[:2])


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


def under_condition(
    name: str, source: np.ndarray, target: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each image's class, spelt alike in both domains: the source's rows, their labels, and the target's rows.

    The domains must have shared classes and new ones. Rows are drawn at random within classes, and stay in order.
    """
    random = np.random.default_rng([seed, list(CONDITIONS).index(name)])
    ours = np.unique(source)
    theirs = np.unique(target)

    def rows(labels: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
        return [random.permutation(np.flatnonzero(labels == label)) for label in classes]

    both = np.intersect1d(ours, theirs)
    private = np.setdiff1d(ours, both)
    new = np.setdiff1d(theirs, both)
    whole = Draw(rows(source, both), rows(source, private), rows(target, both), rows(target, new))
    draw = CONDITIONS[name](whole, random)
    kept = np.sort(np.concatenate([*draw.shared_source, *draw.private_source]))
    labels = source[kept]
    wrong = random.permutation(len(kept))[: round(draw.wrong_labels * len(kept))]
    labels[wrong] = random.choice(ours, len(wrong))
    return kept, labels, np.sort(np.concatenate([*draw.shared, *draw.new]))
