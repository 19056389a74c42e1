"""CoOp's split files. Each split is a list of entries, and an entry is a path, a class's number and its name."""

from itertools import chain

from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row
from ..subfolders import warn_of_splits


def recognises(file: LabelFile) -> bool:
    splits = [file.json[name] for name in ("train", "val", "test") if file.json_has(name, list)]
    return any(entries and isinstance(entries[0], list) for entries in splits)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    splits = {name: entries for name, entries in file.json.items() if entries and isinstance(entries, list)}
    warn_of_splits(file.path, splits, ". To use one alone, give a copy of the file without the others.")

    rows = []
    for line, entry in enumerate(chain.from_iterable(splits.values()), 1):
        rows.append(Row(line, path=str(entry[0]), labels=[str(entry[-1])]))
    return Labelling(rows, "its names")
