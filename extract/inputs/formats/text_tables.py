"""Finds the header of a CSV file or the like, and makes a `Table` of what is under it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...errors import InputError, some
from ...files.decoding import is_at_hand
from ...files.tables import column_key, separator_of, split_rows
from ..column_names import LABEL_COLUMNS, PATH_COLUMNS, columns_called
from ..image_finder import is_address
from ..kinds import IMAGE_SUFFIXES
from ..label_file import LabelFile
from .tables import Table

IMAGE_SUFFIX_PATTERN = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES)) + ")"
_HAS_IMAGE = re.compile(IMAGE_SUFFIX_PATTERN + r"\b", re.IGNORECASE)
_RETINANET_LINE = re.compile(rf"[^,]+{IMAGE_SUFFIX_PATTERN}(, *[\d.]+){{4}},[^,]+", re.IGNORECASE)
_ECOTAXA_TYPES = re.compile(r'\A"?\[[tf]\][][tf"\t,;]*')  # Under each column's name is its type, [t] or [f].
_ID_COLUMNS = ("imageid", "imgid", "imagename", "id", "idcode", "uuid")  # These name files without their extension.
_FOLDER_COLUMNS = ("relativepath", "folder", "subfolder", "directory", "dir")  # Timelapse's is the first.
_FIRST_LINES = 200  # The header is looked for among so many, which leaves room for titles and notes.
_SAMPLE_ROWS = 50  # About so many are looked for on disk, to see whether their paths need a column of folders.


def table_in(file: LabelFile) -> Table | None:
    """The table in a text file, or None if it has no header.

    The header is the last line above the first image's that looks like one.
    """
    text = _with_header_and_separators(file.text)
    lines = text.split("\n", _FIRST_LINES)[:_FIRST_LINES]
    for index in _possible_headers(lines):
        header = _Header.on_line(index + 1, text, file)
        if header and header.is_plausible:
            table = header.table()
            _join_folders(table, file.finder.root)
            return table
    return None


def is_comment(start_of_line: str, root: Path) -> bool:
    """A line that starts with `# ` is a comment, unless it names a file."""
    return start_of_line.startswith("# ") and not is_at_hand(root / start_of_line)


def _with_header_and_separators(text: str) -> str:
    """Mend two kinds of table that would pass for lists: RetinaNet's, which has no header, and one with spaces."""
    first_line = text.lstrip().partition("\n")[0]
    if _RETINANET_LINE.fullmatch(first_line):
        return f"path,xmin,ymin,xmax,ymax,label\n{text}"

    words = [column_key(word) for word in first_line.split()]
    has_separators = re.search(r"[\t,;|]", first_line)
    names_the_images = any(word in PATH_COLUMNS or word in _ID_COLUMNS for word in words)
    if len(words) > 2 and names_the_images and not has_separators:
        rows = [line.split() for line in text.split("\n")]
        if all(len(cells) in (0, len(words)) for cells in rows):
            return "\n".join("\t".join(cells) for cells in rows)
    return text


def _possible_headers(lines: Sequence[str]) -> Iterable[int]:
    """The indices of the lines to try: upwards from the first image's, or from the top if no line has an image."""
    for index, line in enumerate(lines):
        if _HAS_IMAGE.search(line):
            return reversed(range(index))
    return range(len(lines))


