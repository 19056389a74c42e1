"""Tries each label file of a folder, to see what it would say of the images. The user hears nothing of the trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..errors import InputError, silenced
from ..files.decoding import is_at_hand
from .assembly import one_label_each, with_found_paths
from .class_names import class_names
from .formats.registry import FORMATS, Format, format_of
from .image_finder import ImageFinder, NamesNoImages
from .kinds import LABELS, kind_of
from .label_choice import BOXES, LabelChoice, Offer
from .label_file import LabelFile, Labelling
from .tree import Parts, Tree

# The files in which tools leave the labels of the images around them.
_STANDARD_NAMES = (
    *("metadata.csv", "metadata.jsonl", "metadata.parquet"),  # Hugging Face
    "annotations.xml",  # CVAT
    "labels.json",  # FiftyOne
    *("_classes.csv", "_annotations.csv", "_annotations.coco.json"),  # Roboflow
)
# Above this many distinct values for each label, hardly any recurs. A tiny set may still have `_FEW_CLASSES`.
_MOST_CLASSES_PER_LABEL = 0.9
_FEW_CLASSES = 3
# Of the files that are named after an image, so many are opened to see whether the rest are worth the time.
_SAMPLE_FILES = 50


@dataclass(frozen=True, eq=False)
class Candidate:
    """One label file, or all the files of a format that has one for each image, and what a trial read in them.

    The paths in its `labelling` start at the tree's root.
    """

    format: Format
    files: Sequence[Parts]
    labelling: Labelling
    file: LabelFile | None = None  # None if there is a file for each image.
    folder: Parts = ()  # Where the paths start as the `file` writes them.

    @property
    def name(self) -> str:
        return "/".join(self.files[0]) if self.file else f"the {self.format.name} files"

    @property
    def is_standard(self) -> bool:
        """Whether a tool meant it to label the images around it, as its name or its format shows."""
        if self.format.role == "package":
            return True
        return self.file is not None and _has_a_standard_name(self.files[0])

    @property
    def has_boxes(self) -> bool:
        return self.labelling.has_boxes

    @cached_property
    def images(self) -> set[str]:
        return {row.path for row in self.labelling.rows if not row.left_out}

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """The image's path and the label, for each image or box that has one."""
        origin = Path(self.name)
        choice = LabelChoice("none")
        with silenced():
            entries = one_label_each(self.labelling, origin, choice)
            if self.has_boxes:
                return [(entry.path, entry.label) for entry in entries if entry.label]
            classes = class_names(entries, self.labelling.numbers, origin, choice)
        return [(path, label) for path, label in classes.by_path.items() if label]

    @cached_property
    def classes(self) -> set[str]:
        return {label for _, label in self.labels}

    @property
    def has_classes(self) -> bool:
        """Whether its labels differ and recur, as checksums and captions do not."""
        most_classes = max(_FEW_CLASSES, _MOST_CLASSES_PER_LABEL * len(self.labels))
        return 1 < len(self.classes) <= most_classes

    def offer(self) -> Offer:
        column = BOXES if self.has_boxes else self.labelling.column
        labels = [label for _, label in self.labels]
        return Offer(LabelChoice(column=column or "label"), labels, self.name)

    def read_again(self, choice: LabelChoice) -> Labelling:
        """Read it outside a trial, so that its format may warn the user or stop with a question."""
        if self.file is None:
            return self.labelling
        return _read(self.format, self.file, self.folder, choice)


@dataclass
class Candidates:
    """The candidates that were `found`, and for each label file that is `passed_over`, the reason."""

    found: list[Candidate] = field(default_factory=list)
    passed_over: dict[Parts, str] = field(default_factory=dict)

    def add(self, candidate: Candidate) -> None:
        _ = candidate.labels  # This raises an InputError for a file that has nothing to use.
        self.found.append(candidate)

    def pass_over(self, candidate: Candidate, reason: str) -> None:
        self.passed_over |= dict.fromkeys(candidate.files, reason)


def find_candidates(tree: Tree, choice: LabelChoice) -> Candidates:
    """The standard files come first, then the order is that of `FORMATS`, and within a format the largest is first."""
    trials = _Trials(ImageFinder(tree.root, tree), choice.without_labels)
    with silenced():
        for parts in _files_worth_trying(trials.finder):
            trials.try_file(parts)
        trials.join_per_image_files()

    def rank(candidate: Candidate) -> tuple[bool, int, int]:
        return not candidate.is_standard, FORMATS.index(candidate.format), -len(candidate.images)

    trials.candidates.found.sort(key=rank)
    return trials.candidates


