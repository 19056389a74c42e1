"""What a random sample of checked images says about the others, with bounds that hold at any sample size."""

import math

import numpy as np

RISK = 0.1  # The chance that the sure predictions fall short of the precision that was asked for.
INTERVAL = 0.95


def share_interval(count: int, total: int, others: int) -> tuple[float, float]:
    """From a sample's count to the share among so many `others`, which is itself a draw.

    This is the exact prediction interval, and with very many others it is Clopper and Pearson's.
    """
    from scipy.stats import betabinom

    tail, others = (1 - INTERVAL) / 2, max(1, others)
    low = betabinom.ppf(tail, others, count, total - count + 1) if count else 0
    high = betabinom.ppf(1 - tail, others, count + 1, total - count) if count < total else others
    return float(low / others), float(high / others)


def rows_needed(precision: float, errors: int = 0) -> int:
    """The fewest audited images that prove this precision although so many of them are wrong."""
    from scipy.special import bdtr

    count = max(errors + 1, math.floor(math.log(RISK) / math.log(precision)))
    while bdtr(errors, count, 1 - precision) > RISK:
        count += 1
    return count


def least_certainty(certainty: np.ndarray, right: np.ndarray, precision: float) -> float:
    """The certainty from which predictions are right that often, or infinity if the audit does not show one.

    Fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021): ever more of the most certain images are
    tested, and the first failure ends it, so the risk is spent only once.
    """
    from scipy.special import bdtr

    order = np.argsort(-certainty, kind="stable")
    errors, counts = np.cumsum(~right[order]), np.arange(1, len(order) + 1)
    # Only the counts at which one more error is allowed are worth a test, and then the whole sample.
    allowed, tested = 0, []
    for count in counts.tolist():
        if bdtr(allowed, count, 1 - precision) <= RISK:
            tested.append((count, allowed))
            allowed += 1
    if tested:
        tested.append((len(order), allowed - 1))
    least = math.inf
    for count, most in tested:
        if errors[count - 1] > most:
            break
        least = float(certainty[order[count - 1]]) if count < len(order) else -math.inf
    return least
