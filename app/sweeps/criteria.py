"""Ways to rank a method's settings without the target's labels. For each of them, higher is better."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..extract.errors import InputError
from ..extract.files.tables import name_key
from ..fitting.results import Fitted
from ..heads.auto.head import Auto
from ..heads.core.features import ArrayFeatures, Task, evenly
from ..heads.core.metrics import UNKNOWN, class_accuracies, harmonic_mean
from ..heads.core.training import Monitor
from ..methods.finding import find_function

SND = "snd"
SOURCE_ACCURACY = "source_accuracy"
AGREEMENT = "agreement"
IN_WORDS = {
    SND: "soft neighbourhood density",
    SOURCE_ACCURACY: "accuracy on held-out source images",
    AGREEMENT: "agreement with the predictions of auto",
}
DEFAULT = AGREEMENT  # It comes closest to the oracle, as docs/accuracy.md shows.
OWN_PREFIX = "selection_"  # Before the name of the user's function, which might be that of a score.
_OTHER_SPELLINGS = {"source": SOURCE_ACCURACY, "held out": SOURCE_ACCURACY, "held out source": SOURCE_ACCURACY}

_JUDGED = 4096  # Target images. SND compares each with every other.
_TEMPERATURE = 0.05  # SND's, from its paper.
_NOTABLE_SHARE = 0.1  # Fewer rejections than this are taken for the default head's own mistakes.
_SMALL_CLASS = 0.2  # Likewise a class with less than this share of the largest class's images.


@dataclass(frozen=True)
class Candidate:
    """What a run says of its target, or of a fair sample of a large one. A criterion of one's own is given this."""

    prediction: Tensor  # (images,): a class's number, or -1 for unknown.
    probabilities: Tensor  # (images, classes), among the source's classes.
    unknown_score: Tensor  # (images,)
    embeddings: Tensor  # (images, dimension), at unit length.

    @classmethod
    def of(cls, fitted: Fitted) -> "Candidate":
        """The images are in the order of their content, which says nothing of their classes."""
        rows, predictions = fitted.predictions.in_view()
        places = evenly(len(rows), _JUDGED).to(rows.device)
        target = fitted.task.target
        sample = ArrayFeatures(target.take(rows[places]), target.middle, target.parts)
        parts = [scores.closed_set(fitted.task.classes) for _, scores in fitted.model.score_parts(sample)]
        return cls(
            prediction=predictions.prediction[places].cpu(),
            probabilities=torch.cat(parts).float().cpu(),
            unknown_score=predictions.scores.unknown_score[places].float().cpu(),
            embeddings=predictions.scores.embedding[places].float().cpu(),
        )

    def to_tensors(self) -> dict[str, Tensor]:
        return vars(self) | {"embeddings": self.embeddings.half()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Candidate":
        return cls(**tensors | {"embeddings": tensors["embeddings"].float()})


@dataclass(frozen=True)
class Selection:
    """A plan's criterion. `name` is its column of results.csv, and `function` is there if it is the user's own."""

    name: str = DEFAULT
    function: Callable[[Candidate], Any] | None = None
    named: bool = False  # Whether the plan gave it.

    @classmethod
    def read(cls, given: Any, folder: Path) -> "Selection":
        if isinstance(given, str) and ":" in given:
            given = find_function(given, folder)
        if callable(given):
            name = getattr(given, "__name__", "").strip("<>") or type(given).__name__
            return cls(OWN_PREFIX + name, given, named=True)
        spellings = {name: name for name in IN_WORDS} | {words: name for name, words in IN_WORDS.items()}
        for spelling, name in (spellings | _OTHER_SPELLINGS).items():
            if name_key(spelling) == name_key(str(given)):
                return cls(name, named=True)
        raise InputError(
            f"There is no selection '{given}'. Use {', '.join(IN_WORDS)}, or a function of your own as module:function."
        )

    def own_value(self, candidate: Candidate) -> float | None:
        """None where the user's function has no finite answer."""
        assert self.function is not None
        try:
            value = float(self.function(candidate))
        except Exception as error:  # Whatever the researcher's function raises.
            raise InputError(
                f"The selection's function failed: {type(error).__name__}: {error}. It must take a unida.Candidate and "
                "return one number. Fix it and run the sweep again; the finished runs are kept."
            ) from error
        return value if math.isfinite(value) else None


def soft_neighbourhood_density(probabilities: Tensor) -> float:
    """The mean entropy of each image's softmax over its cosines with the others (Saito et al., ICCV 2021).

    `probabilities` is (images, classes). It is high where the predictions form large, tight clusters.
    """
    if len(probabilities) < 2:
        return 0.0
    rows = normalize(probabilities, dim=1)
    neighbours = (rows @ rows.T / _TEMPERATURE).fill_diagonal_(-torch.inf).softmax(1)
    return float(torch.special.entr(neighbours).sum(1).mean())


def held_out_accuracy(fitted: Fitted) -> float:
    """The closed-set accuracy, averaged over the classes, on source images that the run did not train on."""
    images = fitted.pair.held_out
    assert images is not None
    closest = fitted.model.score_all(fitted.features(images)).closest.cpu().numpy()
    labels = np.searchsorted(fitted.pair.classes, images.labels)
    return float(np.mean(list(class_accuracies(labels, closest).values())))


def reference_predictions(task: Task) -> np.ndarray:
    head = Auto(Auto.Settings(), task.source.device)
    return head.fit(task, Monitor()).prediction(head.threshold).cpu().numpy()


def agreement(reference: np.ndarray, predicted: np.ndarray) -> float:
    """The H-score with `reference` standing in for the labels, or the known accuracy where it has few unknowns."""
    per_class = class_accuracies(reference, predicted)
    unknown = per_class.pop(UNKNOWN, 0.0)
    if not per_class:
        return unknown
    sizes = np.bincount(reference[reference != UNKNOWN])
    known = float(np.mean([value for label, value in per_class.items() if sizes[label] >= _SMALL_CLASS * sizes.max()]))
    return harmonic_mean(known, unknown) if (reference == UNKNOWN).mean() >= _NOTABLE_SHARE else known
