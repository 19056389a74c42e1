"""The values of Label Studio's answers, which are the same in its JSON, JSON-MIN and CSV."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..boxes import Region, around, from_corner, size_of, turned
from ..class_names import NO_LABEL, TAXONOMY_STEP, leaf_of
from ..rows import OTHER_SHAPE, Row

Value = Mapping[str, Any]


def is_a_shape(value: Value) -> bool:
    return "x" in value or "points" in value or "rle" in value


def labels_in(value: Value) -> list[str]:
    """Of choices, of a shape or of a taxonomy. A branch says nothing more than a leaf on it that is also chosen."""
    paths = [TAXONOMY_STEP.join(map(str, path)) for path in value.get("taxonomy", ())]
    leaves = [path for path in paths if not any(other.startswith(path + TAXONOMY_STEP) for other in paths)]
    plain = [labels for key, labels in value.items() if key == "choices" or key.endswith("labels")]
    return [*leaves, *(str(label) for labels in plain for label in labels)]


def row_of(whole: Row, name: str, value: Value, result: Value) -> Row:
    """A shape is in percent of its image's sides. The `result` has the size at which the image was shown."""
    if not is_a_shape(value):
        return whole._replace(labels=labels_in(value))
    size = size_of(result.get("original_width"), result.get("original_height"))
    across, down = (side / 100 for side in size or (1, 1))
    if "height" in value:
        corner = float(value["x"]) * across, float(value["y"]) * down
        edges = from_corner(*corner, float(value["width"]) * across, float(value["height"]) * down)
        edges = turned(edges, float(value.get("rotation") or 0), corner)
    elif "points" in value:
        edges = around(*(number for x, y in value["points"] for number in (x * across, y * down)))
    else:
        return whole._replace(left_out=OTHER_SHAPE)
    return whole._replace(labels=labels_in(value), region=Region(name, edges, size, relative=size is None))


def rows_in(cell: str, whole: Row) -> list[Row]:
    """Of a table's cell. One choice is written as it is, and all else as JSON, in which a shape has no id."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if cell.startswith(("{", "[")):
            values = json.loads(cell)
            values = values if isinstance(values, list) else [values]
            if not any(isinstance(value, dict) for value in values):
                return [whole._replace(labels=list(map(str, values)))]
            rows = [row_of(whole, f"{whole.line}-{place}", value, value) for place, value in enumerate(values)]
            if any(row.labels or row.region or row.left_out for row in rows):
                return [whole, *rows]
    return [whole._replace(labels=[cell] if cell and cell.lower() not in NO_LABEL else [])]


def choices_in(cell: str) -> list[str]:
    return [leaf_of(label) for row in rows_in(cell, Row(0, "")) if not row.region for label in row.labels]
