"""What the label files among a folder's images would say of them. Nothing is said to the user until one is chosen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..errors import InputError, silenced
from ..files.decoding import is_at_hand
from .class_names import class_names
from .finding import NamesNoImages, Pictures
from .formats.table import FORMATS, Format, format_of
from .kinds import LABELS, kind_of
from .label_choice import LabelChoice
from .listing import one_label_each, with_files
from .rows import LabelFile, Labelling
from .tree import Parts, Tree

# The files in which tools leave the labels of the images around them.
_USUAL = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "annotations.xml", "labels.json")
_ROBOFLOWS = ("_classes.csv", "_annotations.csv", "_annotations.coco.json")
_MOST_CLASSES = 0.9  # For each label.
_SAMPLE = 50  # Of the files that are named after an image.


@dataclass(frozen=True, eq=False)
class Reading:
    """Of one `file`, or of all the files of a format that has one for each image. Paths start at the tree's root."""

    format: Format
    files: Sequence[Parts]
    labelling: Labelling
    file: LabelFile | None = None
    folder: Parts = ()  # Where the paths in the `file` start.

    @property
    def name(self) -> str:
        return "/".join(self.files[0]) if self.file else f"the {self.format.name} files"

    @property
    def is_usual(self) -> bool:
        return self.format.role == "package" or (self.file is not None and has_a_usual_name(self.files[0]))

    @cached_property
    def images(self) -> set[str]:
        return {row.path for row in self.labelling.rows if not row.left_out}

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """The image and the label of each image or box that has one."""
        quietly = LabelChoice("none")
        with silenced():
            entries = one_label_each(self.labelling, Path(self.name), quietly)
            if self.labelling.has_boxes:
                pairs = [(entry.path, entry.label) for entry in entries]
            else:
                pairs = list(class_names(entries, self.labelling.numbers, Path(self.name), quietly)[0].items())
        return [(path, label) for path, label in pairs if label]

    @cached_property
    def classes(self) -> set[str]:
        return {label for _, label in self.labels}

    @property
    def has_classes(self) -> bool:
        """Not if all its labels are one, nor if hardly any recurs, as with checksums or captions."""
        return 1 < len(self.classes) <= max(3, _MOST_CLASSES * len(self.labels))

    def aloud(self, choice: LabelChoice) -> Labelling:
        """With what its reader has to say, or to ask."""
        return _read(self.format, self.file, self.folder, choice) if self.file else self.labelling


@dataclass
class Readings:
    """`passed_over` has the reason why a file that looks like a label file gives no reading."""

    tree: Tree
    found: list[Reading] = field(default_factory=list)
    passed_over: dict[Parts, str] = field(default_factory=dict)

    @classmethod
    def of(cls, tree: Tree, choice: LabelChoice) -> "Readings":
        """In the order of their formats, and the largest first."""
        readings = cls(tree)
        with silenced():
            readings._add_all(Pictures(tree.root, tree), choice.quietly)
        readings.found.sort(key=lambda one: (not one.is_usual, FORMATS.index(one.format), -len(one.images)))
        return readings

    def _add_all(self, pictures: Pictures, choice: LabelChoice) -> None:
        per_image = defaultdict[Format, dict[Parts, Labelling]](dict)
        also_read = set[Path]()
        for parts in _worth_reading(pictures):
            file = LabelFile(self.tree.root.joinpath(*parts), pictures)
            format = None
            try:
                if file.path in also_read or (format := format_of(file)) is None:
                    continue
                if format.role == "per image":
                    per_image[format][parts] = format.read(file, choice)
                elif format.role == "if given":
                    self.passed_over[parts] = f"To use the format {format.name}, give the file in place of the folder."
                elif format.role != "shard":
                    folder, inside = pictures.around(parts)
                    file = file.among(inside)
                    self._add(Reading(format, [parts], _read(format, file, folder, choice), file, folder))
                    also_read.update(self.found[-1].labelling.also_read)
            except (InputError, OSError) as error:
                if format and format.role == "package":
                    raise
                if has_a_usual_name(parts) or not isinstance(error, NamesNoImages):
                    self.passed_over[parts] = str(error)
        for format, labellings in per_image.items():
            self._add_together(format, labellings, pictures)

    def _add_together(self, format: Format, labellings: dict[Parts, Labelling], pictures: Pictures) -> None:
        first = next(iter(labellings.values()))
        rows = [row for labelling in labellings.values() for row in labelling.rows]
        also_read = list({file for labelling in labellings.values() for file in labelling.also_read})
        chosen = any(labelling.chosen for labelling in labellings.values())
        try:
            together = replace(first, rows=rows, chosen=chosen, also_read=also_read)
            if any(row.region or row.labels for row in rows):
                self._add(Reading(format, list(labellings), with_files(together, pictures, self.tree.root)))
        except NamesNoImages:
            pass
        except InputError as error:
            self.passed_over |= dict.fromkeys(labellings, str(error))

    def _add(self, reading: Reading) -> None:
        _ = reading.labels  # A file that has nothing to use fails here.
        self.found.append(reading)


def has_a_usual_name(parts: Parts) -> bool:
    is_cocos = parts[-2:-1] == ("annotations",) and parts[-1].endswith(".json")
    return is_cocos or parts[-1].lower() in _USUAL + _ROBOFLOWS


def _read(format: Format, file: LabelFile, folder: Parts, choice: LabelChoice) -> Labelling:
    labelling = with_files(format.read(file, choice), file.pictures, file.path)
    if not folder:
        return labelling
    return replace(labelling, rows=[row._replace(path="/".join([*folder, row.path])) for row in labelling.rows])


def _worth_reading(pictures: Pictures) -> Iterator[Parts]:
    """Captions and the like are named after their images too, and so many are not all opened."""
    root = pictures.root
    of_an_image = defaultdict[str, list[Parts]](list)
    for parts in pictures.tree.others:
        if kind_of(parts[-1]) != LABELS or "submission" in parts[-1].lower():  # Kaggle's example has made-up labels.
            continue
        suffix = parts[-1].lower().rpartition(".")[2]
        if suffix in ("txt", "xml", "json") and pictures.belonging_to(parts):
            of_an_image[suffix].append(parts)
        elif is_at_hand(root.joinpath(*parts)):
            yield parts
    for files in of_an_image.values():
        sample = (LabelFile(root.joinpath(*parts), pictures) for parts in files[:: 1 + len(files) // _SAMPLE])
        if len(files) < _SAMPLE or any(map(_is_per_image, sample)):
            yield from (parts for parts in files if is_at_hand(root.joinpath(*parts)))


def _is_per_image(file: LabelFile) -> bool:
    try:
        format = format_of(file) if is_at_hand(file.path) else None
    except (InputError, OSError):
        return False
    return format is not None and format.role == "per image"
