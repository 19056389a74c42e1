"""What the default head says about how far to trust it. scripts/field_score.py measures how true that is."""

from torch import Tensor

from ..core.findings import Advice, Step

_SURELY_UNKNOWN = 0.95  # An unknown score.
_SURELY_KNOWN = 0.03
_MISJUDGED = 0.03  # A share of the target that may be surely and wrongly judged, as look-alikes are.
_MOSTLY_UNKNOWN = 0.65  # Targets with no known class pass this share of rejected images, and few with some do.
_FEW_IMAGES = 50  # The levels are quantiles of the target, and with fewer images the clear one rests on one or two.

FAR_APART = Advice(
    "Few target images match any source class clearly, so these predictions may be poor. Either the domains share no "
    "class, or they are too far apart for these features.",
    Step.STRONGER_FEATURES,
    Step.REVIEW,
    once_checked="The domains are far apart, so these predictions lean on your checked labels.",
)
LOOK_ALIKES = Advice(
    "The domains match well, but many of these predictions are in doubt. Some classes look much alike, or new classes "
    "look like known ones.",
    Step.REVIEW,
    Step.STRONGER_FEATURES,
    once_checked="",
)


def unknown_range(unknown_score: Tensor) -> tuple[float, float]:
    """Bounds on the share of unknowns: from the surely unknown images to all that are not surely known, with room."""
    low = float((unknown_score > _SURELY_UNKNOWN).float().mean())
    high = float((unknown_score > _SURELY_KNOWN).float().mean())
    room = _MISJUDGED + 1 / len(unknown_score)
    return max(0.0, low - room), min(1.0, high + room)


def against_expectation(expected: str, rejected: float) -> Advice:
    text = (
        f"You expected a share of {expected} to be unknown, but the images are too clear to agree: {rejected:.0%} are."
    )
    return Advice(text, Step.LOOK, Step.FIX_THE_SHARE, once_checked="")


def warnings_for(in_doubt: Advice | None, rejected: float, images: int) -> list[str]:
    """The warnings for a run that `rejected` this share of so many distinct `images`."""
    warnings: list[str] = []
    if in_doubt:
        warnings.append(in_doubt)
    elif rejected > _MOSTLY_UNKNOWN:
        text = "Most target images match no source class. If the domains share none, the rest are only look-alikes."
        warnings.append(Advice(text, Step.LOOK, least_unknown=_MOSTLY_UNKNOWN))
    if images < _FEW_IMAGES:
        text = (
            f"The target has only {images} distinct {'images' if images > 1 else 'image'}, too few to place the "
            "threshold between known and unknown well."
        )
        warnings.append(Advice(text, Step.MORE_IMAGES, Step.FIX_THE_SHARE))
    return warnings
