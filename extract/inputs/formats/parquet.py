"""Hugging Face's Parquet files, which hold the images themselves beside their labels."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...files.archives import Parquet, open_archive
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling
from .records import PARQUET_METADATA, as_cell
from .table_rows import labelling_of
from .tables import Table

_PLAIN_TYPE = re.compile(r"(list<\w+: )?(u?int\d+|bool|(large_)?string)>?|double|float|dictionary<.*")
_NO_LABEL = -1  # In a ClassLabel column.


def recognises(file: LabelFile) -> bool:
    if not file.path.is_file() or file.path.name == PARQUET_METADATA:
        return False
    return bool(open_archive(file.path).sizes)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """A ClassLabel column holds numbers, whose names are in the file's metadata."""
    archive = open_archive(file.path)
    assert isinstance(archive, Parquet)
    schema = archive.file.schema_arrow
    features = _features(schema)

    columns = {}
    for field in schema:
        if _may_hold_labels(field):
            names = _class_names(features.get(field.name))
            values = archive.file.read([field.name]).column(0).to_pylist()
            columns[field.name] = [as_cell(_named(value, names)) for value in values]
    paths = archive.sizes
    rows = {line: list(cells) for line, cells in enumerate(zip(paths, *columns.values(), strict=True), 1)}
    table = Table(file.path, ["", *columns], rows, image_column=0, holds_json=True)

    class_labels = [name for name in columns if _class_names(features.get(name))]
    has_a_named_column = table.find(choice.column or "label") or table.find("labels")
    if len(class_labels) == 1 and not has_a_named_column:
        labelling = labelling_of(table, replace(choice, column=class_labels[0]))
        return replace(labelling, chosen=False)  # It was not the user who named the column.
    return replace(labelling_of(table, choice), numbers="kept")


def _features(schema: Any) -> Mapping[str, Any]:
    """What Hugging Face says of each column."""
    with suppress(ValueError, KeyError, TypeError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return {}


def _may_hold_labels(field: Any) -> bool:
    """Other columns may be large, and are not read."""
    is_plain = bool(_PLAIN_TYPE.fullmatch(str(field.type)))
    return is_plain or "box" in f"{field.name} {field.type}".lower()


def _class_names(feature: Any) -> Sequence[str]:
    """The names of a ClassLabel, or of a list of them. Any other feature has none."""
    with suppress(KeyError, TypeError, AttributeError):
        return feature.get("feature", feature)["names"]
    return ()


def _named(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if type(value) is not int:  # `isinstance` would take a bool too.
        return value
    if value == _NO_LABEL:
        return None
    return names[value] if 0 <= value < len(names) else value
