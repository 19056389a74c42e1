"""Which images a domain has, and their class names: from a `path label` list, or a table with a header."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from .errors import InputError
from .listing import IMAGE_SUFFIXES, Listing
from .tables import MEGABYTE, read_text, split_rows

MAX_LIST_BYTES = 1024 * MEGABYTE
_PATH_COLUMNS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "image", "img")
_LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")
_ENDS_IN_SUFFIX = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES)) + ")"
_PLAIN_LINE = re.compile(rf"""["']?(.+?{_ENDS_IN_SUFFIX})["']?(?:[\s,;|]+(.*))?""", re.IGNORECASE)
_INTEGER = re.compile(r"-?\d+(\.0*)?")


def list_file(path: Path, root: Path | None) -> Listing:
    """Read a list whose paths start at `root`, which is the list's own folder by default."""
    text = read_text(path, MAX_LIST_BYTES)
    entries = _with_header(text, path) or _without_header(text, path)
    if not entries:
        raise InputError(f"{path} names no images. Write one `path label` per line, or a header with `path` in it.")
    labelled: dict[str, str] = {}
    for image, label in entries:
        image = PurePosixPath(image.replace("\\", "/")).as_posix()
        label = str(int(label.split(".")[0])) if _INTEGER.fullmatch(label) else label
        if labelled.setdefault(image, label) != label:
            raise InputError(f"{path} lists {image} as both '{labelled[image]}' and '{label}'. Keep one of the lines.")
    base = (root or path.parent).resolve()
    paths = _under_root(list(labelled), base, path)
    return Listing(base, paths, _class_names(paths, list(labelled.values())))


def _with_header(text: str, origin: Path) -> list[tuple[str, str]] | None:
    for number, line in enumerate(text.lstrip("\n").split("\n", 50)[:50]):
        if re.search(_ENDS_IN_SUFFIX + r"\b", line, re.IGNORECASE):
            return None
        for separator in sorted(",\t;|", key=line.count, reverse=True)[:1]:
            cells = next((cells for _, cells in split_rows(line, separator, origin)), [])
            header = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
            where = next((header.index(name) for name in _PATH_COLUMNS if name in header), None)
            if where is None:
                continue
            what = next((header.index(name) for name in _LABEL_COLUMNS if name in header), None)
            body = text.lstrip("\n").split("\n", number + 1)[-1]
            rows = [row + [""] * (len(header) - len(row)) for _, row in split_rows(body, separator, origin)]
            for row in rows:
                if any(row[len(header) :]):
                    raise InputError(
                        f"{origin}: the row of '{row[0]}' has more cells than the header. "
                        f"Put quotes around names that contain '{separator}'."
                    )
            rows = [row for row in rows if row[where] and not row[0].startswith("# ") and row[: len(cells)] != cells]
            return [(row[where], "" if what is None else row[what]) for row in rows]
    return None


def _without_header(text: str, origin: Path) -> list[tuple[str, str]]:
    entries = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line.strip(",;|") or line.startswith("# "):
            continue
        if match := _PLAIN_LINE.fullmatch(line) or re.fullmatch(r"(.*[/\\].*?)\s+(-?\d+)", line):
            entries.append((match[1], (match[2] or "").strip("\"' ,;|\t")))
        elif entries:  # Before the first image, such a line is a title.
            raise InputError(f"{origin}, line {number}: '{line[:80]}' is not an image's path followed by a label.")
    return entries


def _under_root(paths: list[str], root: Path, origin: Path) -> list[str]:
    """Drop the leading folders that `root` stands in for, such as the `data/Office/` of a published list."""
    sample = [PurePosixPath(path).parts for path in paths[:: max(1, len(paths) // 50)]]
    shared = len(os.path.commonprefix([path.split("/")[:-1] for path in paths]))
    found = [0] * (shared + 1)
    for drop in range(shared + 1):
        found[drop] = sum(os.path.isfile(root.joinpath(*parts[drop:])) for parts in sample)
    if not any(found):
        raise InputError(
            f"{origin} lists images such as {paths[0]}, which are not under {root}. Give their folder with --root."
        )
    drop = found.index(max(found))
    return [path.split("/", drop)[-1] for path in paths]


def _class_names(paths: list[str], labels: list[str]) -> list[str]:
    """Integer labels are not names: use the images' folders where those tell the labels apart."""
    if not all(_INTEGER.fullmatch(label) for label in labels if label):
        return labels
    folders = [PurePosixPath(path).parent.name for path in paths]
    labels_in = defaultdict(set)
    for folder, label in zip(folders, labels, strict=True):
        if label:
            labels_in[folder].add(label)
    if "" in labels_in or any(len(found) > 1 for found in labels_in.values()):
        return labels
    return [folder if label else "" for folder, label in zip(folders, labels, strict=True)]
