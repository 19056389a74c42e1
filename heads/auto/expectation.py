"""What the user knows of the share of unknowns, as a prior on where the threshold lies."""

import math
import re

from torch import Tensor

from ..core.errors import MethodError

ANY = "any"
_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:e-\d+)?)\s*(%?)\s*"
_FORMS = (_NUMBER, rf"{_NUMBER}(?:-|–|to){_NUMBER}", rf"[(\[]{_NUMBER},{_NUMBER}[)\]]")
_ROUGHLY = 1.25  # A single share is a guess, so its odds may be off by this factor.
_MOST_SHIFT = 2.5  # In log-odds. Images that are clearer than this keep their answer, whatever was expected.


def spelt(typed: str) -> str:
    """A share, a range or a pair of shares, in the one form that a run records."""
    text = typed.strip().lower()
    if text in (ANY, "none"):
        return ANY
    if match := next(filter(None, (re.fullmatch(form, text) for form in _FORMS)), None):
        numbers = match.groups()[::2]
        signs = match.groups()[1::2]
        # In 2-20%, the last sign serves both numbers.
        wholes = [100 if sign or signs[-1] else 1 for sign in signs]
        shares = [float(number) / whole for number, whole in zip(numbers, wholes, strict=True)]
        if shares[0] <= shares[-1] <= 1:
            return "-".join(f"{share:.6f}".rstrip("0").rstrip(".") for share in shares)
    raise MethodError(
        f"The expected share of unknowns cannot be '{typed}'. Give a share from 0 to 1, such as 0.05, or a range "
        "with the lower share first, such as 0.02-0.2."
    )


def bounds(expected: str) -> tuple[float, float]:
    """The least and the greatest share that agree with what `spelt` returned."""
    if expected == ANY:
        return 0.0, 1.0
    shares = [float(share) for share in expected.split("-")]
    if len(shares) == 2:
        return shares[0], shares[1]
    low, high = (factor * shares[0] / (factor * shares[0] + 1 - shares[0]) for factor in (1 / _ROUGHLY, _ROUGHLY))
    return low, high


def expected_threshold(unknown_score: Tensor, threshold: float, expected: str) -> tuple[float, bool]:
    """The nearest threshold that rejects an expected share, and whether the images allowed it to move that far."""
    (low, high) = bounds(expected)
    count = len(unknown_score)
    rejected = int((unknown_score > threshold).sum())
    wanted = min(max(rejected, round(low * count)), round(high * count))
    if high == 0 or low == 1:
        return (1.0 if high == 0 else 0.0), True
    if wanted == rejected:
        return threshold, True
    ranked = [1.0, *unknown_score.sort(descending=True).values.tolist(), 0.0]
    needed = (ranked[wanted] + ranked[wanted + 1]) / 2
    least, most = (shifted(threshold, shift) for shift in (-_MOST_SHIFT, _MOST_SHIFT))
    return min(max(needed, least), most), least <= needed <= most


def shifted(probability: float, log_odds: float) -> float:
    raised = probability * math.exp(log_odds)
    return raised / (raised + 1 - probability)