class _Trials:
    def __init__(self, finder: ImageFinder, choice: LabelChoice) -> None:
        self.finder = finder
        self.choice = choice
        self.candidates = Candidates()
        self._per_image = defaultdict[Format, dict[Parts, Labelling]](dict)
        self._already_read = set[Path]()

    def try_file(self, parts: Parts) -> None:
        """A file that fails is passed over. No reason is kept for one that is simply not about these images."""
        file = LabelFile(self.finder.root.joinpath(*parts), self.finder)
        if file.path in self._already_read:
            return
        format = None
        try:
            format = format_of(file)
            if format is not None:
                self._read_by_role(format, file, parts)
        except (InputError, OSError) as error:
            if format and format.role == "package":
                raise
            if _has_a_standard_name(parts) or not isinstance(error, NamesNoImages):
                self.candidates.passed_over[parts] = str(error)

    def _read_by_role(self, format: Format, file: LabelFile, parts: Parts) -> None:
        if format.role == "per image":
            self._per_image[format][parts] = format.read(file, self.choice)
        elif format.role == "only if given":
            reason = f"To use the format {format.name}, give the file in place of the folder."
            self.candidates.passed_over[parts] = reason
        elif format.role != "shard":
            folder, finder = self.finder.nearest_to(parts)
            file = file.with_finder(finder)
            labelling = _read(format, file, folder, self.choice)
            self.candidates.add(Candidate(format, [parts], labelling, file, folder))
            self._already_read.update(labelling.also_read)

    def join_per_image_files(self) -> None:
        """Make one candidate of all the files of each format that has a file for each image."""
        for format, labelling_of in self._per_image.items():
            files = list(labelling_of)
            joined = _joined(list(labelling_of.values()))
            if not any(row.region or row.labels for row in joined.rows):
                continue
            try:
                labelling = with_found_paths(joined, self.finder, self.finder.root)
                self.candidates.add(Candidate(format, files, labelling))
            except NamesNoImages:
                pass
            except InputError as error:
                self.candidates.passed_over |= dict.fromkeys(files, str(error))


def _joined(labellings: Sequence[Labelling]) -> Labelling:
    rows = [row for labelling in labellings for row in labelling.rows]
    also_read = {file for labelling in labellings for file in labelling.also_read}
    chosen = any(labelling.chosen for labelling in labellings)
    return replace(labellings[0], rows=rows, chosen=chosen, also_read=list(also_read))


def _has_a_standard_name(parts: Parts) -> bool:
    name = parts[-1]
    is_coco = parts[-2:-1] == ("annotations",) and name.endswith(".json")
    return is_coco or name.lower() in _STANDARD_NAMES


def _read(format: Format, file: LabelFile, folder: Parts, choice: LabelChoice) -> Labelling:
    """Read a file whose images are under `folder`, and make their paths start at the tree's root."""
    labelling = format.read(file, choice)
    labelling = with_found_paths(labelling, file.finder, file.path)
    if not folder:
        return labelling
    return replace(labelling, rows=[row.under(folder) for row in labelling.rows])


def _files_worth_trying(finder: ImageFinder) -> Iterator[Parts]:
    """The files that may hold labels. Those that are named after an image come last, if at all."""
    named_after_images = defaultdict[str, list[Parts]](list)
    for parts in finder.tree.others:
        name = parts[-1].lower()
        if kind_of(name) != LABELS or "submission" in name:  # Kaggle's sample submission has made-up labels.
            continue
        suffix = name.rpartition(".")[2]
        if suffix in ("txt", "xml", "json") and finder.image_named_like(parts):
            named_after_images[suffix].append(parts)
        elif is_at_hand(finder.root.joinpath(*parts)):
            yield parts

    # Captions and the like are named after their images too, and there may be millions of them.
    for files in named_after_images.values():
        sample = files[:: 1 + len(files) // _SAMPLE_FILES]
        if len(files) < _SAMPLE_FILES or any(_is_per_image(parts, finder) for parts in sample):
            yield from (parts for parts in files if is_at_hand(finder.root.joinpath(*parts)))


def _is_per_image(parts: Parts, finder: ImageFinder) -> bool:
    file = LabelFile(finder.root.joinpath(*parts), finder)
    try:
        format = format_of(file) if is_at_hand(file.path) else None
    except (InputError, OSError):
        return False
    return format is not None and format.role == "per image"
