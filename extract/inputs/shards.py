"""Data sets that keep their images and labels together in shards: WebDataset's tars, and Hugging Face's Parquet."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..files.archives import Archive, Parquet, open_archive
from .annotations import as_cell
from .folders import IMAGE_SUFFIXES
from .list_labels import Marked, choices_in, label_column

_MOST_SHARDS = 100_000
_LONGEST_NOTE = 1 << 20


def shards_named(pattern: Path) -> list[Path]:
    """The files that WebDataset's `shard-{000..012}.tar` stands for, or none if that is no such pattern."""
    if not (match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", pattern.name)):
        return []
    if len(numbers := range(int(match[2]), int(match[3]) + 1)) > _MOST_SHARDS:
        raise InputError(f"{pattern} names more than {_MOST_SHARDS:,} shards. Check the numbers.")
    return [pattern.with_name(f"{match[1]}{number:0{len(match[2])}}{match[4]}") for number in numbers]


def marked_in(shard: Path) -> list[Marked]:
    archive = open_archive(shard)
    return _from_parquet(archive) if isinstance(archive, Parquet) else _from_webdataset(archive)


def _from_webdataset(archive: Archive) -> list[Marked]:
    """The files of one sample share their name. The label is in the .cls file, or under a usual key of the .json."""
    samples = defaultdict[str, dict[str, str]](dict)
    for name in archive.sizes:
        key, dot, suffix = name.rpartition(".")
        if not any(part.startswith((".", "__MACOSX")) for part in name.split("/")):
            samples[key][dot + suffix.lower()] = name

    def labels(files: dict[str, str]) -> list[str]:
        notes = {kind: name for kind, name in files.items() if archive.sizes[name] < _LONGEST_NOTE}
        if kind := next((kind for kind in (".cls", ".class", ".label") if kind in notes), None):
            return choices_in(archive.read(notes[kind]).decode(errors="replace").strip())
        with suppress(ValueError, KeyError, TypeError):
            note = json.loads(archive.read(notes[".json"]))
            keys = list(note)
            return choices_in(as_cell(note["cls" if (named := label_column(keys)) is None else keys[named]]))
        return []

    images = [(files, files[kind]) for files in samples.values() for kind in files if kind in IMAGE_SUFFIXES]
    return [(number, name, labels(files)) for number, (files, name) in enumerate(images, 1)]


def _from_parquet(table: Parquet) -> list[Marked]:
    """A ClassLabel column holds numbers, with -1 for none. Their names are in the file's metadata."""
    schema, cells, names = table.file.schema_arrow, [None] * len(table.sizes), dict[str, str]()
    if table.sizes and (named := label_column(schema.names)) is not None:
        cells = table.file.read([schema.names[named]]).column(0).to_pylist()
        with suppress(ValueError, KeyError, TypeError):
            feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][schema.names[named]]
            listed = feature.get("feature", feature)["names"]
            names = {str(number): str(name) for number, name in enumerate(listed)}
    labels = ([names.get(label, label) for label in choices_in(as_cell(cell)) if label != "-1"] for cell in cells)
    return [(row, name, marks) for row, (name, marks) in enumerate(zip(table.sizes, labels, strict=True), 1)]
