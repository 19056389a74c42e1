"""Which images a domain has: from a `path label` list, or a table with a header."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from ..errors import InputError, counted, log, some
from ..files.archives import located
from ..files.decoding import is_at_hand
from ..files.tables import column_key, name_key, read_text, separator_of, split_rows
from ..images import ImageSet, Origin
from .boxes import Fitting
from .finding import Parts, find_files, is_address
from .folders import IMAGE_SUFFIXES
from .label_choice import LabelChoice
from .label_columns import Table, labelling_of
from .list_labels import MAX_LIST_BYTES, Entry, Labelling, class_names, label_column

PATH_COLUMNS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "image", "img")
ID_COLUMNS = ("imageid", "imgid", "imagename", "id", "idcode", "uuid")  # These name files without their extension.
_FOLDER_COLUMNS = ("relativepath", "folder", "subfolder", "directory", "dir")  # Timelapse's is the first.
_SUFFIX = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES)) + ")"
_HAS_IMAGE = re.compile(_SUFFIX + r"\b", re.IGNORECASE)
_TYPES = re.compile(r'\A"?\[[tf]\][][tf"\t,;]*')  # EcoTaxa gives each column's type under its name.
_PLAIN_LINE = re.compile(rf"""["']?(.+?{_SUFFIX})["']?(?:([\s,;|]+)(.*))?""", re.IGNORECASE)


def list_file(path: Path, root: Path | None, choice: LabelChoice = LabelChoice()) -> ImageSet:  # noqa: B008
    """Read a list whose paths start at `root`, which is the list's own folder by default."""
    base = located(root or path.parent)
    labelling = read_list(path, base, choice)
    names = [entry.path for entry in labelling.entries[:50]]
    bare = not any(_HAS_IMAGE.search(name) or os.path.isfile(base / name) for name in names)
    has_boxes = labelling.entries[0].region is not None
    if base.is_file() or is_address(names[0]) or has_boxes or (bare and not any("/" in name for name in names)):
        return listing_of(with_files(labelling, base, path), base, path, choice)
    entries = [e._replace(path=PurePosixPath(e.path.replace("\\", "/")).as_posix()) for e in labelling.entries]
    images = listing_of(replace(labelling, entries=entries), base, path, choice)
    try:
        paths, dropped = _under_root(images.paths, base, path)
    except InputError:
        if not bare:
            raise
        return listing_of(with_files(labelling, base, path), base, path, choice)
    return ImageSet.of(replace(images.origin, dropped=dropped), paths, images.labels)


def read_list(path: Path, root: Path, choice: LabelChoice) -> Labelling:
    """A line that starts with `# ` is a comment, unless it names a file."""
    text = read_text(path, MAX_LIST_BYTES)

    def is_comment(image: str) -> bool:
        return image.startswith("# ") and not is_at_hand(root / image)

    if (table := _with_header(text, path, is_comment)) and table.rows:
        return labelling_of(_with_folders(table, root), choice)
    if not (entries := _without_header(text, path, choice.wanted, is_comment)):
        raise InputError(f"{path} names no images. Write one `path label` per line, or a header with `path` in it.")
    return Labelling(entries, "the list", numbers="published")


def with_files(labelling: Labelling, root: Path, origin: Path, files: Sequence[Parts] | None = None) -> Labelling:
    """With the path at which each image was found. A box's path ends with its place in that file."""
    paths = find_files([entry.path for entry in labelling.entries], root, origin, files)
    fitting, entries = Fitting(root), []
    for entry, path in zip(labelling.entries, paths, strict=True):
        if entry.region is None:
            entries.append(entry._replace(path=path))
        elif box := fitting.box(entry.region, path):
            entries.append(entry._replace(path=box.within(path)))
    if scaled := list(fitting.scaled):
        count = counted(len(scaled), "file")
        log.info("%s: the boxes are scaled to fit %s of another size: %s.", origin, count, some(scaled, 3))
    if turned := list(fitting.crosswise):
        problem = (
            f"{origin} gives the width and the height of {counted(len(turned), 'file')} the other way round, so their "
            f"boxes cannot be placed: {some(turned)}. Give the files as they were when the boxes were drawn."
        )
        if 2 * len(entries) < len(paths):
            raise InputError(problem)
        log.warning("%s", problem)
    return replace(labelling, entries=entries)


def listing_of(labelling: Labelling, root: Path, origin: Path, choice: LabelChoice) -> ImageSet:
    labels, numbers = class_names(labelling, origin, choice)
    named = any(name != number for name, number in numbers.items())
    source = f"{labelling.source}, named after their folders" if named else labelling.source
    listed = Origin(origin, root, located(origin), numbers=numbers, labels_from=source, chosen=labelling.chosen)
    return ImageSet.of(listed, list(labels), list(labels.values()))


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
        named, what = named or ids, label_column(cells)
        is_header = named or (len(cells) > 1 and all(cells[1:]) and (what is not None or len(cells) == len(example)))
        if not is_header or (not named and not pictured and what is None):
            continue
        choices = [column for column in named if column in pictured][:1] or pictured or named[:1]
        if len(choices) != 1:
            raise InputError(f"{origin} has the columns {some(cells, 12)}. Rename the one with the images to `path`.")
        rows, images = {}, choices[0]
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


def _without_header(text: str, origin: Path, labelled: bool, is_comment: Callable[[str], bool]) -> list[Entry]:
    entries = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        match = _PLAIN_LINE.fullmatch(line) or re.fullmatch(r"(.*[/\\].*?)(\s+)(-?\d+)", line)
        if not line.strip(",;|") or is_comment(match[1] if match else line):
            continue
        if match:
            label, marks = (match[3] or "").strip(" ,;|\t"), (match[2] or "").strip(" ")
            several = (marks and marks[0] in re.sub(r'"[^"]*"', "", label)) or re.fullmatch(r"\d+(\s+[\d.]+)+", label)
            if labelled and several:
                raise InputError(
                    f"{origin}, line {number}: '{label[:80]}' is more than one value. Keep only the label, or add a "
                    "header that names the columns `path` and `label`."
                )
            entries.append(Entry(number, match[1], label.strip("\"'")))
        elif entries:  # Before the first image, such a line is a title.
            raise InputError(f"{origin}, line {number}: '{line[:80]}' is not an image's path followed by a label.")
    return entries


def _under_root(paths: list[str], root: Path, origin: Path) -> tuple[list[str], str]:
    """The paths as they are on disk, and the leading folders that `root` stands in for, such as `data/Office`."""
    shared = os.path.commonprefix([path.split("/")[:-1] for path in paths])

    @cache
    def on_disk(folder: str, loosely: int) -> str:
        """The first `loosely` folders may go on with more words, as Office-Home's Real is Real World."""
        if not folder or os.path.isdir(root / folder):
            return folder
        above, _, name = folder.rstrip("/").rpartition("/")
        above = on_disk(above and above + "/", loosely)
        there = os.listdir(root / above) if os.path.isdir(root / above) else []
        alike = [other for other in there if name_key(other) == name_key(name)]
        if not alike and folder.count("/") <= loosely:
            alike = [other for other in there if same_folder(name, other)]
        return f"{above}{alike[0] if len(alike) == 1 else name}/"

    @cache
    def composed_names(folder: str) -> dict[str, str]:
        """macOS writes an accent apart from its letter, and other programs write the two as one."""
        there = os.listdir(root / folder) if os.path.isdir(root / folder) else []
        return {unicodedata.normalize("NFC", name): name for name in there}

    def placed(path: str, drop: int) -> str:
        folder, slash, name = path.split("/", drop)[-1].rpartition("/")
        folder = on_disk(folder + slash, len(shared) - drop)
        if name.isascii() or os.path.exists(root / folder / name):
            return folder + name
        return folder + composed_names(folder).get(unicodedata.normalize("NFC", name), name)

    sample = paths[:: max(1, len(paths) // 50)]
    hits = [sum(os.path.isfile(root / placed(path, drop)) for path in sample) for drop in range(len(shared) + 1)]
    if not any(hits):
        raise InputError(
            f"{origin} lists images such as {paths[0]}, which are not under {root}. With `root=`, give the folder that "
            "holds all the domains' folders."
        )
    drop = hits.index(max(hits))
    if drop and shared[drop - 1] and not same_folder(shared[drop - 1], root.name):
        beside = os.listdir(root.parent) if os.access(root.parent, os.R_OK) else []
        if meant := [name for name in beside if same_folder(shared[drop - 1], name)]:
            log.warning("%s names the folder %s, but is read from %s. Check `root=`.", origin, meant[0], root)
    return [placed(path, drop) for path in paths], "/".join(shared[:drop])


def same_folder(listed: str, on_disk: str) -> bool:
    return name_key(listed) in (name_key(on_disk), name_key(re.split(r"[\s_-]", on_disk)[0]))
