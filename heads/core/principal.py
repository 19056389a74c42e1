"""Principal directions of two domains, from a bounded sample."""

import torch
from torch import Tensor


def principal_directions(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The top right singular vectors (dimension, at most `count`) of `rows`, and their singular values.

    Subspace iteration with a fixed start: several times quicker than a full decomposition, and repeatable.
    Directions with no variance are left out.
    """
    size = min(count + 32, *rows.shape)
    basis = torch.randn(rows.shape[1], size, generator=torch.Generator().manual_seed(0)).to(rows.device)
    for _ in range(3):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    reduced = (rows @ basis).double()
    variances, turns = torch.linalg.eigh(reduced.T @ reduced)
    values, directions = variances.flip(0).clamp_min(0).sqrt().float(), basis @ turns.flip(1).float()
    kept = max(1, min(count, int((values > 1e-4 * values[0]).sum())))
    directions = directions[:, :kept]
    signs = directions.gather(0, directions.abs().argmax(0, keepdim=True)).sign()
    return directions * signs, values[:kept]


def shrinking(scatter: Tensor, strength: float) -> Tensor:
    """A square map that shrinks each direction by how much of the (dimension, dimension) `scatter` lies along it."""
    variances, turns = torch.linalg.eigh(scatter.double() / scatter.diagonal().mean().clamp_min(1e-9))
    # Turning back makes the map unique, where near-equal variances leave their directions open.
    return ((turns / (1 + strength * variances.clamp_min(0)).sqrt()) @ turns.T).float()
