"""A list with a path and a label on each line, or a table with a header."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from ...errors import InputError, some
from ...files.decoding import is_at_hand
from ...files.tables import column_key, separator_of, split_rows
from ..class_names import PATH_COLUMNS, label_column
from ..finding import NamesNoImages, is_address
from ..kinds import IMAGE_SUFFIXES, LIST_SUFFIXES
from ..label_choice import LabelChoice
from ..rows import LabelFile, Labelling, Row
from .label_columns import Table, labelling_of
from .tags import as_tags

ID_COLUMNS = ("imageid", "imgid", "imagename", "id", "idcode", "uuid")  # These name files without their extension.
_FOLDER_COLUMNS = ("relativepath", "folder", "subfolder", "directory", "dir")  # Timelapse's is the first.
_SUFFIX = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES)) + ")"
_HAS_IMAGE = re.compile(_SUFFIX + r"\b", re.IGNORECASE)
_NUMBERS = re.compile(r"\d+(\s+[\d.]+)+|[\d.]+([,\s]+[\d.]+){3,}")
_BARE_PATH = re.compile(r"[\w./\\:~+-]+")
_BOX_AND_LABEL = re.compile(rf"[^,]+{_SUFFIX}(, *[\d.]+){{4}},[^,]+", re.IGNORECASE)
_TYPES = re.compile(r'\A"?\[[tf]\][][tf"\t,;]*')  # EcoTaxa gives each column's type under its name.
_PLAIN_LINE = re.compile(rf"""["']?(.+?{_SUFFIX})["']?(?:([\s,;|]+)(.*))?""", re.IGNORECASE)


def is_a_list(file: LabelFile) -> bool:
    """A file with another suffix is one if one of its first lines is the path of an image, and at most a label."""
    if file.path.suffix.lower() in LIST_SUFFIXES:
        return True
    try:
        lines = file.text[:10_000].split("\n")[:5]
    except InputError:
        return False
    paths = [match[1] for line in lines if (match := _PLAIN_LINE.fullmatch(line.strip()))]
    return any(_BARE_PATH.fullmatch(path) or is_at_hand(file.pictures.root / path) for path in paths)


def from_list(file: LabelFile, choice: LabelChoice) -> Labelling:
    """A line that starts with `# ` is a comment, unless it names a file."""
    root = file.pictures.root

    def is_comment(image: str) -> bool:
        return image.startswith("# ") and not is_at_hand(root / image)

    if (table := _with_header(_as_a_table(file.text), file.path, is_comment)) and table.rows:
        return labelling_of(_with_folders(table, root), choice)
    if not (rows := _without_header(file.text, file.path, choice.wanted, is_comment)):
        raise NamesNoImages(f"{file} names no images. Write one `path label` per line, or a header with `path` in it.")
    rows = _with_labels_in_front(rows, root)
    column = "label" if any(row.labels for row in rows) else None
    chosen = column_key(choice.column or "") == column
    return Labelling(as_tags(rows, file.path, choice), "the list", chosen, "published", column, one_row_each=True)


def _as_a_table(text: str) -> str:
    """For two kinds of table that would pass for lists: RetinaNet's, which has no header, and one with spaces."""
    first = text.lstrip().partition("\n")[0]
    if _BOX_AND_LABEL.fullmatch(first):
        return f"path,xmin,ymin,xmax,ymax,label\n{text}"
    names = list(map(column_key, first.split()))
    if len(names) > 2 and not re.search(r"[\t,;|]", first) and set(names) & {*PATH_COLUMNS, *ID_COLUMNS}:
        rows = [line.split() for line in text.split("\n")]
        if all(len(cells) in (0, len(names)) for cells in rows):
            return "\n".join(map("\t".join, rows))
    return text


def _with_labels_in_front(rows: list[Row], root: Path) -> list[Row]:
    """Some lists have the label and then the path. MXNet's have a row's number before both."""
    first = rows[0].path
    if any(row.labels for row in rows) or is_at_hand(root / first):
        return rows
    marks = (mark for mark in ",;| " if mark in first and is_at_hand(root / first.partition(mark)[2].strip(' "')))
    mark = "\t" if "\t" in first else next(marks, None)
    if mark is None:
        return rows
    split = ([cell.strip(' "') for cell in row.path.split(mark, -1 if mark == "\t" else 1)] for row in rows)
    return [Row(row.line, cells[-1], list(filter(None, cells[-2:-1]))) for row, cells in zip(rows, split, strict=True)]


def _with_folders(table: Table, root: Path) -> Table:
    """A column of folders is part of the paths if it is Timelapse's, or if the images are only found with it."""
    folders = next((table.keys.index(name) for name in _FOLDER_COLUMNS if name in table.keys), table.images)
    if folders == table.images:
        return table

    def joined(row: Sequence[str]) -> str:
        return PurePosixPath(row[folders].replace("\\", "/"), row[table.images]).as_posix()

    sample = list(table.rows.values())[:: max(1, len(table.rows) // 50)]
    with_them = sum(is_at_hand(root / joined(row)) for row in sample)
    without = sum(is_at_hand(root / row[table.images]) for row in sample)
    if with_them > without or (table.keys[folders] == "relativepath" and not without):
        for row in table.rows.values():
            row[table.images] = joined(row)
    return table


def _with_header(text: str, origin: Path, is_comment: Callable[[str], bool]) -> Table | None:
    """The header is the last line before the first image's, if that has a cell for each of its cells."""
    lines = text.split("\n", 200)[:200]
    first = next((number for number, line in enumerate(lines) if _HAS_IMAGE.search(line)), len(lines))
    for number in reversed(range(first)) if first < len(lines) else range(first):
        separator = separator_of(lines[number])
        cells = next(split_rows(lines[number], separator, origin, number + 1), (0, []))[1]
        header = [column_key(cell) for cell in cells]
        if set(cells) <= {"[t]", "[f]"}:
            continue
        body = _TYPES.sub("", "".join(text.split("\n", number + 1)[number + 1 :]), count=1)
        example = next(split_rows(body, separator, origin, number + 2), (0, []))[1]
        pictured = [column for column, cell in enumerate(example[: len(cells)]) if _HAS_IMAGE.search(cell)]
        named = [header.index(name) for name in PATH_COLUMNS if name in header]
        ids = [] if named or pictured or len(cells) < 2 else [header.index(n) for n in ID_COLUMNS if n in header]
        named = named or ids
        what = label_column(cells)
        is_header = named or (len(cells) > 1 and all(cells[1:]) and (what is not None or len(cells) == len(example)))
        if not is_header or (not named and not pictured and what is None):
            continue
        choices = [column for column in named if column in pictured][:1] or pictured or named[:1]
        if len(choices) != 1:
            raise InputError(f"{origin} has the columns {some(cells, 12)}. Rename the one with the images to `path`.")
        rows = {}
        images = choices[0]
        for line, row in split_rows(body, separator, origin, number + 2, comments=False):
            row += [""] * (len(cells) - len(row))
            if is_comment(row[0]) or row[images].lower() == "total":
                continue
            if any(row[len(cells) :]):
                raise InputError(
                    f"{origin}, line {line}: more cells than the header has. Quote names that have '{separator}'."
                )
            if row[images] and row[: len(cells)] != cells:
                rows[line] = row
        addressed = any(is_address(row[images]) for row in list(rows.values())[:1])
        return Table(
            origin, cells, rows, images, addressed or bool(ids and what is None and sum(map(bool, cells)) == 2)
        )
    return None


def _without_header(text: str, origin: Path, labelled: bool, is_comment: Callable[[str], bool]) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        match = _PLAIN_LINE.fullmatch(line) or re.fullmatch(r"(.*[/\\].*?)(\s+)(-?\d+)", line)
        if not line.strip(",;|`") or is_comment(match[1] if match else line):
            continue
        if match:
            label = (match[3] or "").strip(" ,;|\t")
            marks = (match[2] or "").strip(" ")
            several = (marks and marks[0] in re.sub(r'"[^"]*"', "", label)) or _NUMBERS.fullmatch(label)
            if labelled and several:
                raise InputError(
                    f"{origin}, line {number}: '{label[:80]}' is more than one value. Keep only the label, or add a "
                    "header that names the columns: `path` and `label`, and for a box `xmin`, `ymin`, `xmax`, `ymax`."
                )
            label = label.strip("\"'")
            rows.append(Row(number, match[1], [label] if label else []))
        elif rows:  # Before the first image, such a line is a title.
            raise InputError(f"{origin}, line {number}: '{line[:80]}' is not an image's path followed by a label.")
    return rows
