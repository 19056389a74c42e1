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
_OTHER_SPELLINGS = {SOURCE_ACCURACY: ("source", "held out", "held out source")}

_MOST_JUDGED_IMAGES = 4096  # SND compares each image with every other, so a large target is sampled.
_SND_TEMPERATURE = 0.05  # From Saito et al. (2021).
# `agreement` takes two things in the predictions of `auto` for its mistakes, and leaves them out.
_LEAST_UNKNOWN_SHARE = 0.1  # Rejections of a smaller share of the target than this.
_LEAST_CLASS_SIZE = 0.2  # A class with less than this share of the largest class's images.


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
        places = evenly(len(rows), _MOST_JUDGED_IMAGES).to(rows.device)
        target = fitted.task.target
        sample = ArrayFeatures(target.take(rows[places]), target.middle, target.parts)
        probabilities = [scores.closed_set(fitted.task.classes) for _, scores in fitted.model.score_parts(sample)]
        return cls(
            prediction=predictions.prediction[places].cpu(),
            probabilities=torch.cat(probabilities).float().cpu(),
            unknown_score=predictions.scores.unknown_score[places].float().cpu(),
            embeddings=predictions.scores.embedding[places].float().cpu(),
        )

    def to_tensors(self) -> dict[str, Tensor]:
        return vars(self) | {"embeddings": self.embeddings.half()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Candidate":
        tensors = tensors | {"embeddings": tensors["embeddings"].float()}
        return cls(**tensors)


@dataclass(frozen=True)
class Selection:
    """A plan's criterion. `name` is its column of results.csv, and `function` is there if it is the user's own."""

    name: str = DEFAULT
    function: Callable[[Candidate], Any] | None = None
    named: bool = False  # Whether the plan gave it.

    @classmethod
    def read(cls, given: Any, folder: Path) -> "Selection":
        """`given` is a criterion's name, a function, or `module:function` for a module that may be in `folder`."""
        if isinstance(given, str) and ":" in given:
            given = find_function(given, folder)
        if callable(given):
            name = getattr(given, "__name__", "").strip("<>") or type(given).__name__
            return cls(OWN_PREFIX + name, given, named=True)
        for name, in_words in IN_WORDS.items():
            spellings = [name, in_words, *_OTHER_SPELLINGS.get(name, ())]
            if name_key(str(given)) in map(name_key, spellings):
                return cls(name, named=True)
        raise InputError(
            f"There is no selection '{given}'. Use {', '.join(IN_WORDS)}, or a function of your own as module:function."
        )

    def own_value(self, candidate: Candidate) -> float | None:
        """What the user's function gives for a run, or None if that is not finite."""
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
    logits = rows @ rows.T / _SND_TEMPERATURE
    neighbours = logits.fill_diagonal_(-torch.inf).softmax(1)
    entropies = torch.special.entr(neighbours).sum(1)
    return float(entropies.mean())


def held_out_accuracy(fitted: Fitted) -> float:
    """The closed-set accuracy, averaged over the classes, on source images that the run did not train on."""
    images = fitted.pair.held_out
    assert images is not None
    scores = fitted.model.score_all(fitted.features(images))
    labels = np.searchsorted(fitted.pair.classes, images.labels)
    per_class = class_accuracies(labels, scores.closest.cpu().numpy())
    return float(np.mean(list(per_class.values())))


def reference_predictions(task: Task) -> np.ndarray:
    """What `auto` predicts for each target image. `agreement` compares a run with this."""
    head = Auto(Auto.Settings(), task.source.device)
    scores = head.fit(task, Monitor())
    return scores.prediction(head.threshold).cpu().numpy()


def agreement(reference: np.ndarray, predicted: np.ndarray) -> float:
    """The H-score with `reference` in place of the labels, or the known accuracy where it has few unknowns."""
    per_class = class_accuracies(reference, predicted)
    unknown_accuracy = per_class.pop(UNKNOWN, 0.0)
    if not per_class:
        return unknown_accuracy

    sizes = np.bincount(reference[reference != UNKNOWN])
    least_size = _LEAST_CLASS_SIZE * sizes.max()
    of_large_classes = [accuracy for label, accuracy in per_class.items() if sizes[label] >= least_size]
    known_accuracy = float(np.mean(of_large_classes))

    unknown_share = (reference == UNKNOWN).mean()
    if unknown_share < _LEAST_UNKNOWN_SHARE:
        return known_accuracy
    return harmonic_mean(known_accuracy, unknown_accuracy)
