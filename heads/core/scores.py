"""What a head says of each image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .features import gathered
from .metrics import UNKNOWN

_WITH_A_ROW_EACH = ("embedding", "attributes", "unsmoothed", "probabilities", "detail")
_CLASS_NUMBERS = ("closest", "runner_up")


@dataclass(frozen=True)
class Scores:
    """A head's view of some images, one row each."""

    closest: Tensor  # The best source class.
    unknown_score: Tensor  # Above the head's `threshold`, the image is unknown.
    confidence: Tensor  # The closed-set probability of `closest`.
    embedding: Tensor  # (images, dimension), unit length. Groups and maps are drawn from it.
    attributes: Tensor | None = None  # (images, attributes), from a head that predicts them itself.
    runner_up: Tensor | None = None  # The second-best source class.
    unseen: Tensor | None = None  # Whether recovery matches the image among unseen classes, if not by its prediction.
    unsmoothed: Tensor | None = None  # The embedding before neighbours were mixed in, from a head that mixes them.
    probabilities: Tensor | None = None  # (images, classes): the closed-set ones. Only a few images' are held at once.
    unknown_chance: Tensor | None = None  # The probability of being unknown, from a head that is calibrated.
    detail: Tensor | None = None  # What a frame adds to `unsmoothed`, from a head that takes a burst for one image.

    @classmethod
    def of(cls, logits: Tensor, unknown_score: Tensor, embedding: Tensor) -> "Scores":
        """The scores that follow from (images, classes) closed-set logits."""
        closest = logits.argmax(1)
        probabilities = logits.softmax(1)
        return cls(
            closest=closest,
            unknown_score=unknown_score,
            confidence=probabilities.amax(1),
            embedding=embedding,
            runner_up=runner_up(logits, closest),
            probabilities=probabilities,
        )

    def __getitem__(self, rows: Tensor | slice) -> "Scores":
        columns = self.columns().items()
        if isinstance(rows, Tensor) and rows.dtype == torch.long:  # This way copies whole rows, several times as fast.
            return Scores(**{name: values.index_select(0, rows.to(values.device)) for name, values in columns})
        return Scores(**{name: values[rows] for name, values in columns})

    def in_blocks(self, change: Callable[["Scores"], "Scores"], size: int) -> "Scores":
        """Apply a row-wise `change` to `size` images at a time, and join the results."""
        images = len(self.closest)
        blocks = torch.arange(images, device=self.closest.device).split(size)
        changed = ((rows, change(self[rows])) for rows in blocks)
        return Scores.gather(changed, images)

    def prediction(self, threshold: float) -> Tensor:
        """Each image's class, or UNKNOWN."""
        return torch.where(self.unknown_score > threshold, UNKNOWN, self.closest)

    def own_rows(self) -> Tensor:
        """Each image's embedding by itself, without its neighbours or its burst mixed in."""
        rows = self.embedding if self.unsmoothed is None else self.unsmoothed.float()
        return rows if self.detail is None else rows + self.detail.float()

    def renumbered(self, numbers: Tensor, classes: int) -> "Scores":
        """The scores once class i has become `numbers[i]`, out of `classes`. Classes that share a number are merged."""
        closest = numbers[self.closest]
        second = None if self.runner_up is None else numbers[self.runner_up]
        if self.probabilities is None:
            return replace(self, closest=closest, runner_up=second)

        probabilities = self.probabilities @ one_hot(numbers, classes).to(self.probabilities)
        if second is not None:  # It may have been merged with the closest class.
            second = torch.where(second == closest, runner_up(probabilities, closest), second)
        confidence = probabilities.gather(1, closest[:, None])[:, 0]
        return replace(self, closest=closest, runner_up=second, confidence=confidence, probabilities=probabilities)

    def spread(self) -> float:
        """The standard deviation of the unknown scores, which is never quite zero."""
        return float(self.unknown_score.std(correction=0).clamp_min(1e-6))

    def rough_unknown_chance(self, threshold: float, spread: float) -> Tensor:
        """A chance of being unknown for a method that is not calibrated. It is a half at the threshold.

        `spread` is that of the whole target, so that the result does not depend on these images alone.
        """
        return ((self.unknown_score - threshold) / (0.5 * spread)).sigmoid()

    def chance_of_being_right(self, called_unknown: Tensor) -> Tensor:
        assert self.unknown_chance is not None
        return torch.where(called_unknown, self.unknown_chance, (1 - self.unknown_chance) * self.confidence)

    def chances(self, classes: int) -> Tensor:
        """The (images, classes + 1) probabilities of each class and, in the last column, of being unknown."""
        assert self.unknown_chance is not None
        known = self.closed_set(classes) * (1 - self.unknown_chance[:, None])
        return torch.cat([known, self.unknown_chance[:, None]], 1)

    def closed_set(self, classes: int) -> Tensor:
        """The (images, classes) probabilities. Where a head gives none, the classes after the closest are equal."""
        if self.probabilities is not None:
            return self.probabilities
        of_each_other_class = (1 - self.confidence) / (classes - 1)
        uniform = of_each_other_class[:, None].expand(-1, classes)
        return uniform.scatter(1, self.closest[:, None], self.confidence[:, None])

    def broken_rule(self, images: int, classes: int | None = None) -> str | None:
        """What is wrong with these as a method's scores of so many images, if anything."""
        for name, values in self.columns().items():
            if rule := _wrong_shape(name, values, images) or _wrong_values(name, values, classes):
                return rule
        return None

    @staticmethod
    def gather(parts: Iterable[tuple[Tensor, "Scores"]], count: int) -> "Scores":
        """Join parts, each given with its row numbers. The `probabilities` are dropped, as they would be too large."""
        columns = ((rows, replace(part, probabilities=None).columns()) for rows, part in parts)
        return Scores(**gathered(columns, count))

    def columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}


def runner_up(logits: Tensor, closest: Tensor) -> Tensor:
    """The best class other than `closest`, even where two tie."""
    return logits.scatter(1, closest[:, None], -torch.inf).argmax(1)


def _wrong_shape(name: str, values: object, images: int) -> str | None:
    axes = 2 if name in _WITH_A_ROW_EACH else 1
    if not isinstance(values, Tensor):
        actual = f"a {type(values).__name__}"
    elif values.ndim != axes or len(values) != images:
        actual = f"shape {tuple(values.shape)}"
    else:
        return None
    wanted = "a row" if axes == 2 else "one value"
    return f"`{name}` must be a tensor with {wanted} for each of the {images} images, and has {actual}"


def _wrong_values(name: str, values: Tensor, classes: int | None) -> str | None:
    if name in _CLASS_NUMBERS:
        highest = torch.inf if classes is None else classes - 1
        if values.is_floating_point() or values.min() < 0 or values.max() > highest:
            span = f"{values.min():g} to {values.max():g} as {values.dtype}"
            limit = "up" if classes is None else f"to {highest}"
            return f"`{name}` must hold whole class numbers from 0 {limit}, and holds {span}"
    elif values.is_floating_point() and not values.sum(dtype=torch.float32).isfinite():
        return f"`{name}` must be finite, and holds NaN or infinity"
    return None
