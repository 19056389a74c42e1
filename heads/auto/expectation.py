"""What the user knows of the share of unknowns, as a prior on where the threshold lies."""

import math
import re

from torch import Tensor

from ..core.errors import MethodError

ANY = "any"
_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:e-\d+)?)\s*(%?)\s*"  # Two groups: the number, and its percent sign if any.
_FORMS = (
    _NUMBER,  # 0.05
    rf"{_NUMBER}(?:-|–|to){_NUMBER}",  # 2-20%
    rf"[(\[]{_NUMBER},{_NUMBER}[)\]]",  # (0.02, 0.2)
)
_ROUGHLY = 1.25  # A single share is a guess, so its odds may be off by this factor.
_MOST_SHIFT = 2.5  # In log-odds. Images that are clearer than this keep their answer, whatever was expected.


def canonical_share(typed: str) -> str:
    """A share, a range or a pair of shares, in the one form that a run records."""
    text = typed.strip().lower()
    if text in (ANY, "none"):
        return ANY
    shares = _parse_shares(text)
    if shares and shares[0] <= shares[-1] <= 1:
        return "-".join(f"{share:.6f}".rstrip("0").rstrip(".") for share in shares)
    raise MethodError(
        f"The expected share of unknowns cannot be '{typed}'. Give a share from 0 to 1, such as 0.05, or a range "
        "with the lower share first, such as 0.02-0.2."
    )


def share_bounds(expected: str) -> tuple[float, float]:
    """The least and the greatest share that agree with a `canonical_share`."""
    if expected == ANY:
        return 0.0, 1.0
    shares = [float(share) for share in expected.split("-")]
    if len(shares) == 2:
        return shares[0], shares[1]
    return _times_the_odds(shares[0], 1 / _ROUGHLY), _times_the_odds(shares[0], _ROUGHLY)


def expected_threshold(unknown_score: Tensor, threshold: float, expected: str) -> tuple[float, bool]:
    """The nearest threshold that rejects an expected share, and whether the images allowed it to move that far."""
    low, high = share_bounds(expected)
    if high == 0:
        return 1.0, True
    if low == 1:
        return 0.0, True

    count = len(unknown_score)
    rejected = int((unknown_score > threshold).sum())
    wanted = min(max(rejected, round(low * count)), round(high * count))
    if wanted == rejected:
        return threshold, True

    ranked = [1.0, *unknown_score.sort(descending=True).values.tolist(), 0.0]
    needed = (ranked[wanted] + ranked[wanted + 1]) / 2
    least = _times_the_odds(threshold, math.exp(-_MOST_SHIFT))
    most = _times_the_odds(threshold, math.exp(_MOST_SHIFT))
    return min(max(needed, least), most), least <= needed <= most


def _parse_shares(text: str) -> list[float]:
    """The one or two numbers in the text, or none if it has none of the forms."""
    for form in _FORMS:
        if match := re.fullmatch(form, text):
            numbers = match.groups()[::2]
            signs = match.groups()[1::2]
            # In 2-20%, the last sign serves both numbers.
            wholes = [100 if sign or signs[-1] else 1 for sign in signs]
            return [float(number) / whole for number, whole in zip(numbers, wholes, strict=True)]
    return []


def _times_the_odds(probability: float, factor: float) -> float:
    """The probability whose odds are `factor` times this one's."""
    raised = factor * probability
    return raised / (raised + 1 - probability)
