"""MegaDetector's results, and Camtrap DP's packages."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import InputError, counted, log, some
from ..files.decoding import is_at_hand
from ..files.tables import column_key, read_table
from .boxes import Region
from .label_choice import LabelChoice, Offer, UnsettledLabels
from .list_labels import MAX_LIST_BYTES, Labelling, Mark, one_label_each

PACKAGE_FILES = ("media.csv", "observations.csv", "datapackage.json")
_WITHOUT_A_SPECIES = ("blank", "human", "vehicle")  # Camtrap DP's other types say that the class is not known.


def are_detections(saved: Mapping[str, Any]) -> bool:
    return "detection_categories" in saved or any("detections" in image for image in saved["images"][:100])


def from_megadetector(saved: Mapping[str, Any], file: Path, choice: LabelChoice) -> Labelling:
    """Each confident detection is a box, whose id is its place in its image's list. A classifier gives the labels."""
    info = saved.get("info") or {}
    usual = 0.8 if "v4" in str(info.get("detector")) else 0.2  # As MegaDetector's makers advise.
    confident = float((info.get("detector_metadata") or {}).get("typical_detection_threshold", usual))
    classified = float((info.get("classifier_metadata") or {}).get("typical_classification_threshold", 0.5))
    kinds, species = saved.get("detection_categories") or {}, saved.get("classification_categories") or {}
    by_kind = column_key(choice.column or "") == "category"
    marks, found = [], []
    for line, image in enumerate(saved["images"], 1):
        marks.append(Mark(line, str(image["file"]), []))
        for number, detection in enumerate(image.get("detections") or []):
            if float(detection["conf"]) < confident or "frame_number" in detection:
                continue
            found.append(str(kinds.get(kind := str(detection["category"]), kind)))
            best, certainty = max(detection.get("classifications") or [("", -1)], key=lambda pair: pair[1])[:2]
            labels = found[-1:] if by_kind else [str(species.get(str(best), best))] if certainty >= classified else []
            left, top, width, height = map(float, detection["bbox"])
            region = Region(str(number), (left, top, left + width, top + height), relative=True)
            marks.append(Mark(line, str(image["file"]), labels, region))
    if not found:
        raise InputError(f"{file} has no detection in a picture with a confidence of {confident}. Give the folder.")
    log.info("%s: %s with a confidence of %s or more.", file, counted(len(found), "detection"), confident)
    if choice.use == "needed" and not any(mark.labels for mark in marks):
        offer = Offer(LabelChoice(column="category"), found, "the detector, as no classifier has named them")
        raise UnsettledLabels(file, choice, [offer])
    source = "the detector's categories" if by_kind else "a classifier's predictions"
    return Labelling(one_label_each(marks, file, choice), source, by_kind)


def is_in_a_package(file: Path) -> bool:
    tables = [file.with_name(name) for name in PACKAGE_FILES[:2]]
    if file.name not in PACKAGE_FILES or not all(map(is_at_hand, tables)):
        return False
    try:
        next(read_table(tables[0], MAX_LIST_BYTES, ("mediaid", "filepath")), None)
    except InputError:
        return False
    return True


def from_camtrap_dp(file: Path, choice: LabelChoice) -> Labelling:
    """An observation is of one picture, or of an event: the pictures that one deployment took between two times."""
    media_file, observations_file = (file.with_name(name) for name in PACKAGE_FILES[:2])
    media = dict(read_table(media_file, MAX_LIST_BYTES, ("mediaid", "filepath")))
    observations = [row for _, row in read_table(observations_file, MAX_LIST_BYTES, ("observationtype",))]
    columns = [name for row in observations[:1] for name in row]
    chosen = [name for name in columns if choice.column and column_key(name) == column_key(choice.column)]

    def labels(row: Mapping[str, str]) -> list[str]:
        kind = row.get("observationtype", "").lower()
        label = row.get(chosen[0]) if chosen else row.get("scientificname") or (kind in _WITHOUT_A_SPECIES and kind)
        return [label] if label else []

    of_a_picture, of_its_event = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for row in observations:
        of_a_picture[row.get("mediaid", "")] += labels(row)
    if events := [row for row in observations if not row.get("mediaid")]:
        taken = defaultdict[str, list[tuple[float, str]]](list)
        for row in sorted(media.values(), key=lambda row: _time(row, "timestamp", media_file)):
            taken[row.get("deploymentid", "")].append((_time(row, "timestamp", media_file), row["mediaid"]))
        for row in events:
            pictures = taken[row.get("deploymentid", "")]
            first = bisect_left(pictures, _time(row, "eventstart", observations_file), key=lambda pair: pair[0])
            last = bisect_right(pictures, _time(row, "eventend", observations_file), key=lambda pair: pair[0])
            for _, picture in pictures[first:last]:
                of_its_event[picture] += labels(row)
    stills = {line: row for line, row in media.items() if (row.get("filemediatype") or "image").startswith("image")}
    if others := [row.get("filepath", "") for line, row in media.items() if line not in stills]:
        log.warning("%s: left out %s of video or sound: %s.", media_file, counted(len(others), "file"), some(others))
    marks = [
        Mark(line, row["filepath"], of_a_picture[row["mediaid"]] or of_its_event[row["mediaid"]])
        for line, row in stills.items()
        if row.get("filepath") and row.get("mediaid")
    ]
    source = f"the observations' {choice.column if chosen else 'scientificName'}"
    return Labelling(one_label_each(marks, observations_file, choice), source, bool(chosen))


def _time(row: Mapping[str, str], column: str, file: Path) -> float:
    try:
        return datetime.fromisoformat(row.get(column, "")).timestamp()
    except ValueError:
        raise InputError(
            f"{file} has '{row.get(column, '')}' under {column}. Write times as Camtrap DP does: 2024-05-31T18:20:00Z."
        ) from None
