"""A model's final answers for some images."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.scores import Scores


@dataclass(frozen=True)
class Predictions:
    """`prediction` is a class or -1 for unknown. `group` counts from 0, largest first, with -1 if known or a stray."""

    scores: Scores
    prediction: Tensor
    group: Tensor
    attributes: Tensor | None
    checked: Tensor | None = None  # Which predictions are the user's own labels.
    sure: Tensor | None = None  # Which meet the precision that was asked for.
    sample: "tuple[Tensor, Predictions] | None" = None  # Of a large target, only these rows keep their embeddings.

    def in_view(self) -> tuple[Tensor, "Predictions"]:
        """The rows that have embeddings, and their predictions."""
        return self.sample or (torch.arange(len(self.group), device=self.group.device), self)

    def only(self, kept: Tensor) -> "Predictions":
        """Of the images for which `kept` is true. Without a sample, it may also hold their numbers."""
        columns = {name: values[kept] for name, values in self._columns().items()}
        sample = None
        if self.sample:
            rows, sampled = self.sample
            new_numbers = kept.cumsum(0) - 1
            sample = new_numbers[rows][kept[rows]], sampled.only(kept[rows])
        return replace(self, scores=self.scores[kept], sample=sample, **columns)

    @staticmethod
    def gather_bare(parts: Iterable[tuple[Tensor, "Predictions"]], count: int) -> "Predictions":
        """Join parts, each given with its row numbers, and leave out their embeddings."""
        whole: dict[str, Tensor] = {}

        def bare(rows: Tensor, part: Predictions) -> tuple[Tensor, Scores]:
            for name, values in part._columns().items():
                if name not in whole:
                    whole[name] = values.new_empty(count, *values.shape[1:])
                whole[name][rows] = values
            scores = part.scores
            return rows, replace(scores, embedding=scores.embedding[:, :0], unsmoothed=None, attributes=None)

        scores = Scores.gather((bare(rows, part) for rows, part in parts), count)
        optional = (whole.get(name) for name in ("attributes", "checked", "sure"))
        return Predictions(scores, whole["prediction"], whole["group"], *optional)  # type: ignore[arg-type]

    def _columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}
