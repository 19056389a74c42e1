"""Which classes are taken for which, against the target's labels."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..runs.table import PredictionTable

_MOST_NAMES = 250  # The page has a cell for each pair of names, so its size grows with the square of this.
_OTHERS = "(the other classes)"


@dataclass(frozen=True)
class Confusion:
    """`counts` is (true class, prediction), with the same `names` down and across."""

    names: list[str]
    counts: np.ndarray

    @classmethod
    def of(cls, table: PredictionTable) -> "Confusion":
        names = [*table.names, UNKNOWN_NAME]
        truth = table.truth % len(names)  # Unknown is -1, which makes it the last.
        predicted = table.predicted % len(names)
        if len(names) > _MOST_NAMES:
            return cls._of_most_confused(names, truth, predicted)
        return cls._counted(names, truth, predicted)

    @classmethod
    def _of_most_confused(cls, names: list[str], truth: np.ndarray, predicted: np.ndarray) -> "Confusion":
        """Keep unknown and the classes with the most errors, and count all others as one."""
        wrong = truth != predicted
        errors = np.bincount(np.concatenate([truth[wrong], predicted[wrong]]), minlength=len(names))
        unknown = len(names) - 1
        worst_first = np.argsort(-errors[:unknown], kind="stable")
        kept = [*sorted(worst_first[: _MOST_NAMES - 2].tolist()), unknown]

        others = len(kept)
        new_number = np.full(len(names), others)
        new_number[kept] = range(len(kept))
        truth = new_number[truth]
        predicted = new_number[predicted]
        shown = (truth != others) | (predicted != others)  # The others' own cell would mix right answers and wrong.
        kept_names = [names[number] for number in kept]
        return cls._counted([*kept_names, _OTHERS], truth[shown], predicted[shown])

    @classmethod
    def _counted(cls, names: list[str], truth: np.ndarray, predicted: np.ndarray) -> "Confusion":
        size = len(names)
        counts = np.bincount(truth * size + predicted, minlength=size**2)
        return cls(names, counts.reshape(size, size))


class Mistake(NamedTuple):
    true_class: str
    prediction: str
    images: int


def commonest_mistakes(table: PredictionTable, most: int) -> list[Mistake]:
    wrong = table.scored[table.truth != table.predicted]
    names = [*table.names, UNKNOWN_NAME]
    pairs = Counter(zip(table.label[wrong].tolist(), table.prediction[wrong].tolist(), strict=True))
    return [
        Mistake(table.label_names[label], names[prediction], images)
        for (label, prediction), images in pairs.most_common(most)
    ]


class ClassAccuracy(NamedTuple):
    name: str
    is_known: bool  # Whether the run has this class. If not, the right answer is unknown.
    images: int
    percent: float


def accuracies(table: PredictionTable) -> list[ClassAccuracy]:
    """The accuracy on each of the target's classes, the worst first."""
    labels = table.label[table.scored]
    sizes = np.bincount(labels)
    right = np.bincount(labels, weights=table.truth == table.predicted)
    is_known = table.answer >= 0
    percent = 100 * right / sizes
    rows = zip(table.label_names, is_known.tolist(), sizes.tolist(), percent.tolist(), strict=True)
    classes = [ClassAccuracy(*row) for row in rows]
    return sorted(classes, key=lambda accuracy: (accuracy.percent, accuracy.name))