@dataclass(frozen=True)
class _Header:
    """A line of a `file` that may be its header, with the `body` of text under it."""

    file: LabelFile
    line: int
    separator: str
    cells: list[str]
    body: str

    @classmethod
    def on_line(cls, line: int, text: str, file: LabelFile) -> "_Header | None":
        """None for a line that is empty, or has EcoTaxa's types. Lines count from 1."""
        pieces = text.split("\n", line)
        separator = separator_of(pieces[line - 1])
        cells = _first_row(pieces[line - 1], separator, file.path, line)
        if set(cells) <= {"[t]", "[f]"}:
            return None
        below = pieces[line] if line < len(pieces) else ""
        return cls(file, line, separator, cells, body=_ECOTAXA_TYPES.sub("", below, count=1))

    @cached_property
    def example(self) -> list[str]:
        return _first_row(self.body, self.separator, self.file.path, self.line + 1)

    @cached_property
    def columns_with_images(self) -> list[int]:
        return [column for column, cell in enumerate(self.example[: len(self.cells)]) if _HAS_IMAGE.search(cell)]

    @cached_property
    def path_columns(self) -> list[int]:
        return columns_called(PATH_COLUMNS, self.cells)

    @cached_property
    def id_columns(self) -> list[int]:
        """Ids only name the images if nothing else does."""
        if self.columns_with_images or self.path_columns or len(self.cells) < 2:
            return []
        return columns_called(_ID_COLUMNS, self.cells)

    @property
    def names_the_labels(self) -> bool:
        return bool(columns_called(LABEL_COLUMNS, self.cells))

    @property
    def is_plausible(self) -> bool:
        if self.id_columns or self.path_columns:
            return True
        names_every_column = len(self.cells) > 1 and all(self.cells[1:])  # The corner cell is often empty.
        fits_an_images_row = len(self.cells) == len(self.example) and bool(self.columns_with_images)
        return names_every_column and (self.names_the_labels or fits_an_images_row)

    def table(self) -> Table:
        image_column = self._image_column()
        rows = self._rows(image_column)

        first_row = next(iter(rows.values()), None)
        has_addresses = first_row is not None and is_address(first_row[image_column])
        has_two_columns = sum(map(bool, self.cells)) == 2
        is_from_kaggle = bool(self.id_columns) and has_two_columns and not self.names_the_labels
        return Table(self.file.path, self.cells, rows, image_column, is_export=has_addresses or is_from_kaggle)

    def _image_column(self) -> int:
        named = self.path_columns or self.id_columns
        with_images = self.columns_with_images
        if named_with_images := [column for column in named if column in with_images]:
            return named_with_images[0]
        if len(with_images) == 1:
            return with_images[0]
        if named and not with_images:
            return named[0]
        raise InputError(
            f"{self.file} has the columns {some(self.cells, 12)}. Rename the one with the images to `path`."
        )

    def _rows(self, image_column: int) -> dict[int, list[str]]:
        width = len(self.cells)
        rows = {}
        for line, cells in split_rows(self.body, self.separator, self.file.path, self.line + 1, comments=False):
            cells += [""] * (width - len(cells))
            image = cells[image_column]
            if is_comment(cells[0], self.file.finder.root) or image.lower() == "total":
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.file}, line {line}: more cells than the header has. "
                    f"Quote names that have '{self.separator}'."
                )
            repeats_the_header = cells[:width] == self.cells  # As files that were joined do.
            if image and not repeats_the_header:
                rows[line] = cells
        return rows


def _first_row(text: str, separator: str, origin: Path, first_line: int) -> list[str]:
    _, cells = next(split_rows(text, separator, origin, first_line), (0, []))
    return cells


def _join_folders(table: Table, root: Path) -> None:
    """Put a column of folders before the paths, if it is Timelapse's or if more images are found with it."""
    folder_columns = columns_called(_FOLDER_COLUMNS, table.header)
    if not folder_columns or folder_columns[0] == table.image_column:
        return
    folder_column = folder_columns[0]

    def joined(row: Sequence[str]) -> str:
        folder = row[folder_column].replace("\\", "/")
        return PurePosixPath(folder, row[table.image_column]).as_posix()

    rows = list(table.rows.values())
    sample = rows[:: max(1, len(rows) // _SAMPLE_ROWS)]
    found_with = sum(is_at_hand(root / joined(row)) for row in sample)
    found_without = sum(is_at_hand(root / row[table.image_column]) for row in sample)
    is_from_timelapse = table.keys[folder_column] == "relativepath"
    if found_with > found_without or (is_from_timelapse and not found_without):
        for row in rows:
            row[table.image_column] = joined(row)
