"""Which images a domain has: from a `path label` list, or a table with a header."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath

from ..errors import InputError, log, some
from ..files.decoding import is_at_hand
from ..files.tables import MEGABYTE, column_key, name_key, read_text, separator_of, split_rows
from ..images import ImageSet, Origin
from .finding import find_files, is_address
from .folders import IMAGE_SUFFIXES
from .list_labels import Entry, class_names, label_column, labels_in, one_label_each

MAX_LIST_BYTES = 1024 * MEGABYTE
PATH_COLUMNS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "image", "img")
ID_COLUMNS = ("imageid", "imgid", "imagename", "id", "idcode", "uuid")  # These name files without their extension.
_SUFFIX = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES)) + ")"
_HAS_IMAGE = re.compile(_SUFFIX + r"\b", re.IGNORECASE)
_PLAIN_LINE = re.compile(rf"""["']?(.+?{_SUFFIX})["']?(?:([\s,;|]+)(.*))?""", re.IGNORECASE)


def list_file(path: Path, root: Path | None, labelled: bool = True) -> ImageSet:
    """Read a list whose paths start at `root`, which is the list's own folder by default."""
    base = (root or path.parent).resolve()
    entries = list_entries(path, base, labelled)
    names = [entry.path for entry in entries]
    bare = not any(_HAS_IMAGE.search(name) or os.path.isfile(base / name) for name in names[:50])
    if base.is_file() or is_address(names[0]) or (bare and not any("/" in name for name in names[:50])):
        return listing_of(entries, find_files(names, base, path), base, path, labelled)
    entries = [Entry(line, PurePosixPath(image.replace("\\", "/")).as_posix(), label) for line, image, label in entries]
    labels, numbers = class_names(entries, path, labelled)
    try:
        paths, dropped = _under_root(list(labels), base, path)
    except InputError:
        if not bare:
            raise
        return listing_of(entries, find_files(names, base, path), base, path, labelled)
    return ImageSet.of(Origin(path, base, path.resolve(), dropped, numbers), paths, list(labels.values()))


def list_entries(path: Path, root: Path, labelled: bool) -> list[Entry]:
    """A line that starts with `# ` is a comment, unless it names a file."""
    text = read_text(path, MAX_LIST_BYTES)

    def is_comment(image: str) -> bool:
        return image.startswith("# ") and not is_at_hand(root / image)

    entries = _with_header(text, path, labelled, is_comment) or _without_header(text, path, labelled, is_comment)
    if not entries:
        raise InputError(f"{path} names no images. Write one `path label` per line, or a header with `path` in it.")
    return entries


def listing_of(entries: Sequence[Entry], paths: Sequence[str], root: Path, origin: Path, labelled: bool) -> ImageSet:
    """`paths` are where the entries' images were found."""
    placed = [entry._replace(path=path) for entry, path in zip(entries, paths, strict=True)]
    labels, numbers = class_names(placed, origin, labelled)
    return ImageSet.of(Origin(origin, root, origin.resolve(), numbers=numbers), list(labels), list(labels.values()))


def _with_header(text: str, origin: Path, labelled: bool, is_comment: Callable[[str], bool]) -> list[Entry] | None:
    """The header is the last line before the first image's, if that has a cell for each of its cells."""
    lines = text.split("\n", 200)[:200]
    first = next((number for number, line in enumerate(lines) if _HAS_IMAGE.search(line)), len(lines))
    for number in reversed(range(first)) if first < len(lines) else range(first):
        separator = separator_of(lines[number])
        cells = next(split_rows(lines[number], separator, origin, number + 1), (0, []))[1]
        header = [column_key(cell) for cell in cells]
        body = "".join(text.split("\n", number + 1)[number + 1 :])
        example = next(split_rows(body, separator, origin, number + 2), (0, []))[1] if cells else []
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
            if is_comment(row[0]) or row[0].startswith("```") or row[images].lower() == "total":
                continue
            if any(row[len(cells) :]):
                raise InputError(
                    f"{origin}, line {line}: more cells than the header has. Quote names that have '{separator}'."
                )
            if row[images] and row[: len(cells)] != cells:
                rows[line] = row
        addressed = any(is_address(row[images]) for row in islice(rows.values(), 1))
        exported = labelled and (addressed or bool(ids and what is None and sum(map(bool, cells)) == 2))
        if labels := labels_in(cells, list(rows.values()), images, origin, exported):
            marked = ((line, row[images], marks) for (line, row), marks in zip(rows.items(), labels, strict=True))
            return one_label_each(marked, origin, labelled)
        if labelled and what is None and (others := [cell for at, cell in enumerate(cells) if cell and at != images]):
            log.warning("%s is read without labels. If they are in %s, rename that to `label`.", origin, some(others))
        return [Entry(line, row[images], "" if what is None else row[what]) for line, row in rows.items()]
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
