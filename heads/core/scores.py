"""What a head says of each image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .features import gathered
from .metrics import UNKNOWN


@dataclass(frozen=True)
class Scores:
    """A head's view of some images, one row each."""

    closest: Tensor  # The best source class.
    unknown_score: Tensor  # Above the head's `threshold`, the image is unknown.
    confidence: Tensor  # The closed-set probability of `closest`.
    embedding: Tensor  # (images, dimension), unit length. Groups and maps are drawn from it.
    attributes: Tensor | None = None  # (images, attributes), from a head that predicts them itself.
    runner_up: Tensor | None = None  # The second-best source class.
    unseen: Tensor | None = None  # Where a second network, and not the prediction, picks the candidates for recovery.
    unsmoothed: Tensor | None = None  # The embedding before neighbours were mixed in, from a head that mixes them.
    probabilities: Tensor | None = None  # (images, classes): the closed-set ones. Only a few images' are held at once.
    unknown_chance: Tensor | None = None  # The probability of being unknown, from a head that is calibrated.
    detail: Tensor | None = None  # What a frame adds to `unsmoothed`, from a head that takes a burst for one image.

    @classmethod
    def of(cls, logits: Tensor, unknown_score: Tensor, embedding: Tensor) -> "Scores":
        """From the (images, classes) logits."""
        closest = logits.argmax(1)
        probabilities = logits.softmax(1)
        second = runner_up(logits, closest)
        return cls(closest, unknown_score, probabilities.amax(1), embedding, None, second, probabilities=probabilities)

    def __getitem__(self, rows: Tensor | slice) -> "Scores":
        columns = self.columns().items()
        if isinstance(rows, Tensor) and rows.dtype == torch.long:  # This way copies whole rows, several times as fast.
            return Scores(**{name: values.index_select(0, rows.to(values.device)) for name, values in columns})
        return Scores(**{name: values[rows] for name, values in columns})

    def in_blocks(self, change: Callable[["Scores"], "Scores"], size: int) -> "Scores":
        """Through a row-wise `change`, so many at a time."""
        blocks = torch.arange(len(self.closest), device=self.closest.device).split(size)
        return Scores.gather(((rows, change(self[rows])) for rows in blocks), len(self.closest))

    def prediction(self, threshold: float) -> Tensor:
        """Each image's class, or UNKNOWN."""
        return torch.where(self.unknown_score > threshold, UNKNOWN, self.closest)

    def own_rows(self) -> Tensor:
        """Each image by itself, without its neighbours or its burst."""
        rows = self.embedding if self.unsmoothed is None else self.unsmoothed.float()
        return rows if self.detail is None else rows + self.detail.float()

    def renumbered(self, numbers: Tensor, classes: int) -> "Scores":
        """Class i is now `numbers[i]`, of so many. Classes that get one number are merged."""
        closest = numbers[self.closest]
        second = None if self.runner_up is None else numbers[self.runner_up]
        if self.probabilities is None:
            return replace(self, closest=closest, runner_up=second)
        probabilities = self.probabilities @ one_hot(numbers, classes).to(self.probabilities)
        if second is not None:
            second = torch.where(second == closest, runner_up(probabilities, closest), second)
        confidence = probabilities.gather(1, closest[:, None])[:, 0]
        return replace(self, closest=closest, runner_up=second, confidence=confidence, probabilities=probabilities)

    def spread(self) -> float:
        """Of the unknown scores."""
        return float(self.unknown_score.std(correction=0).clamp_min(1e-6))

    def rough_unknown_chance(self, threshold: float, spread: float) -> Tensor:
        """For any method. It is a half at the threshold, and `spread` is that of the whole target."""
        return ((self.unknown_score - threshold) / (0.5 * spread)).sigmoid()

    def chance_of_being_right(self, called_unknown: Tensor) -> Tensor:
        assert self.unknown_chance is not None
        return torch.where(called_unknown, self.unknown_chance, (1 - self.unknown_chance) * self.confidence)

    def chances(self, classes: int) -> Tensor:
        """(images, classes + 1), with unknown last."""
        assert self.unknown_chance is not None
        known = self.closed_set(classes) * (1 - self.unknown_chance[:, None])
        return torch.cat([known, self.unknown_chance[:, None]], 1)

    def closed_set(self, classes: int) -> Tensor:
        """The (images, classes) probabilities. Where a head gives none, the classes after the closest are equal."""
        if self.probabilities is not None:
            return self.probabilities
        others = ((1 - self.confidence) / (classes - 1))[:, None].expand(-1, classes)
        return others.scatter(1, self.closest[:, None], self.confidence[:, None])

    def broken_rule(self, images: int, classes: int | None = None) -> str | None:
        """What is wrong with these as a method's scores of so many images, if anything."""
        for name, values in self.columns().items():
            axes = 2 if name in ("embedding", "attributes", "unsmoothed", "probabilities", "detail") else 1
            if not isinstance(values, Tensor) or values.ndim != axes or len(values) != images:
                actual = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
                wanted = "a row" if axes == 2 else "one value"
                return f"`{name}` must be a tensor with {wanted} for each of the {images} images, and has {actual}"
            if name in ("closest", "runner_up"):
                highest = torch.inf if classes is None else classes - 1
                if values.is_floating_point() or values.min() < 0 or values.max() > highest:
                    span = f"{values.min():g} to {values.max():g} as {values.dtype}"
                    limit = "up" if classes is None else f"to {highest}"
                    return f"`{name}` must hold whole class numbers from 0 {limit}, and holds {span}"
            elif values.is_floating_point() and not values.sum(dtype=torch.float32).isfinite():
                return f"`{name}` must be finite, and holds NaN or infinity"
        return None

    @staticmethod
    def gather(parts: Iterable[tuple[Tensor, "Scores"]], count: int) -> "Scores":
        """Join parts, each given with its row numbers. The `probabilities` of so many images would be too large."""
        columns = ((rows, replace(part, probabilities=None).columns()) for rows, part in parts)
        return Scores(**gathered(columns, count))

    def columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}


def runner_up(logits: Tensor, closest: Tensor) -> Tensor:
    """The best class other than `closest`, even where two tie."""
    return logits.scatter(1, closest[:, None], -torch.inf).argmax(1)
