"""A table of cells with a row for each image or box, whether it came from CSV, JSON or Parquet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...files.tables import column_key
from .box_columns import BoxColumns, box_columns, shape_columns

# What Label Studio adds to every row.
LABEL_STUDIO_COLUMNS = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}


@dataclass(frozen=True)
class Table:
    """A column is known by its number, from 0."""

    origin: Path
    header: Sequence[str]
    rows: dict[int, list[str]]  # The cells of each row, by its line.
    image_column: int
    is_export: bool = False  # Then it holds only answers, may give an image a row for each, and may hold JSON.
    holds_json: bool = False  # Whether a cell may be the JSON of a list of labels, or of shapes.

    @cached_property
    def keys(self) -> list[str]:
        """The columns' names, without case or punctuation."""
        return [column_key(name) for name in self.header]

    @property
    def is_from_label_studio(self) -> bool:
        return "annotationid" in self.keys or len(LABEL_STUDIO_COLUMNS.intersection(self.keys)) > 1

    @property
    def is_from_open_images(self) -> bool:
        """Such a table has a row for each class that was looked for in an image, whether or not it was there."""
        return {"imageid", "labelname", "confidence"} <= set(self.keys)

    @cached_property
    def boxes(self) -> BoxColumns | None:
        return None if self.is_from_label_studio else box_columns(self.header, self.rows)

    @cached_property
    def shape_columns(self) -> list[int]:
        """The columns that seem to hold boxes, even in a layout that is not read.

        Label Studio's own are not among them, since those have the labels in them.
        """
        columns = shape_columns(self.header, self.rows)
        return [column for column in columns if not any('labels":' in cell for cell in self.cells(column))]

    @cached_property
    def free_columns(self) -> list[int]:
        """The columns that could hold labels: those with a name that hold neither the images nor their boxes."""
        taken = {self.image_column, *self.shape_columns}
        if self.boxes:
            taken |= {*self.boxes.columns, *self.boxes.image_size}
        return [column for column, name in enumerate(self.header) if name and column not in taken]

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows.values()]

    def names_of(self, columns: Iterable[int]) -> list[str]:
        return [self.header[column] for column in columns]

    def find(self, label_column: str) -> list[int]:
        """The column with this name, or the one-hot columns that it lists with commas. It is empty if any is absent."""
        for names in ([label_column], label_column.split(",")):
            columns = [self._column_called(name) for name in names]
            found = [column for column in columns if column is not None]
            if len(found) == len(names):
                return found
        return []

    def _column_called(self, name: str) -> int | None:
        if name in self.header:
            return self.header.index(name)
        if column_key(name) in self.keys:
            return self.keys.index(column_key(name))
        return None
