"""A table that is a list of records: Hugging Face's metadata, or Label Studio's JSON-MIN."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import some
from ...files.archives import parquet_file
from ..class_names import as_name
from ..column_names import PATH_COLUMNS, columns_called
from ..image_finder import NamesNoImages, is_address
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling
from .table_rows import labelling_of
from .tables import Table

PARQUET_METADATA = "metadata.parquet"


def recognises(file: LabelFile) -> bool:
    if file.path.suffix.lower() == ".parquet":
        return file.path.name == PARQUET_METADATA
    return isinstance(file.json, list) and len(file.json) > 0 and isinstance(file.json[0], dict)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    is_parquet = file.path.suffix.lower() == ".parquet"
    records = parquet_file(file.path).read().to_pylist() if is_parquet else file.json
    header, rows = header_and_cells(records)

    with_addresses = [column for column, cell in enumerate(rows[0]) if is_address(cell)]
    image_columns = with_addresses or columns_called(PATH_COLUMNS, header)
    if not image_columns:
        raise NamesNoImages(f"{file} has the keys {some(header, 12)}. Rename the one with the images to `file_name`.")

    rows_by_line = dict(enumerate(rows, 1))
    table = Table(file.path, header, rows_by_line, image_columns[0], is_export=bool(with_addresses), holds_json=True)
    return labelling_of(table, choice)


def header_and_cells(records: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """All the keys, and each record's cell for each of them. A record may lack the keys that have no value."""
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[as_cell(record.get(key)) for key in header] for record in records]
    return header, rows


def as_cell(value: Any) -> str:
    """A value as it would stand in a CSV file."""
    return json.dumps(value, default=str) if isinstance(value, list | dict) else as_name(value)
