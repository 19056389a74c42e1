"""The values of Label Studio's answers, which are the same in its JSON, JSON-MIN and CSV."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..boxes import Region, from_corner, from_points, rotated, size_of
from ..class_names import NO_LABEL, TAXONOMY_STEP, leaf_of
from ..label_file import OTHER_SHAPE, Row

Value = Mapping[str, Any]


def is_a_shape(value: Value) -> bool:
    return "x" in value or "points" in value or "rle" in value


def row_of(whole: Row, region_id: str, value: Value, result: Value) -> Row:
    """The row of one answer about the `whole` image. The `result` has the size at which the image was shown."""
    if not is_a_shape(value):
        return whole._replace(labels=_labels_in(value))

    # A shape is in percent of its image's sides. It becomes pixels, or shares if the size is not known.
    size = size_of(result.get("original_width"), result.get("original_height"))
    x_scale, y_scale = (side / 100 for side in size or (1, 1))
    if "height" in value:
        left = float(value["x"]) * x_scale
        top = float(value["y"]) * y_scale
        width = float(value["width"]) * x_scale
        height = float(value["height"]) * y_scale
        degrees = float(value.get("rotation") or 0)
        edges = rotated(from_corner(left, top, width, height), degrees, pivot=(left, top))
    elif "points" in value:
        coordinates = []
        for x, y in value["points"]:
            coordinates += [x * x_scale, y * y_scale]
        edges = from_points(*coordinates)
    else:
        return whole._replace(left_out=OTHER_SHAPE)

    region = Region(region_id, edges, size, relative=size is None)
    return whole._replace(labels=_labels_in(value), region=region)


def rows_in(cell: str, whole: Row) -> list[Row]:
    """The rows in a table's cell. Label Studio writes one choice as it is, and all else as JSON."""
    if cell.startswith(("{", "[")):
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            if rows := _rows_in_json(json.loads(cell), whole):
                return rows
    has_a_label = bool(cell) and cell.lower() not in NO_LABEL
    return [whole._replace(labels=[cell] if has_a_label else [])]


def choices_in(cell: str) -> list[str]:
    """The labels that a table's cell gives the whole image."""
    rows = [row for row in rows_in(cell, Row(0, "")) if not row.region]
    return [leaf_of(label) for row in rows for label in row.labels]


def _rows_in_json(parsed: Any, whole: Row) -> list[Row]:
    """The rows of a list of labels or of answers. Any other JSON gives none."""
    values = parsed if isinstance(parsed, list) else [parsed]
    if not any(isinstance(value, dict) for value in values):
        return [whole._replace(labels=[str(value) for value in values])]

    # In a cell, a shape has no id, and holds its image's size itself.
    rows = [row_of(whole, f"{whole.line}-{place}", value, result=value) for place, value in enumerate(values)]
    if any(row.labels or row.region or row.left_out for row in rows):
        return [whole, *rows]
    return []


def _labels_in(value: Value) -> list[str]:
    """The labels of a taxonomy, of choices or of a shape."""
    labels = []
    paths = [TAXONOMY_STEP.join(map(str, levels)) for levels in value.get("taxonomy", ())]
    for path in paths:
        # A branch says nothing more than a leaf on it that is also chosen.
        if not any(other.startswith(path + TAXONOMY_STEP) for other in paths):
            labels.append(path)
    for key, names in value.items():
        if key == "choices" or key.endswith("labels"):
            labels += map(str, names)
    return labels
