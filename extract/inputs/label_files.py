"""The files of labels that lie among a folder's images, and whether they or its subfolders give the classes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, counted, log, silenced, some
from ..files.archives import located, parquet_file
from ..images import ImageSet
from . import annotations, camera_traps
from .finding import Parts
from .folders import list_folder
from .label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from .list_files import listing_of, read_list, with_files
from .list_labels import Entry, Labelling

# The files in which tools leave the labels of the images around them.
_USUAL = {"metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "annotations.xml", "labels.json"}
_USUAL |= {"_annotations.coco.json"}
_STALE = 0.2  # Folders may have been corrected since a table was made of them.


def read_labelling(file: Path, root: Path, choice: LabelChoice) -> Labelling:
    if camera_traps.is_in_a_package(file):
        return camera_traps.from_camtrap_dp(file, choice)
    if file.suffix.lower() in (".csv", ".tsv"):
        return read_list(file, root, choice)
    if file.suffix.lower() == ".parquet":
        return annotations.from_records(parquet_file(file).read().to_pylist(), file, choice)
    return annotations.read_annotations(file, choice)


def list_tree(root: Path, files: list[Parts], choice: LabelChoice) -> ImageSet:
    """A file that a tool's format puts there overrules the subfolders. Any other table only does if it is chosen."""
    if not (choice.wanted or choice.column or root.is_file()):
        return list_folder(root, files, choice)
    with silenced():
        folders = list_folder(root, files, choice.quietly)
    has_classes = len(set(folders.labels) - {""}) > 1
    by_folder = Offer(LabelChoice(level=folders.origin.level), folders.labels)
    beside = replace(choice, use="optional") if has_classes and choice.wanted else choice
    usual = [parts for parts in files if _is_usual(root, parts)]
    others = sorted({parts for parts in files if parts[-1].lower().endswith((".csv", ".tsv"))} - set(usual))
    probed = {parts: table for parts in others if choice.wanted and (table := _probed(root, parts, files, choice))}
    used = [parts for parts, table in probed.items() if table.chosen]
    try:
        found = _read_all(root, used or (usual if choice.column or not folders.origin.chosen else []), files, beside)
    except UnsettledLabels as stop:
        raise UnsettledLabels(stop.origin, choice, [*stop.offers, *[by_folder] * has_classes]) from None
    if found and (not folders.origin.chosen or any(table.chosen for table in found.values())):
        return _labelled_by(found, folders, choice)
    if probed and not folders.origin.chosen:
        label_of = {entry.path: entry.label for table in probed.values() for entry in table.entries}
        labels = [label_of.get(path, "") for path in folders.paths]
        names = some(["/".join(parts) for parts in probed], 3)
        offer = Offer(LabelChoice(column=next(iter(probed.values())).column), labels, names)
        # A table of a few answers, or of one class, is no other reading of the folder.
        is_a_reading = len(set(labels) - {""}) > 1 and 2 * sum(map(bool, labels)) > len(labels)
        if has_classes and is_a_reading and disagreement(labels, folders.labels) > _STALE:
            raise UnsettledLabels(root, choice, [by_folder, offer])
        if not has_classes and choice.use == "needed":
            raise UnsettledLabels(root, choice, [offer])
    return list_folder(root, files, choice)


def _is_usual(root: Path, parts: Parts) -> bool:
    return parts[-1].lower() in _USUAL or _is_coco(parts) or _has_no_class_folders(root, parts)


def _is_coco(parts: Parts) -> bool:
    return parts[-2:-1] == ("annotations",) and parts[-1].endswith(".json")


def _has_no_class_folders(root: Path, parts: Parts) -> bool:
    """EcoTaxa's folders are samples, and Camtrap DP's are deployments."""
    is_ecotaxas = parts[-1].lower().startswith("ecotaxa") and parts[-1].lower().endswith(".tsv")
    return is_ecotaxas or (parts[-1] == "media.csv" and camera_traps.is_in_a_package(root.joinpath(*parts)))


def _read(root: Path, parts: Parts, files: Sequence[Parts], choice: LabelChoice) -> Labelling:
    """What one file says of the images in its folder, by their paths under `root`."""
    above = parts[: -2 if _is_coco(parts) else -1]
    file, folder = root.joinpath(*parts), root.joinpath(*above)
    labelling = read_labelling(file, folder, choice)
    has_boxes = any(entry.region for entry in labelling.entries)
    if root.is_dir() and has_boxes:
        raise InputError("It has boxes. To classify those, give that file in place of the folder.")
    if not (has_boxes or any(entry.label for entry in labelling.entries)):
        return replace(labelling, entries=[])
    inside = files[bisect_left(files, above) : bisect_left(files, (*above, chr(0x10FFFF)))]
    labelling = with_files(labelling, folder, file, [image[len(above) :] for image in inside])
    return replace(labelling, entries=[e._replace(path="/".join([*above, e.path])) for e in labelling.entries])


def _probed(root: Path, parts: Parts, files: Sequence[Parts], choice: LabelChoice) -> Labelling | None:
    """A table under any other name may be about anything, so no fault of it matters."""
    with silenced():
        try:
            table = _read(root, parts, files, choice.quietly)
        except InputError:
            return None
    return table if table.entries and (table.column or table.chosen) else None


def _read_all(root: Path, used: Sequence[Parts], files: Sequence[Parts], choice: LabelChoice) -> dict[Parts, Labelling]:
    found = {}
    for parts in used:
        try:
            labelling = _read(root, parts, files, choice)
        except UnsettledLabels:
            raise
        except InputError as error:
            if _has_no_class_folders(root, parts):
                raise
            log.warning("%s is not used. %s", root.joinpath(*parts), error)
            continue
        if labelling.entries or _has_no_class_folders(root, parts):
            found[parts] = labelling
    return found


def _labelled_by(found: dict[Parts, Labelling], folders: ImageSet, choice: LabelChoice) -> ImageSet:
    root, first = folders.origin.path, next(iter(found.values()))
    entries = [entry for labelling in found.values() for entry in labelling.entries]
    if not any(entry.region for entry in entries):
        place = {path: number for number, path in enumerate(folders.paths)}
        named = {entry.path for entry in entries}
        others = [path for path in folders.paths if path not in named]
        if choice.wanted and entries and others:
            count = counted(len(others), "image")
            log.warning("%s: its files of labels do not name %s: %s.", root, count, some(others))
        entries += [Entry(0, path, "") for path in others]
        entries.sort(key=lambda entry: place.get(entry.path, len(place)))
    source = f"{first.source} ({some(['/'.join(parts) for parts in found], 2)})"
    images = listing_of(replace(first, entries=entries, source=source), located(root), root, choice)
    return replace(images, origins=[replace(images.origin, list_file=None)])
