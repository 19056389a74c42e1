"""Label Studio's rectangles, which are in percent of the image's sides."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .boxes import Region, upright_around


def region_of(name: str, value: Mapping[str, Any], result: Mapping[str, Any]) -> Region:
    """A turned rectangle gives the upright box around it. The `result` has the size at which the image was shown."""
    width, height = float(result.get("original_width") or 0), float(result.get("original_height") or 0)
    size = (width, height) if width > 0 and height > 0 else None
    sides = 2 * (size or (1, 1))
    rectangle = [float(value[key]) * side / 100 for key, side in zip(("x", "y", "width", "height"), sides, strict=True)]
    left, top, right, bottom = upright_around(*rectangle, float(value.get("rotation") or 0))  # type: ignore[call-arg]
    return Region(name, (left, top, right, bottom), size, relative=size is None)


def rectangles_in(cell: str, line: int = 0) -> list[tuple[Region, list[str]]]:
    """A cell of the CSV or of JSON-MIN. Those give a rectangle no id, so it gets its row's number and its own."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        if cell.startswith("[{"):
            return [
                (region_of(f"{line}-{number}", value, value), list(map(str, value.get("rectanglelabels", ()))))
                for number, value in enumerate(json.loads(cell))
            ]
    return []
