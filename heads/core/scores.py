"""What a head says of each image."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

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

    def __getitem__(self, rows: Tensor | slice) -> "Scores":
        return Scores(**{name: values[rows] for name, values in self.columns().items()})

    def prediction(self, threshold: float) -> Tensor:
        """Each image's class, or UNKNOWN."""
        return torch.where(self.unknown_score > threshold, UNKNOWN, self.closest)

    def broken_rule(self, images: int, classes: int | None = None) -> str | None:
        """What is wrong with these as a method's scores of so many images, if anything."""
        for name, values in self.columns().items():
            axes = 2 if name in ("embedding", "attributes", "unsmoothed") else 1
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
        """Join parts, each given with its row numbers."""
        return Scores(**gathered(((rows, part.columns()) for rows, part in parts), count))

    def columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}


def runner_up(logits: Tensor, closest: Tensor) -> Tensor:
    """The best class other than `closest`, even where two tie."""
    return logits.scatter(1, closest[:, None], -torch.inf).argmax(1)
