"""A fitted head with what every method gets on top: the threshold, checked labels, groups and attributes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from ..core.features import UNCHECKED, Features
from ..core.head import Head
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from ..core.training import under
from .correction import Corrector, certainty
from .describer import Describer
from .grouping import NO_GROUP, group_of
from .predictions import Predictions

_DECIDED_TOGETHER = 64  # Small blocks.


@dataclass
class Model:
    head: Head
    dimension: int  # Of the final features that it takes.
    threshold: float
    centres: Tensor
    describer: Describer | None = None
    corrector: Corrector | None = None
    sure_from: float | None = None  # The least certainty of a sure prediction.
    classes: int | None = None  # The source's, where a head's scores are to be held to them.

    @property
    def reads_middle(self) -> bool:
        return self.head.reads_middle(self.head.settings)

    def decide(self, scores: Scores, labels: Tensor | None = None) -> Predictions:
        """From the head's scores to the answers. An image whose entry in `labels` is not UNCHECKED keeps that label.

        Every prediction is made here. The ONNX file is a trace of it, so no step may branch on an image's values.
        """
        self.head.sound(scores, len(scores.closest), self.classes)
        if self.corrector:
            scores = self.corrector.correct(scores)
        prediction = scores.prediction(self.threshold)
        checked = None
        if labels is not None:
            checked = labels != UNCHECKED
            prediction = torch.where(checked, labels, prediction)
            scores = _led_by(scores, labels)
        unknown = prediction == UNKNOWN
        settings = self.head.settings
        group = torch.where(unknown, group_of(scores.embedding, self.centres, settings), NO_GROUP)
        attributes = None
        if self.describer:
            attributes = self.describer.describe(
                scores, unknown, group, settings.attribute_pull, settings.attribute_contrast
            )
        sure = None if self.sure_from is None else certainty(scores, self.threshold) >= self.sure_from
        return Predictions(scores, prediction, group, attributes, checked, sure)

    def predict_batch(self, features: Tensor, labels: Tensor | None = None) -> Predictions:
        """For a few (images, dimension) features."""
        return self.decide(self.head.sound(self.head.score(features), len(features)), labels)

    def predict(self, features: Features, labels: Tensor | None = None) -> Predictions:
        """Decide in chunks, and keep no embeddings, so that an image takes a few bytes of memory."""
        if type(self.head).score_all is not Head.score_all:  # A method of one's own may score a set in its own way.
            return self.decide(self.head.score_all(features), labels)

        def chunks() -> Iterator[tuple[Tensor, Predictions]]:
            parts = self.head.score_parts(features)
            while some := list(islice(parts, _DECIDED_TOGETHER)):
                rows = torch.cat([numbers for numbers, _ in some])
                places = torch.arange(len(rows), device=rows.device).split([len(numbers) for numbers, _ in some])
                scores = Scores.gather(zip(places, (part for _, part in some), strict=True), len(rows))
                yield rows, self.decide(scores, None if labels is None else labels[rows])

        return Predictions.gather_bare(chunks(), features.rows)

    def state(self) -> dict[str, Tensor]:
        state = {"cut": torch.tensor(self.threshold, dtype=torch.float64), "width": torch.tensor(self.dimension)}
        state["centres"] = self.centres
        if self.sure_from is not None:
            state["sure_from"] = torch.tensor(self.sure_from, dtype=torch.float64)
        for prefix, part in (
            ("head", self.head.state()),
            ("describer", vars(self.describer) if self.describer else {}),
            ("corrector", vars(self.corrector) if self.corrector else {}),
        ):
            state |= {f"{prefix}.{name}": value for name, value in part.items() if value is not None}
        return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}

    @classmethod
    def from_state(cls, head: Head, state: dict[str, Tensor]) -> "Model":
        state = {name: value.to(head.device) for name, value in state.items()}
        head.load_state(under("head", state))
        describer, corrector = under("describer", state), under("corrector", state)
        return cls(
            head,
            int(state["width"]),
            float(state["cut"]),
            state["centres"],
            Describer(**describer) if describer else None,
            Corrector(**corrector) if corrector else None,
            float(state["sure_from"]) if "sure_from" in state else None,
        )


def _led_by(scores: Scores, labels: Tensor) -> Scores:
    """With each checked image's class as its closest."""
    overruled = (labels >= 0) & (labels != scores.closest)
    return replace(
        scores,
        closest=torch.where(overruled, labels, scores.closest),
        runner_up=None if scores.runner_up is None else torch.where(overruled, scores.closest, scores.runner_up),
        unknown_score=torch.where(labels == UNCHECKED, scores.unknown_score, (labels == UNKNOWN).float()),
        confidence=torch.where(labels >= 0, 1.0, scores.confidence),
    )
