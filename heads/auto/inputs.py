"""Scaling the backbones' features, so that no backbone or layer outweighs another."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.features import Parts
from .space import Sample


class Piece(NamedTuple):
    """The columns that hold one backbone's final features, or its middle ones."""

    start: int
    stop: int
    rooted: bool  # Whether their square roots are taken.
    length: float  # Each row of the piece is scaled to this.


@dataclass(frozen=True)
class Inputs:
    """`pieces` stores a `Piece` in each row.

    `usual` is the target's mean row after scaling. It stands in where a new image has no middle features.
    """

    pieces: Tensor
    usual: Tensor

    @classmethod
    def fit(cls, sample: Sample, parts: Parts, middle: float) -> "Inputs":
        """Every backbone varies as much as another. Its middle features vary `middle` times as much as its final."""
        pieces = []
        usual = []
        start = 0
        for width, wanted_spread in _widths_and_spreads(parts, middle):
            stop = start + width
            source = sample.source[:, start:stop]
            target = sample.target[:, start:stop]
            # After a ReLU, a few large features would outweigh all the others.
            rooted = bool(source.min() >= 0) and bool(target.min() >= 0)
            source_mean = _scaled(source, rooted).mean(0)
            target_mean = _scaled(target, rooted).mean(0)
            variance = _variance_around(source_mean) + _variance_around(target_mean)
            length = wanted_spread / max(1e-6, variance) ** 0.5
            pieces.append(Piece(start, stop, rooted, length))
            usual.append(length * target_mean)
            start = stop
        return cls(sample.source.new_tensor(pieces), torch.cat(usual))

    def __call__(self, features: Tensor) -> Tensor:
        """Scale (..., dimension) features, and fill in the pieces that they lack."""
        scaled = []
        for piece in self._pieces():
            columns = slice(piece.start, piece.stop)
            if piece.stop <= features.shape[-1]:
                scaled.append(_scaled(features[..., columns], piece.rooted, piece.length))
            else:
                scaled.append(self.usual[columns].expand(*features.shape[:-1], -1))
        return torch.cat(scaled, -1) if len(scaled) > 1 else scaled[0]

    def _pieces(self) -> list[Piece]:
        stored = self.pieces.tolist()
        return [Piece(int(start), int(stop), bool(rooted), length) for start, stop, rooted, length in stored]


def _widths_and_spreads(parts: Parts, middle: float) -> list[tuple[int, float]]:
    """For each piece, its number of columns and how much it is to vary. All final features precede all middle ones."""
    together = (1 + middle**2) ** 0.5
    finals = []
    middles = []
    for final_width, middle_width in parts:
        if middle_width:
            finals.append((final_width, 1 / together))
            middles.append((middle_width, middle / together))
        else:
            finals.append((final_width, 1.0))
    return finals + middles


def _variance_around(mean: Tensor) -> float:
    """The total variance of unit-length rows that have this mean."""
    return 1 - float(mean.square().sum())


def _scaled(rows: Tensor, rooted: bool, length: float = 1.0) -> Tensor:
    """The rows, or their roots, at this length. It takes few passes, since a whole target goes through here."""
    if not rooted:
        return rows * (length / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-12))
    rows = rows.clamp_min(0)
    return rows.mul_(length**2 / rows.sum(-1, keepdim=True).clamp_min(1e-24)).sqrt_()
