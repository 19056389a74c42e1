"""Lists the images of a folder or an archive, with classes from its label files or from its subfolders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from posixpath import dirname

from ..errors import InputError, counted, log, silenced, some
from ..files.archives import located
from ..images import ImageSet
from .account import Account
from .assembly import assemble
from .candidates import Candidate, Candidates, find_candidates
from .label_choice import BOXES, LabelChoice, UnsettledLabels
from .label_file import Labelling, Row
from .precedence import candidates_to_use
from .subfolders import Subfolders, class_folders, warn_of_splits
from .tree import Parts, Tree


def list_folder(tree: Tree, choice: LabelChoice) -> ImageSet:
    """The images of a `tree` that has some. The user is told what became of its other files."""
    candidates = find_candidates(tree, choice)
    if candidates.found:
        folder = _FolderWithLabelFiles(tree, candidates, Subfolders.of(tree, choice), choice)
        images, used = folder.read()
    else:
        images = class_folders(tree, choice)
        used = []

    account = _account(tree, images, used, candidates.passed_over)
    lacks_classes = choice.use == "needed" and not any(images.labels)
    if lacks_classes and (warnings := account.warnings()):
        raise InputError("\n".join([f"{tree.root} has no classes in its folders.", *warnings]))
    return account.report(images)


def _account(tree: Tree, images: ImageSet, used: Sequence[Candidate], passed_over: Mapping[Parts, str]) -> Account:
    label_files = set[Parts]()
    also_read = set[Parts]()
    for candidate in used:
        label_files.update(candidate.files)
        for file in candidate.labelling.also_read:
            if file.is_relative_to(tree.root):
                also_read.add(file.relative_to(tree.root).parts)
    label_files |= also_read.intersection(tree.others)

    without_a_box = []
    if used and used[0].has_boxes:
        with_a_box = {path.rpartition("#id=")[0] for path in images.paths}
        without_a_box = [parts for parts in tree.images if "/".join(parts) not in with_a_box]
    return Account(tree, label_files, passed_over, without_a_box)


@dataclass(frozen=True)
class _FolderWithLabelFiles:
    tree: Tree
    candidates: Candidates
    subfolders: Subfolders
    choice: LabelChoice

    def read(self) -> tuple[ImageSet, list[Candidate]]:
        """The images, and the candidates that labelled them. Each other candidate is passed over with a reason."""
        used = candidates_to_use(self.candidates.found, self.subfolders, self.choice)
        try:
            images = self._by_label_files(used) if used else self._by_subfolders()
        except InputError as error:
            if not used or self._cannot_do_without(used[0]):
                raise
            for candidate in used:
                self.candidates.pass_over(candidate, str(error))
            used = []
            images = self._by_subfolders()

        for candidate in self.candidates.found:
            has_a_reason = candidate.files[0] in self.candidates.passed_over
            if candidate not in used and not has_a_reason:
                self.candidates.pass_over(candidate, self._why_not_used(candidate, used))
        return images, used

    def _cannot_do_without(self, candidate: Candidate) -> bool:
        """A target needs no labels, so the fault of a file that nobody asked for does not stop it."""
        return self.choice.use == "needed" or candidate.is_standard or candidate.labelling.chosen

    def _by_label_files(self, used: Sequence[Candidate]) -> ImageSet:
        root = self.tree.root
        all_paths = self.subfolders.images.paths
        labellings = [self._read_again(candidate) for candidate in used]
        first = labellings[0]

        rows = [row for labelling in labellings for row in labelling.rows]
        listed = {row.path for row in rows}
        if not first.has_boxes:
            rows += [Row(0, path) for path in all_paths if path not in listed]
        position = {path: number for number, path in enumerate(all_paths)}
        rows.sort(key=lambda row: position.get(row.path, len(position)))

        folders = {dirname(path) for path in listed}
        folder_names = {name for folder in folders for name in folder.split("/")}
        warn_of_splits(root, folder_names, ". To use one alone, give its folder or its label file.")

        file_names = ["/".join(parts) for candidate in used for parts in candidate.files]
        joined = replace(first, rows=rows, source=f"{first.source} ({some(file_names, 2)})")
        images = assemble(joined, located(root), root, self.choice)
        origin = replace(images.origin, list_file=None)
        return replace(images, origins=[origin])

    def _by_subfolders(self) -> ImageSet:
        if self.subfolders.are_chosen:
            return class_folders(self.tree, self.choice)

        self._ask_about_unlabelled_files()
        images = class_folders(self.tree, self.choice)

        # Such as dates or numbered batches, which only pass for classes where nothing else lists the images.
        has_unlikely_classes = any(images.labels) and not self.subfolders.have_classes
        if self.choice.wanted and has_unlikely_classes and self._most_images_are_listed():
            log.warning(
                "%s lists the images, so folders such as %s are not taken for classes. "
                "If they are, add `label_level=%d`.",
                self.tree.root / self.candidates.found[0].name,
                max(images.labels),
                images.origin.level,
            )
            return images.relabelled([""] * len(images))
        return images

    def _most_images_are_listed(self) -> bool:
        listed = {path for candidate in self.candidates.found for path in candidate.images}
        return 2 * len(listed) > len(self.tree.images)

    def _ask_about_unlabelled_files(self) -> None:
        """Stop at a table that may have the classes in one of its columns, if it is standard or nothing else has any.

        Any other fault only stops the command if the file is standard.
        """
        lacks_classes = self.choice.use == "needed" and not self.subfolders.have_classes
        for candidate in self.candidates.found:
            if candidate.labels or not (lacks_classes or candidate.is_standard):
                continue
            try:
                self._read_again(candidate)
            except InputError as error:
                if isinstance(error, UnsettledLabels) or candidate.is_standard:
                    raise

    def _read_again(self, candidate: Candidate) -> Labelling:
        """Read a candidate with its warnings and questions. A question also offers the subfolders."""
        choice = self.choice
        if choice.wanted and self.subfolders.have_classes:
            choice = replace(choice, use="optional")  # The subfolders could give the classes, so the file need not.
        try:
            return candidate.read_again(choice)
        except UnsettledLabels as question:
            offers = list(question.offers)
            if len(set(self.subfolders.images.labels) - {""}) > 1:
                offers.append(self.subfolders.offer())
            raise UnsettledLabels(question.origin, self.choice, offers) from None

    def _why_not_used(self, candidate: Candidate, used: Sequence[Candidate]) -> str:
        """What to tell the user of a candidate. It is empty for one that adds nothing to those that were used."""
        if used:
            prefix = f"The classes are from {used[0].name}. "
        elif self.subfolders.have_classes:
            prefix = "The classes are from the subfolders. "
        elif fault := self._fault_of(candidate):
            return fault
        else:
            prefix = ""

        if candidate.has_boxes:
            return _how_to_use_boxes(candidate, used, prefix)
        if any(len(row.labels) > 1 for row in candidate.labelling.rows):
            return f"{prefix}It gives images several labels. unida takes one class for each, so keep one label."
        if candidate.labels:
            return f"{prefix}To use the labels in such a file, give it in place of the folder."
        if used:
            return ""
        return f"{prefix}If a column of it has labels, name that with `label_column=`."

    def _fault_of(self, candidate: Candidate) -> str:
        """The error that the candidate would raise if the user gave it, or "" if there is none."""
        try:
            with silenced():
                candidate.read_again(replace(self.choice, use="optional"))
        except UnsettledLabels:
            return ""
        except InputError as error:
            return str(error)
        return ""


def _how_to_use_boxes(candidate: Candidate, used: Sequence[Candidate], prefix: str) -> str:
    count = sum(row.region is not None for row in candidate.labelling.rows)
    boxes = f"the {counted(count, 'box', 'boxes')} in {candidate.name}"
    if candidate.file:
        return f"{prefix}To classify {boxes}, give the file in place of the folder."
    if used and used[0].has_boxes:
        return f"The boxes are from {used[0].name}. To take {boxes}, move the others away."
    return f"{prefix}To classify {boxes}, add `label_column='{BOXES}'`."
