"""A fitted head with what every method gets on top: the threshold, checked labels, groups and attributes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..core.features import UNCHECKED, Features, Task, gathered
from ..core.head import Head
from ..core.linear import class_means
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from ..core.stand_in import StandIn, StandInFeatures
from ..core.state import as_one_state, under
from .correction import Corrector
from .describer import Describer
from .grouping import NO_GROUP, group_of
from .prior import Prior

_DECIDED_TOGETHER = 64  # Of the small blocks in which a head scores. More would be quicker, and hold more embeddings.


@dataclass(frozen=True)
class Predictions:
    """`prediction` is a class or -1 for unknown. `group` counts from 0, largest first, with -1 if known or an outlier.

    `confidence` is the chance that the prediction is right.
    """

    scores: Scores
    prediction: Tensor
    group: Tensor
    confidence: Tensor
    attributes: Tensor | None = None
    checked: Tensor | None = None  # Which predictions are the user's own labels.
    sure: Tensor | None = None  # Which meet the precision that was asked for.
    sample: "tuple[Tensor, Predictions] | None" = None  # Of a large target, only these rows keep their embeddings.
    blind: "Predictions | None" = None  # As if there were no audit. A review chooses by these.

    def in_view(self) -> tuple[Tensor, "Predictions"]:
        """The rows that have embeddings, and their predictions."""
        if self.sample:
            return self.sample
        return torch.arange(len(self.group), device=self.group.device), self

    def only(self, kept: Tensor) -> "Predictions":
        """The predictions of the images for which `kept` is true. Without a sample, it may also hold their numbers."""
        columns = {name: values[kept] for name, values in self._columns().items()}
        sample = None
        if self.sample:
            rows, of_the_sample = self.sample
            new_numbers = kept.cumsum(0) - 1
            kept_in_the_sample = kept[rows]
            sample = new_numbers[rows][kept_in_the_sample], of_the_sample.only(kept_in_the_sample)
        blind = self.blind.only(kept) if self.blind else None
        return replace(self, scores=self.scores[kept], sample=sample, blind=blind, **columns)

    @staticmethod
    def gather_bare(parts: Iterable[tuple[Tensor, "Predictions"]], count: int) -> "Predictions":
        """Join parts, each given with its row numbers, and leave out their embeddings."""
        whole: dict[str, Any] = gathered(((rows, part._bare_columns()) for rows, part in parts), count)
        columns = {name: values for name, values in whole.items() if not name.startswith("scores.")}
        return Predictions(Scores(**under("scores", whole)), **columns)

    def _bare_columns(self) -> dict[str, Tensor]:
        """The columns, with those of the scores that hold one value for each image."""
        scores = replace(
            self.scores,
            embedding=self.scores.embedding[:, :0],
            unsmoothed=None,
            attributes=None,
            probabilities=None,
            detail=None,
        )
        return self._columns() | as_one_state(scores=scores)

    def _columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}


@dataclass
class Model:
    head: Head
    dimension: int  # Of the final features that it takes.
    threshold: float  # On the unknown scores, which are the corrected ones if there is a corrector.
    centres: Tensor  # (groups, dimension of the embedding)
    scale: Tensor  # The head's own threshold, and the spread of its unknown scores.
    describer: Describer | None = None
    corrector: Corrector | None = None
    sure_from: float | None = None  # The least certainty of a sure prediction.
    classes: int | None = None  # The source's, to which a head's scores are held.
    stand_in: StandIn | None = None  # It was trained in the backbone's place, and lies between that and the head.
    numbers: Tensor | None = None  # Of the head's classes, where an update has renamed or merged some.
    head_findings: dict[str, Any] | None = None  # As JSON, from before the answers and the threshold revised them.

    @property
    def reads_middle(self) -> bool:
        if self.stand_in:
            return self.stand_in.middle > 0
        return self.head.reads_middle(self.head.settings)

    def for_the_head(self, features: Features) -> Features:
        """From the backbone's features to those that the head was trained on."""
        return StandInFeatures(features, [self.stand_in]) if self.stand_in else features

    def batch_for_the_head(self, features: Tensor) -> Tensor:
        """The same for a few (images, dimension) features."""
        return self.stand_in(features) if self.stand_in else features

    @property
    def heads_threshold(self) -> float:
        """The threshold on the head's own unknown scores, whether or not there is a corrector."""
        if not self.corrector:
            return self.threshold
        threshold, _ = self.corrector.scale.tolist()
        return threshold

    def bare(self) -> "Model":
        """A copy with nothing on top of the head."""
        return replace(
            self,
            threshold=self.heads_threshold,
            centres=self.centres[:0],
            describer=None,
            corrector=None,
            sure_from=None,
        )

    def prior(self, task: Task) -> Prior:
        """What a corrector starts from."""
        source = self.for_the_head(task.source).reduce(lambda block: self.head.embed_source(block[:, 0]))
        _, spread = self.scale.tolist()
        return Prior(class_means(source, task.labels, task.classes), self.heads_threshold, spread)

    def score_all(self, features: Features) -> Scores:
        """The head's scores, as `decide` takes them."""
        if self._scores_sets_itself:
            return self._renumbered(self.head.score_all(self.for_the_head(features)))
        return Scores.gather(self.score_parts(features), features.rows)

    @property
    def _scores_sets_itself(self) -> bool:
        """A method of one's own may score a whole set in its own way."""
        return type(self.head).score_all is not Head.score_all

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        """Row numbers and their scores, a few at a time."""
        parts = self.head.score_parts(self.for_the_head(features))
        return ((rows, self._renumbered(scores)) for rows, scores in parts)

    def _renumbered(self, scores: Scores) -> Scores:
        if self.numbers is None:
            return scores
        assert self.classes is not None
        return scores.renumbered(self.numbers, self.classes)

    def decide(self, scores: Scores, labels: Tensor | None = None) -> Predictions:
        """From the head's scores to the answers. An image whose entry in `labels` is not UNCHECKED keeps that label.

        Every prediction is made here. The ONNX file is a trace of it, so no step may branch on an image's values.
        """
        self.head.checked_scores(scores, len(scores.closest), self.classes)
        if self.corrector:
            scores = self.corrector.correct(scores)
        if scores.unknown_chance is None:
            scores = replace(scores, unknown_chance=scores.rough_unknown_chance(*self.scale.tolist()))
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
            pull = settings.attribute_pull
            contrast = settings.attribute_contrast
            attributes = self.describer.describe(scores, unknown, group, pull, contrast)
        sure = None if self.sure_from is None else self.certainty(scores) >= self.sure_from
        return Predictions(scores, prediction, group, self._confidence(scores, unknown), attributes, checked, sure)

    def certainty(self, scores: Scores) -> Tensor:
        """What the sure predictions are ranked by: the chance of being right."""
        return scores.chance_of_being_right(scores.unknown_score > self.threshold)

    def _confidence(self, scores: Scores, unknown: Tensor) -> Tensor:
        """The model of an earlier format overrides this."""
        return scores.chance_of_being_right(unknown)

    def chances(self, features: Features, labels: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Row numbers and their (images, classes + 1) probabilities with unknown last, a few images at a time."""
        assert self.classes is not None
        for rows, scores in self.score_parts(features):
            decided = self.decide(scores, None if labels is None else labels[rows])
            table = decided.scores.chances(self.classes)
            if decided.checked is not None:
                outcomes = table.shape[1]
                certain = one_hot(decided.prediction % outcomes, outcomes)  # UNKNOWN becomes the last.
                table = torch.where(decided.checked[:, None], certain, table)
            yield rows, table

    def predict_batch(self, features: Tensor, labels: Tensor | None = None) -> Predictions:
        """Predict for a few (images, dimension) features."""
        scores = self.head.score(self.batch_for_the_head(features))
        scores = self.head.checked_scores(scores, len(features))
        return self.decide(self._renumbered(scores), labels)

    def predict(self, features: Features, labels: Tensor | None = None) -> Predictions:
        """Decide in chunks, and keep no embeddings, so that an image takes a few bytes of memory."""
        if self._scores_sets_itself:
            return self.decide(self.score_all(features), labels)
        return Predictions.gather_bare(self._decide_chunks(features, labels), features.rows)

    def _decide_chunks(self, features: Features, labels: Tensor | None) -> Iterator[tuple[Tensor, Predictions]]:
        parts = self.score_parts(features)
        while chunk := list(islice(parts, _DECIDED_TOGETHER)):
            # The parts' scores are joined in the order that they came in. That drops their probabilities.
            rows_by_part, scores_by_part = zip(*chunk, strict=True)
            rows = torch.cat(rows_by_part)
            places = torch.arange(len(rows), device=rows.device).split([len(part) for part in rows_by_part])
            scores = Scores.gather(zip(places, scores_by_part, strict=True), len(rows))
            yield rows, self.decide(scores, None if labels is None else labels[rows])

    def state(self) -> dict[str, Tensor]:
        state = {
            "cut": torch.tensor(self.threshold, dtype=torch.float64),
            "width": torch.tensor(self.dimension),
            "centres": self.centres,
            "scale": self.scale,
        }
        if self.sure_from is not None:
            state["sure_from"] = torch.tensor(self.sure_from, dtype=torch.float64)
        if self.numbers is not None:
            state["numbers"] = self.numbers
        state |= as_one_state(
            head=self.head.state(),
            describer=self.describer,
            corrector=self.corrector.state() if self.corrector else None,
            stand_in=self.stand_in.state() if self.stand_in else None,
        )
        return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}

    @classmethod
    def from_state(cls, head: Head, state: dict[str, Tensor]) -> "Model":
        state = {name: value.to(head.device) for name, value in state.items()}
        head.load_state(under("head", state))
        describer = under("describer", state)
        corrector = under("corrector", state)
        stand_in = under("stand_in", state)
        return cls(
            head,
            dimension=int(state["width"]),
            threshold=float(state["cut"]),
            centres=state["centres"],
            scale=state["scale"],
            describer=Describer(**describer) if describer else None,
            corrector=Corrector.from_state(corrector) if corrector else None,
            sure_from=float(state["sure_from"]) if "sure_from" in state else None,
            stand_in=StandIn.from_state(stand_in) if stand_in else None,
            numbers=state.get("numbers"),
        )


def _led_by(scores: Scores, labels: Tensor) -> Scores:
    """The scores, changed so that each checked image has its label for certain."""
    assert scores.unknown_chance is not None
    is_unchecked = labels == UNCHECKED
    is_a_class = labels >= 0
    says_unknown = (labels == UNKNOWN).float()
    overruled = is_a_class & (labels != scores.closest)
    return replace(
        scores,
        closest=torch.where(overruled, labels, scores.closest),
        runner_up=None if scores.runner_up is None else torch.where(overruled, scores.closest, scores.runner_up),
        unknown_score=torch.where(is_unchecked, scores.unknown_score, says_unknown),
        unknown_chance=torch.where(is_unchecked, scores.unknown_chance, says_unknown),
        confidence=torch.where(is_a_class, 1.0, scores.confidence),
    )
