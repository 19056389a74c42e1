"""What a random sample of checked images says about the others, with bounds that hold at any sample size.

To find the sure images, ever larger sets of the most certain predictions are tested until a test fails, as in Learn
then Test (Angelopoulos et al., 2021). The tests are strict enough to let a user add to an audit until it passes.

docs/audits.md states the promises, and scripts/evaluation/promises.py simulates them.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ...retrieval.search import Search
from ..core.features import Checked

RISK = 0.1  # The chance that the sure predictions fall short of the precision that was asked for.
INTERVAL = 0.95  # The chance that an interval holds the true share.
LARGEST_SHARE = 2 / 3  # Up to this share of the images, a right answer in an audit never leaves fewer of them sure.
_MONOTONE_UP_TO = 0.75  # The same for the images above a cut. It is larger, since by chance more of them are audited.
_UNSURE_SHARES = np.linspace(0, 0.56, 29)  # Where the cuts lie. Larger ones would give each top-up a fresh try.
_NEIGHBOURS = 5  # Of an audited image. It leaves the audit if most of them were labelled later.


def share_interval(count: int, total: int, others: int) -> tuple[float, float]:
    """From a sample's count to the share among so many `others`, which is itself a draw.

    This is the exact prediction interval, and with very many others it is Clopper and Pearson's.
    """
    from scipy.stats import betabinom

    tail = (1 - INTERVAL) / 2
    others = max(1, others)
    low = betabinom.ppf(tail, others, count, total - count + 1) if count else 0
    high = betabinom.ppf(1 - tail, others, count + 1, total - count) if count < total else others
    return float(low / others), float(high / others)


def significance(errors: np.ndarray) -> np.ndarray:
    """The risk that a test may take which allows so many errors.

    People add to an audit until it passes, and each further error that it allows is another try. With these levels, all
    the tries of an audit of thousands take less than RISK together.
    """
    return RISK / 2 / (1 + errors)


def least_rows(precision: float) -> int:
    """With fewer audited images, no test at all could prove this precision."""
    return math.ceil(math.log(RISK) / math.log(precision))


def rows_needed(precision: float, errors: int = 0) -> int:
    """The fewest audited images that prove this precision on a large target, although so many of them are wrong."""
    from scipy.special import bdtr

    count = max(errors + 1, least_rows(precision))
    level = significance(np.array(errors))
    while bdtr(errors, count, 1 - precision) > level:  # The binomial chance of no more errors than that.
        count += 1
    return count


def least_certainty(certainty: np.ndarray, right: np.ndarray, others: np.ndarray, precision: float) -> float:
    """The certainty from which the `others` are right that often, or infinity if the audit does not show one.

    `certainty` and `right` are the audited images', and `others` are the certainties of the images without an answer.

    Fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021): ever more of the most certain images are
    tested. A cut takes every image that ties with it, audited or not. The cuts do not move as the audit grows, and each
    right answer makes every test easier, so that it never leaves fewer images sure.
    """
    if not len(others):
        return math.inf
    ranked = np.sort(np.concatenate([certainty, others]))
    places = (_UNSURE_SHARES * len(ranked)).astype(int)
    cuts = np.unique(ranked[places])[::-1].tolist()
    cuts[-1] = -math.inf  # The lowest cut takes every image, and any new one too.

    least = math.inf
    most_allowed_so_far = -1
    for cut in cuts:
        is_above = certainty >= cut
        errors = (is_above & ~right).sum()
        allowed = _errors_allowed(int((ranked >= cut).sum()), int(is_above.sum()), precision)
        if errors <= allowed:
            least = cut
        elif allowed > most_allowed_so_far:
            break  # A cut that allows one more error is a new try, whose failure ends the sequence.
        most_allowed_so_far = max(most_allowed_so_far, allowed)
    return least


@lru_cache(1 << 15)
def _errors_allowed(images: int, audited: int, precision: float) -> int:
    """The most errors among the `audited` ones of so many `images` that prove the precision, or -1."""
    errors = np.arange(int((1 - precision) * audited) + 1)
    # Among a few remaining images one error is too many, so the test gets harder again once most are audited. The
    # images must therefore also pass as they would then.
    at_the_end = max(audited, int(_MONOTONE_UP_TO * images))
    now = _chance_if_false(errors, images, audited, precision)
    later = _chance_if_false(errors, images, at_the_end, precision)
    passes = np.maximum(now, later) <= significance(errors)
    passes_before_a_failure = int(np.cumprod(passes).sum())
    return passes_before_a_failure - 1


def _chance_if_false(errors: np.ndarray, images: int, audited: int, precision: float) -> np.ndarray:
    """The chance of so few `errors` in the audit, if the other images had just too many.

    The audit is a sample of a finite set, so this is hypergeometric. Too many is a whole number, and would make the
    test harder by jumps as the others get fewer. The chances lie on a curve through the hardest points instead.
    """
    from scipy.stats import hypergeom

    too_many = max(1, (1 - precision) * (images - audited + 1))
    whole, fraction = divmod(too_many, 1)
    with_fewer = hypergeom.cdf(errors, images, np.minimum(images, errors + whole), audited)
    with_more = hypergeom.cdf(errors, images, np.minimum(images, errors + whole + 1), audited)
    return with_fewer ** (1 - fraction) * with_more**fraction


def still_a_sample(checked: Checked, embedding: Tensor, search: Search) -> Tensor:
    """Which of the checked rows are an audit of the unchecked images.

    Labels from a file may have been chosen around an earlier audit, as those of a named group are. An audited image
    that lies among such labels stands for none of the unchecked images.
    """
    audit = checked.rows[checked.audited]
    if checked.rounds is None or not len(audit):
        return checked.audited
    rest = torch.ones_like(checked.labels, dtype=torch.bool).index_fill_(0, audit, False)
    _, nearest = search.nearest(embedding[audit], embedding[rest], _NEIGHBOURS)
    came_later = checked.rounds[rest][nearest] > checked.rounds[audit, None]
    stays = came_later.float().mean(1) < 0.5
    return checked.audited.masked_scatter(checked.audited, stays)
