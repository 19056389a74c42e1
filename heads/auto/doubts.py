"""What the default head says about how far to trust it."""

from torch import Tensor

TEMPERATURE = 0.1  # Of the softmax behind `confidence`. Scores are cosines, and classes differ by a few tenths.
_MOSTLY_UNKNOWN = 0.65  # Targets with no known class pass this, and few with some do.
_FEW_IMAGES = 50


def unknown_range(unknown_score: Tensor) -> tuple[float, float]:
    return 0.0, 1.0


def warnings_for(unclear: bool, rejected: float, images: int) -> list[str]:
    warnings = []
    if unclear:
        warnings.append(
            "Few target images match any source class clearly, so do not trust these predictions. Either the domains "
            "share no class, or they are too far apart for this backbone. Check 40 images with `unida review`, try "
            "--backbone facebook/dinov2-small, or train with --end-to-end."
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
