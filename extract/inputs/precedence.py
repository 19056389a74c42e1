"""Decides which label files of a folder give its classes, or that its subfolders do."""

from collections import Counter
from collections.abc import Sequence
from posixpath import dirname

from ..errors import InputError, some
from .candidates import Candidate
from .image_finder import IMAGE_FOLDERS
from .label_choice import LabelChoice, UnsettledLabels, disagreement
from .subfolders import Subfolders

# The share of the images on which two sets of labels may differ and still be taken for the same classes. It leaves
# room for folders that were corrected after a table was made of them.
_MOST_DISAGREEMENT = 0.2


def candidates_to_use(candidates: Sequence[Candidate], subfolders: Subfolders, choice: LabelChoice) -> list[Candidate]:
    """The candidates that give the classes, or none if the subfolders do. The first of four rules that applies wins."""
    takes_boxes = choice.boxes or subfolders.tree.root.is_file()
    candidates = [candidate for candidate in candidates if takes_boxes or not candidate.has_boxes]

    # 1. The column or the level that the user named.
    if chosen := [candidate for candidate in candidates if candidate.labelling.chosen]:
        return _without_overlap(chosen)
    if subfolders.are_chosen:
        return []

    # 2. A file under its tool's name.
    if standard := [candidate for candidate in candidates if candidate.is_standard and _has_content(candidate)]:
        return _without_overlap(standard)

    # 3. The subfolders, if they sort the same images into classes.
    others = [candidate for candidate in candidates if candidate.has_boxes or candidate.has_classes]
    if in_class_folders := [candidate for candidate in others if _is_about_class_folders(candidate, subfolders)]:
        if choice.wanted:
            _ask_if_contradicted(subfolders, in_class_folders, choice)
        return []

    # 4. Any other files. Those about a few images only count if a source has nothing else.
    is_last_resort = choice.use == "needed" and not subfolders.have_classes
    if not is_last_resort:
        others = _about_most_images(others, subfolders)
    return _unless_they_disagree(others, subfolders, choice)


def _without_overlap(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first candidate, and each later one that is about other images and likewise has boxes or has none."""
    taken = []
    images = set[str]()
    for candidate in candidates:
        is_alike = candidate.has_boxes == candidates[0].has_boxes
        if is_alike and images.isdisjoint(candidate.images):
            taken.append(candidate)
            images |= candidate.images
    return taken


def _has_content(candidate: Candidate) -> bool:
    return bool(candidate.labels) or candidate.has_boxes or candidate.format.role == "package"


def _is_about_class_folders(candidate: Candidate, subfolders: Subfolders) -> bool:
    """Whether any of its images lies in a class's folder. One such as `images` is none, even beside one of masks."""
    if not subfolders.have_classes:
        return False
    names = (subfolders.class_of.get(path, "").lower() for path in candidate.images)
    return any(name and name not in IMAGE_FOLDERS for name in names)


def _ask_if_contradicted(subfolders: Subfolders, candidates: Sequence[Candidate], choice: LabelChoice) -> None:
    offers = [candidate.offer() for candidate in candidates if _contradicts_subfolders(candidate, subfolders)]
    if offers:
        raise UnsettledLabels(subfolders.tree.root, choice, [subfolders.offer(), *offers])


def _contradicts_subfolders(candidate: Candidate, subfolders: Subfolders) -> bool:
    covers_most = 2 * len(candidate.images) > len(subfolders.tree.images)
    if not covers_most or len(candidate.classes) < 2:
        return False

    labels = []
    folders = []
    for path, label in candidate.labels:
        folder = subfolders.class_of.get(path, "")
        folders.append(folder)
        # A list may add further tags to the name of an image's folder.
        labels.append(folder if folder in label.split() else label)
    return disagreement(labels, folders) > _MOST_DISAGREEMENT


def _about_most_images(candidates: Sequence[Candidate], subfolders: Subfolders) -> list[Candidate]:
    """Leave out a table of a few answers, or the boxes of a few images.

    A candidate stays if most images in its images' folders get a label or a box, from it or from another.
    """
    covered = set[str]()
    for candidate in candidates:
        covered.update(path for path, _ in candidate.labels)
        if candidate.has_boxes:
            covered |= candidate.images
    covered_in = Counter(map(dirname, covered))
    images_in = Counter(map(dirname, subfolders.images.paths))

    kept = []
    for candidate in candidates:
        folders = set(map(dirname, candidate.images))
        covers_most = 2 * sum(covered_in[folder] for folder in folders) > sum(images_in[folder] for folder in folders)
        # Files for each image in a folder without images, such as `labels`, are a set's own however few they are.
        its_folder = "/".join(candidate.files[0][:-1])
        has_its_own_folder = candidate.file is None and its_folder not in images_in
        if covers_most or has_its_own_folder:
            kept.append(candidate)
    return kept


def _unless_they_disagree(
    candidates: Sequence[Candidate], subfolders: Subfolders, choice: LabelChoice
) -> list[Candidate]:
    """Candidates that contradict each other stop a source, and give a target no labels."""
    used = _without_overlap(candidates)
    rivals = [candidate for candidate in candidates if candidate not in used and _contradicts(candidate, used[0])]
    if not rivals:
        return used
    if choice.use == "needed":
        names = some([candidate.name for candidate in (used[0], *rivals)])
        raise InputError(f"{subfolders.tree.root} has label files that disagree: {names}. Give one of them instead.")
    return []


def _contradicts(rival: Candidate, used: Candidate) -> bool:
    is_a_few_corrections = 2 * len(rival.images) < len(used.images)
    if rival.has_boxes or used.has_boxes or is_a_few_corrections:
        return False
    used_label_of = dict(used.labels)
    rival_labels = [label for _, label in rival.labels]
    used_labels = [used_label_of.get(path, "") for path, _ in rival.labels]
    return disagreement(rival_labels, used_labels) > _MOST_DISAGREEMENT
