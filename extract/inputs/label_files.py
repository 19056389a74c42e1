"""Whether a folder's subfolders or its label files give the classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import dirname

from ..errors import InputError, counted, log, silenced, some
from ..files.archives import located
from ..images import ImageSet
from .account import Account
from .finding import IMAGE_FOLDERS
from .folders import class_folders, may_be_a_class, warn_of_parts
from .label_choice import BOXES, LabelChoice, Offer, UnsettledLabels, disagreement
from .listing import listing_of
from .readings import Reading, Readings
from .rows import Labelling, Row
from .tree import Tree

_STALE = 0.2  # Folders may have been corrected since a table was made of them.


def list_tree(tree: Tree, choice: LabelChoice) -> ImageSet:
    """Of a folder or an archive that has images."""
    readings = Readings.of(tree, choice)
    used: list[Reading] = []
    if readings.found:
        folder = _Folder(tree, readings.found, choice)
        used = folder.readings_to_use()
        try:
            images = folder.labelled_by(used) if used else folder.by_subfolders()
        except InputError as error:
            if choice.use == "needed" or not used or used[0].is_usual or used[0].labelling.chosen:
                raise
            # A target needs no labels, so the fault of a file that nobody asked for does not stop it.
            readings.passed_over |= {parts: str(error) for reading in used for parts in reading.files}
            used = []
            images = folder.by_subfolders()
        for reading in readings.found:
            if reading not in used and reading.files[0] not in readings.passed_over:
                readings.passed_over |= dict.fromkeys(reading.files, folder.why_not(reading, used))
    else:
        images = class_folders(tree, choice)
    account = _account(readings, used, images)
    if choice.use == "needed" and not any(images.labels) and account.warnings():
        raise InputError("\n".join([f"{tree.root} has no classes in its folders.", *account.warnings()]))
    return account.told_with(images)


def _account(readings: Readings, used: Sequence[Reading], images: ImageSet) -> Account:
    tree = readings.tree
    also_read = (file for reading in used for file in reading.labelling.also_read if file.is_relative_to(tree.root))
    files = {parts for reading in used for parts in reading.files}
    files |= {file.relative_to(tree.root).parts for file in also_read}.intersection(tree.others)
    without_a_box = []
    if used and used[0].labelling.has_boxes:
        boxed = {path.rpartition("#id=")[0] for path in images.paths}
        without_a_box = [parts for parts in tree.images if "/".join(parts) not in boxed]
    return Account(tree, files, readings.passed_over, without_a_box)


@dataclass(frozen=True)
class _Folder:
    tree: Tree
    readings: Sequence[Reading]
    choice: LabelChoice

    @cached_property
    def subfolders(self) -> ImageSet:
        with silenced():
            return class_folders(self.tree, self.choice.quietly)

    @cached_property
    def subfolder_of(self) -> dict[str, str]:
        """By an image's path. Beside a label file, dates and numbered batches are no classes."""
        names = {name: name if may_be_a_class(name) else "" for name in set(self.subfolders.labels)}
        return {path: names[name] for path, name in zip(self.subfolders.paths, self.subfolders.labels, strict=True)}

    @cached_property
    def sizes(self) -> Counter[str]:
        """The number of images in each folder itself."""
        return Counter(map(dirname, self.subfolders.paths))

    def readings_to_use(self) -> list[Reading]:
        """The user's option comes first, then a file under its tool's name, then the subfolders, and last any file."""
        with_boxes = self.choice.boxes or self.tree.root.is_file()
        readings = [one for one in self.readings if with_boxes or not one.labelling.has_boxes]
        if chosen := [one for one in readings if one.labelling.chosen]:
            return _apart(chosen)
        if self.subfolders.origin.chosen:
            return []
        if usual := [one for one in readings if one.is_usual and self._says_something(one)]:
            return _apart(usual)
        others = [one for one in readings if one.labelling.has_boxes or one.has_classes]
        if beside_classes := list(filter(self._lies_in_classes, others)):
            if self.choice.wanted and (rivals := list(filter(self._contradicts_the_classes, beside_classes))):
                raise UnsettledLabels(self.tree.root, self.choice, [self._by_level(), *map(_offer, rivals)])
            return []
        others = self._of_most_images(others)
        used = _apart(others)
        if rivals := [one for one in others if one not in used and _contradicts(one, used[0])]:
            if self.choice.use == "needed":
                names = some([one.name for one in (used[0], *rivals)])
                raise InputError(f"{self.tree.root} has label files that disagree: {names}. Give one of them instead.")
            return []
        return used

    def _says_something(self, reading: Reading) -> bool:
        return bool(reading.labels) or reading.labelling.has_boxes or reading.format.role == "package"

    def _of_most_images(self, readings: Sequence[Reading]) -> list[Reading]:
        """Not a table of a few answers, nor the boxes of a few images, unless a source has nothing else."""
        if self.choice.use == "needed" and not self._has_classes:
            return list(readings)
        covered = {path for one in readings if one.labelling.has_boxes for path in one.images}
        covered |= {path for one in readings for path, _ in one.labels}
        covered_in = Counter(map(dirname, covered))

        def is_of_most(reading: Reading) -> bool:
            has_its_own_folder = reading.file is None and "/".join(reading.files[0][:-1]) not in self.sizes
            folders = set(map(dirname, reading.images))
            return has_its_own_folder or sum(2 * covered_in[folder] - self.sizes[folder] for folder in folders) > 0

        return list(filter(is_of_most, readings))

    @cached_property
    def _has_classes(self) -> bool:
        return len(set(self.subfolder_of.values()) - {""}) > 1

    def _lies_in_classes(self, reading: Reading) -> bool:
        """A folder of images is no class, even with one of masks beside it."""
        subfolders = (self.subfolder_of.get(path, "").lower() for path in reading.images)
        return self._has_classes and any(name and name not in IMAGE_FOLDERS for name in subfolders)

    def _contradicts_the_classes(self, reading: Reading) -> bool:
        covers_most = 2 * len(reading.images) > len(self.tree.images)
        subfolders = [self.subfolder_of.get(path, "") for path, _ in reading.labels]
        # A list may add further tags to the name of an image's folder.
        pairs = zip(reading.labels, subfolders, strict=True)
        labels = [name if name in label.split() else label for (_, label), name in pairs]
        return covers_most and len(reading.classes) > 1 and disagreement(labels, subfolders) > _STALE

    def _by_level(self) -> Offer:
        return Offer(LabelChoice(level=self.subfolders.origin.level), self.subfolders.labels)

    def _aloud(self, reading: Reading) -> Labelling:
        """Where the subfolders could give the classes, a file need not."""
        is_spare = self._has_classes and self.choice.wanted
        try:
            return reading.aloud(replace(self.choice, use="optional") if is_spare else self.choice)
        except UnsettledLabels as stop:
            by_level = [self._by_level()] if len(set(self.subfolders.labels) - {""}) > 1 else []
            raise UnsettledLabels(stop.origin, self.choice, [*stop.offers, *by_level]) from None

    def by_subfolders(self) -> ImageSet:
        """A table that may have the classes in one of its columns is asked about, if nothing else has any."""
        if self.subfolders.origin.chosen:
            return class_folders(self.tree, self.choice)
        needs_them = self.choice.use == "needed" and not self._has_classes
        for reading in self.readings:
            if not reading.labels and (needs_them or reading.is_usual):
                self._ask_about(reading)
        images = class_folders(self.tree, self.choice)
        if self._has_classes or not any(images.labels) or not self.choice.wanted:
            return images
        if 2 * len({path for reading in self.readings for path in reading.images}) <= len(images):
            return images
        log.warning(
            "%s lists the images, so folders such as %s are not taken for classes. If they are, add `label_level=%d`.",
            *(self.tree.root / self.readings[0].name, max(images.labels), images.origin.level),
        )
        return images.relabelled([""] * len(images))

    def _ask_about(self, reading: Reading) -> None:
        """Any other fault of a file that nobody asked for stops nothing."""
        try:
            self._aloud(reading)
        except InputError as error:
            if isinstance(error, UnsettledLabels) or reading.is_usual:
                raise

    def labelled_by(self, readings: Sequence[Reading]) -> ImageSet:
        root = self.tree.root
        labellings = list(map(self._aloud, readings))
        rows = [row for labelling in labellings for row in labelling.rows]
        named = {row.path for row in rows}
        if not labellings[0].has_boxes:
            rows += [Row(0, path) for path in self.subfolders.paths if path not in named]
        place = {path: number for number, path in enumerate(self.subfolders.paths)}
        rows.sort(key=lambda row: place.get(row.path, len(place)))
        folders = {name for folder in set(map(dirname, named)) for name in folder.split("/")}
        warn_of_parts(root, folders, ". To use one alone, give its folder or its label file.")
        names = some(["/".join(parts) for reading in readings for parts in reading.files], 2)
        labelling = replace(labellings[0], rows=rows, source=f"{labellings[0].source} ({names})")
        images = listing_of(labelling, located(root), root, self.choice)
        return replace(images, origins=[replace(images.origin, list_file=None)])

    def _fault_of(self, reading: Reading) -> str:
        """What would stop it if the user gave it."""
        try:
            with silenced():
                reading.aloud(replace(self.choice, use="optional"))
        except InputError as error:
            return "" if isinstance(error, UnsettledLabels) else str(error)
        return ""

    def why_not(self, reading: Reading, used: Sequence[Reading]) -> str:
        """Nothing need be said of a file that has no more than those that were used."""
        source = used[0].name if used else "the subfolders" if self._has_classes else ""
        instead = f"The classes are from {source}. " if source else ""
        if not source and (fault := self._fault_of(reading)):
            return fault
        if reading.labelling.has_boxes:
            count = counted(sum(bool(row.region) for row in reading.labelling.rows), "box", "boxes")
            if reading.file:
                return f"{instead}To classify the {count} in {reading.name}, give the file in place of the folder."
            if used and used[0].labelling.has_boxes:
                return f"The boxes are from {source}. To take the {count} in {reading.name}, move the others away."
            return f"{instead}To classify the {count} in {reading.name}, add `label_column='{BOXES}'`."
        if any(len(row.labels) > 1 for row in reading.labelling.rows):
            return f"{instead}It gives images several labels. unida takes one class for each, so keep one label."
        if reading.labels:
            return f"{instead}To use the labels in such a file, give it in place of the folder."
        return "" if used else f"{instead}If a column of it has labels, name that with `label_column=`."


def _apart(readings: Sequence[Reading]) -> list[Reading]:
    """The first, and those like it that speak of other images."""
    taken = list[Reading]()
    images = set[str]()
    for reading in readings:
        if reading.labelling.has_boxes == readings[0].labelling.has_boxes and images.isdisjoint(reading.images):
            taken.append(reading)
            images |= reading.images
    return taken


def _contradicts(one: Reading, other: Reading) -> bool:
    """A few corrections are no contradiction."""
    if one.labelling.has_boxes or other.labelling.has_boxes or 2 * len(one.images) < len(other.images):
        return False
    theirs = dict(other.labels)
    return disagreement([label for _, label in one.labels], [theirs.get(path, "") for path, _ in one.labels]) > _STALE


def _offer(reading: Reading) -> Offer:
    column = BOXES if reading.labelling.has_boxes else reading.labelling.column or "label"
    return Offer(LabelChoice(column=column), [label for _, label in reading.labels], reading.name)
