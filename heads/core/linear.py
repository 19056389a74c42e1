"""The linear algebra that the methods share: class means, ridge regression and principal directions."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.sums import sums_by


def quickest_type(device: torch.device) -> torch.dtype:
    """For products that need few digits. A CPU that has bf16 is four times as fast in it, and a GPU has no need."""
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, dimension), with zeros for a class that has no rows."""
    sums = sums_by(labels, rows, classes)
    return sums / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most so many rows, at a regular stride. Rows are in hash order, so this is a fair sample."""
    return rows[:: max(1, -(-len(rows) // most))]


def distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of the distinct rows, in order, and each row's place among those."""
    return distinct_values(_keys(rows))


def distinct_values(values: Tensor) -> tuple[Tensor, Tensor]:
    """The same for one number a row: where each first occurs, in order, and each row's place among those."""
    kinds = values.unique(return_inverse=True)[1]
    return first_of_each(kinds)[kinds].unique(return_inverse=True)


def find_rows(rows: Tensor, among: Tensor) -> Tensor:
    """Each row's place `among` others, or -1. Rounding makes no row another, but may rarely hide one."""
    keys, order = _keys(among).sort()
    places = order[torch.searchsorted((keys[1:] + keys[:-1]) / 2, _keys(rows))]
    return torch.where((rows - among[places]).abs().amax(1) < 1e-5, places, -1)


def _keys(rows: Tensor) -> Tensor:
    """One number for each row: its length along a fixed random direction."""
    probe = torch.randn(rows.shape[1], generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(rows.device)
    return torch.cat([(part * probe).sum(1) for part in rows.split(16384)])


def first_of_each(kinds: Tensor) -> Tensor:
    """For kinds that count from 0 without a gap: the first place of each."""
    places = torch.arange(len(kinds), device=kinds.device)
    return torch.bincount(kinds).scatter_reduce_(0, kinds, places, "amin", include_self=False)


def balanced_weights(labels: Tensor) -> Tensor:
    """Each class's rows weigh 1 together."""
    return 1 / torch.bincount(labels)[labels]


def place_in_class(labels: Tensor) -> Tensor:
    """For sorted labels: how many rows of its class come before each row."""
    sizes = torch.bincount(labels)
    return torch.arange(len(labels), device=labels.device) - (sizes.cumsum(0) - sizes)[labels]


def ridge(rows: Tensor, weights: Tensor, moments: Tensor, penalty: float) -> Tensor:
    """Weighted ridge regression: (dimension, outputs), given `moments` = Σ weight · row ⊗ output."""
    gram = (rows.T @ (rows * weights[:, None])).double()
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, moments.double()).float()


def class_directions(rows: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """A ridge classifier's weights (dimension, classes), each at unit length."""
    means = class_means(rows, labels, int(labels.max()) + 1)
    return normalize(ridge(rows, balanced_weights(labels), means.T, penalty), dim=0)


def best_two(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best score, its second best, and its best class."""
    tops = [(part @ weights).topk(2) for part in rows.split(16384)]
    values = torch.cat([top.values for top in tops])
    return values[:, 0], values[:, 1], torch.cat([top.indices[:, 0] for top in tops])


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
    values = variances.flip(0).clamp_min(0).sqrt().float()
    directions = basis @ turns.flip(1).float()
    kept = max(1, min(count, int((values > 1e-4 * values[0]).sum())))
    directions = directions[:, :kept]
    signs = directions.gather(0, directions.abs().argmax(0, keepdim=True)).sign()
    return directions * signs, values[:kept]


def shrinking(scatter: Tensor, strength: float) -> Tensor:
    """A square map that shrinks each direction by how much of the (dimension, dimension) `scatter` lies along it."""
    variances, turns = torch.linalg.eigh(scatter.double() / scatter.diagonal().mean().clamp_min(1e-9))
    # Turning back makes the map unique, where near-equal variances leave their directions open.
    return ((turns / (1 + strength * variances.clamp_min(0)).sqrt()) @ turns.T).float()
