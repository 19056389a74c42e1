"""Which classes are taken for which, against the target's labels."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..runs.table import PredictionTable

MOST_NAMES = 250
_OTHERS = "(the other classes)"


@dataclass(frozen=True)
class Confusion:
    """`counts` has the same `names` down and across. Of very many classes, those with the most errors are kept."""

    names: list[str]
    counts: np.ndarray

    @classmethod
    def of(cls, table: PredictionTable) -> "Confusion":
        names = [*table.names, UNKNOWN_NAME]
        truth = table.truth % len(names)
        predicted = table.predicted % len(names)
        if len(names) > MOST_NAMES:
            wrong = truth != predicted
            errors = np.bincount(np.concatenate([truth[wrong], predicted[wrong]]), minlength=len(names))
            kept = [*np.sort(np.argsort(-errors[:-1], kind="stable")[: MOST_NAMES - 2]).tolist(), len(names) - 1]
            place = np.full(len(names), len(kept))
            place[kept] = range(len(kept))
            shown = (place[truth] < len(kept)) | (place[predicted] < len(kept))  # The others' own cell would mislead.
            names = [*(names[n] for n in kept), _OTHERS]
            truth = place[truth[shown]]
            predicted = place[predicted[shown]]
        counts = np.bincount(truth * len(names) + predicted, minlength=len(names) ** 2)
        return cls(names, counts.reshape(len(names), -1))


def commonest_errors(table: PredictionTable, most: int) -> list[tuple[str, str, int]]:
    """The true class, the prediction and how often."""
    wrong = table.scored[table.truth != table.predicted]
    names = [*table.names, UNKNOWN_NAME]
    pairs = Counter(zip(table.label[wrong].tolist(), table.prediction[wrong].tolist(), strict=True))
    commonest = pairs.most_common(most)
    return [(table.label_names[label], names[predicted], count) for (label, predicted), count in commonest]


def accuracies(table: PredictionTable) -> list[tuple[str, bool, int, float]]:
    """Each target class, the worst first: its name, whether the run has it, its size and its accuracy."""
    labels = table.label[table.scored]
    sizes = np.bincount(labels)
    right = np.bincount(labels, table.truth == table.predicted)
    is_a_class = table.answer >= 0
    percent = 100 * right / sizes
    rows = zip(table.label_names, is_a_class.tolist(), sizes.tolist(), percent.tolist(), strict=True)
    return sorted(rows, key=lambda row: (row[3], row[0]))
