"""Tables that are kept as JSON or as Parquet."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...errors import some
from ...files.archives import Parquet, open_archive, parquet_file
from ...files.tables import column_key
from ..array_files import as_name
from ..class_names import PATH_COLUMNS
from ..finding import NamesNoImages, is_address
from ..label_choice import LabelChoice
from ..rows import LabelFile, Labelling
from .label_columns import Table, labelling_of

_PLAIN_TYPE = re.compile(r"(list<\w+: )?(u?int\d+|bool|(large_)?string)>?|double|float|dictionary<.*")


def as_cell(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else as_name(value)


def are_records(file: LabelFile) -> bool:
    if file.path.suffix.lower() == ".parquet":
        return file.path.name == "metadata.parquet"
    return isinstance(file.json, list) and any(isinstance(record, dict) for record in file.json[:1])


def from_records(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Hugging Face's metadata, or Label Studio's JSON-MIN, whose records lack the keys that have no value."""
    is_parquet = file.path.suffix.lower() == ".parquet"
    records: Sequence[Mapping[str, Any]] = parquet_file(file.path).read().to_pylist() if is_parquet else file.json
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[as_cell(record.get(key)) for key in header] for record in records]
    keys = list(map(column_key, header))
    addresses = [at for at, cell in enumerate(rows[0]) if is_address(cell)]
    images = next(iter(addresses + [keys.index(name) for name in PATH_COLUMNS if name in keys]), None)
    if images is None:
        raise NamesNoImages(f"{file} has the keys {some(header, 12)}. Rename the one with the images to `file_name`.")
    table = Table(file.path, header, dict(enumerate(rows, 1)), images, exported=bool(addresses), lists=True)
    return labelling_of(table, choice)


def holds_images(file: LabelFile) -> bool:
    return file.path.is_file() and file.path.name != "metadata.parquet" and bool(open_archive(file.path).sizes)


def from_parquet(shard: LabelFile, choice: LabelChoice) -> Labelling:
    """A ClassLabel column holds numbers, with -1 for none. Their names are in the file's metadata."""
    file = open_archive(shard.path)
    assert isinstance(file, Parquet)
    schema = file.file.schema_arrow
    features = dict[str, Any]()
    with suppress(ValueError, KeyError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    columns = {}
    for name in (field.name for field in schema if _is_read(field)):
        names = _class_names(features.get(name))
        columns[name] = [as_cell(_named(cell, names)) for cell in file.file.read([name]).column(0).to_pylist()]
    rows = dict(enumerate(map(list, zip(file.sizes, *columns.values(), strict=True)), 1))
    table = Table(shard.path, ["", *columns], rows, 0, lists=True)
    declared = [name for name in columns if _class_names(features.get(name))]
    if len(declared) == 1 and not table.find(choice.column or "label") and not table.find("labels"):
        return replace(labelling_of(table, replace(choice, column=declared[0])), chosen=False)
    return replace(labelling_of(table, choice), numbers="kept")


def _is_read(field: Any) -> bool:
    """Other columns may be large, and hold no label."""
    return bool(_PLAIN_TYPE.fullmatch(str(field.type)) or "box" in f"{field.name} {field.type}".lower())


def _class_names(feature: Any) -> Sequence[str]:
    with suppress(KeyError, TypeError, AttributeError):
        return feature.get("feature", feature)["names"]
    return ()


def _named(cell: Any, names: Sequence[str]) -> Any:
    if isinstance(cell, list):
        return [_named(one, names) for one in cell]
    if type(cell) is not int:
        return cell
    return None if cell == -1 else names[cell] if 0 <= cell < len(names) else cell
