"""What a random sample of checked images says about the others, with bounds that hold at any sample size."""

import math

import numpy as np
import torch
from torch import Tensor

from ...retrieval.search import Search
from ..core.features import UNCHECKED, Checked

RISK = 0.1  # The chance that the sure predictions fall short of the precision that was asked for.
INTERVAL = 0.95
_CUTS = np.arange(0.3, 1.001, 0.02)  # Shares that may be sure. Smaller ones would give each top-up a fresh try.
_NEIGHBOURS = 5


def share_interval(count: int, total: int, others: int) -> tuple[float, float]:
    """From a sample's count to the share among so many `others`, which is itself a draw.

    This is the exact prediction interval, and with very many others it is Clopper and Pearson's.
    """
    from scipy.stats import betabinom

    tail, others = (1 - INTERVAL) / 2, max(1, others)
    low = betabinom.ppf(tail, others, count, total - count + 1) if count else 0
    high = betabinom.ppf(1 - tail, others, count + 1, total - count) if count < total else others
    return float(low / others), float(high / others)


def level(errors: np.ndarray) -> np.ndarray:
    """The risk that a test may take which allows so many errors.

    People add to an audit until it passes, and each further error that it allows is another try. With these levels, all
    the tries of an audit of thousands take less than RISK together.
    """
    return RISK / 2 / (1 + errors) ** 0.7


def least_rows(precision: float) -> int:
    """With fewer audited images, no test at all could prove this precision."""
    return math.ceil(math.log(RISK) / math.log(precision))


def rows_needed(precision: float, errors: int = 0) -> int:
    """The fewest audited images that prove this precision on a large target, although so many of them are wrong."""
    from scipy.special import bdtr

    count = max(errors + 1, least_rows(precision))
    while bdtr(errors, count, 1 - precision) > level(np.array(errors)):
        count += 1
    return count


def least_certainty(certainty: np.ndarray, right: np.ndarray, others: np.ndarray, precision: float) -> float:
    """The certainty from which the `others` are right that often, or infinity if the audit does not show one.

    Fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021): ever more of the most certain images are
    tested, and the first failure ends it. A cut takes every image that ties with it, audited or not. The audit and the
    others above a cut are one finite set, of which the audit is a sample, so the tests are hypergeometric.
    """
    from scipy.stats import hypergeom

    if not len(others):
        return math.inf
    ranked = np.sort(others)[::-1]
    cuts = np.unique(ranked[np.ceil(_CUTS * len(others)).astype(int).clip(1, len(others)) - 1])[::-1]
    cuts[-1] = -math.inf
    audited, errors = ((certainty[kept] >= cuts[:, None]).sum(1) for kept in (slice(None), ~right))
    rest = len(others) - np.searchsorted(ranked[::-1], cuts)
    # For each cut and number of errors: the chance of so few, if the others had one more error than they may.
    counts = np.arange(int((1 - precision) * len(certainty)) + 1)
    too_many = np.floor((1 - precision) * rest + 1e-9).astype(int)[:, None] + 1 + counts
    chances = hypergeom.cdf(counts, (audited + rest)[:, None], too_many, audited[:, None])
    allowed = np.cumprod(chances <= level(counts), axis=1).sum(1) - 1
    least, most = math.inf, -1
    for place, cut in enumerate(cuts.tolist()):
        # Only a cut that allows one more error is worth a test, and then the whole sample.
        if allowed[place] > most or place == len(cuts) - 1:
            if errors[place] > allowed[place]:
                break
            least, most = cut, allowed[place]
    return least


def still_a_sample(checked: Checked, embedding: Tensor, search: Search) -> Tensor:
    """Which of the checked rows are an audit of the unchecked images.

    An audited image among images that were labelled otherwise, as a named group's are, stands for none of those.
    """
    if checked.audited.all() or not checked.audited.any():
        return checked.audited
    rest = torch.ones_like(checked.labels, dtype=torch.bool).index_fill_(0, checked.rows[checked.audited], False)
    nearest = search.nearest(embedding[checked.rows[checked.audited]], embedding[rest], _NEIGHBOURS)[1]
    covered = (checked.labels[rest][nearest] != UNCHECKED).float().mean(1) > 0.5
    return checked.audited.masked_scatter(checked.audited, ~covered)
