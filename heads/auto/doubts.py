"""What the default head says about how far to trust it. scripts/field_score.py measures how true that is."""

from torch import Tensor

from ..findings import REVIEW, STRONGER

TEMPERATURE = 0.1  # Of the softmax behind `confidence`. Scores are cosines, and classes differ by a few tenths.
_SURELY_UNKNOWN, _SURELY_KNOWN = 0.95, 0.1  # Unknown scores.
_UNSEEN = 0.03  # A share of the target that may be surely and wrongly judged, as look-alikes are.
_UNCLEAR = 0.42  # Of the mean of 4 u (1 - u), which is 1 where every unknown score u is a half.
_MOSTLY_UNKNOWN = 0.65  # Targets with no known class pass this, and few with some do.
_FEW_IMAGES = 50


def unknown_range(unknown_score: Tensor) -> tuple[float, float]:
    """From the images that are surely unknown to all that are not surely known, with room for what cannot be seen."""
    low, high = (float((unknown_score > level).float().mean()) for level in (_SURELY_UNKNOWN, _SURELY_KNOWN))
    room = _UNSEEN + 1 / len(unknown_score)
    return max(0.0, low - room), min(1.0, high + room)


def is_unclear(unknown_score: Tensor) -> bool:
    return float((4 * unknown_score * (1 - unknown_score)).mean()) > _UNCLEAR


def warnings_for(unclear: bool, rejected: float, images: int) -> list[str]:
    warnings = []
    if unclear:
        warnings.append(
            "Few target images match any source class clearly, so do not trust these predictions. Either the domains "
            "share no class, or they are too far apart for this backbone. "
            f"{REVIEW}{STRONGER} or train with --end-to-end."
        )
    elif rejected > _MOSTLY_UNKNOWN:
        warnings.append(
            "Most target images match no source class. If the domains share none, the rest are only look-alikes: "
            "check them in the report."
        )
    if images < _FEW_IMAGES:
        warnings.append(
            f"The target has only {images} distinct {'images' if images > 1 else 'image'}, too few to place the "
            "threshold between known and unknown well. Add more, or set --reject."
        )
    return warnings
