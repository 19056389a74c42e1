"""MegaDetector's results, and Camtrap DP's packages."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ...errors import InputError, counted, log, some
from ...files.decoding import is_at_hand
from ...files.tables import column_key, read_table
from ..boxes import Region, around, from_corner
from ..label_choice import LabelChoice, Offer, UnsettledLabels
from ..rows import MAX_LIST_BYTES, LabelFile, Labelling, Row

_PACKAGE_FILES = ("media.csv", "observations.csv", "datapackage.json")
_WITHOUT_A_SPECIES = ("blank", "human", "vehicle")  # Camtrap DP's other types say that the class is not known.
_GENERAL = {"animal", "person", "vehicle", "group", "empty", "unknown"}  # The categories of MegaDetector itself.


def are_detections(file: LabelFile) -> bool:
    saved = _results(file)
    if "detection_categories" in saved:
        return True
    images = saved.get("images")
    return isinstance(images, list) and any("detections" in image for image in images[:100] if isinstance(image, dict))


def _results(file: LabelFile) -> Mapping[str, Any]:
    """Microsoft's own program writes only the list of images."""
    return file.json if isinstance(file.json, dict) else {"images": file.json, "info": {"detector": "v6"}}


def from_megadetector(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Each confident detection is a box, whose id is its place in its image's list.

    A classifier gives the labels, or else the detector, if it has categories of its own.
    """
    saved = _results(file)
    info = saved.get("info") or {}
    is_old = re.search(
        r"v[234]", str(info.get("detector") or "v4")
    )  # Its makers take a file without one for version 4.
    confident = float((info.get("detector_metadata") or {}).get("typical_detection_threshold", 0.8 if is_old else 0.2))
    classified = float((info.get("classifier_metadata") or {}).get("typical_classification_threshold", 0.5))
    kinds = saved.get("detection_categories") or {}
    species = saved.get("classification_categories") or {}
    rows = []
    found = dict[int, str]()
    for line, image in enumerate(saved["images"], 1):
        whole = Row(line, str(image["file"]))
        rows.append(whole)
        for place, detection in enumerate(image.get("detections") or []):
            if "frame_number" in detection:
                rows.append(whole._replace(left_out="of a video"))
            elif float(detection.get("conf", 1)) < confident:
                rows.append(whole._replace(left_out=f"with a confidence under {confident}"))
            else:
                found[len(rows)] = str(kinds.get(str(detection["category"]), detection["category"]))
                best, certainty = max(detection.get("classifications") or [("", -1)], key=lambda pair: pair[1])[:2]
                labels = [str(species.get(str(best), best))] if certainty >= classified else []
                rows.append(whole._replace(labels=labels, region=_region_of(str(place), detection)))
    if not found:
        raise InputError(f"{file} has no detection in a picture with a confidence of {confident}. Give the folder.")
    chosen = column_key(choice.column or "") == "category"
    is_classified = any(row.labels for row in rows)
    if chosen or not (is_classified or species or {kind.lower() for kind in found.values()} <= _GENERAL):
        rows = [row._replace(labels=[found[place]]) if place in found else row for place, row in enumerate(rows)]
        return Labelling(rows, "the detector's categories", chosen)
    if choice.use == "needed" and not is_classified:
        offer = Offer(
            LabelChoice(column="category"), [*found.values()], "the detector, as no classifier has named them"
        )
        raise UnsettledLabels(file.path, choice, [offer])
    return Labelling(rows, "a classifier's predictions")


def _region_of(name: str, detection: Mapping[str, Any]) -> Region:
    """Microsoft's program gives two corners in pixels, calls `conf` otherwise, and has left out the doubtful boxes."""
    numbers = map(float, detection["bbox"])
    return Region(name, from_corner(*numbers), relative=True) if "conf" in detection else Region(name, around(*numbers))


def is_in_a_package(file: LabelFile) -> bool:
    tables = [file.path.with_name(name) for name in _PACKAGE_FILES[:2]]
    if file.path.name not in _PACKAGE_FILES or not all(map(is_at_hand, tables)):
        return False
    try:
        next(read_table(tables[0], MAX_LIST_BYTES, ("mediaid", "filepath")), None)
    except InputError:
        return False
    return True


def from_camtrap_dp(file: LabelFile, choice: LabelChoice) -> Labelling:
    """An observation is of one picture, or of an event: the pictures that one deployment took between two times."""
    package = [file.path.with_name(name) for name in _PACKAGE_FILES]
    media_file, observations_file, _ = package
    media = dict(read_table(media_file, MAX_LIST_BYTES, ("mediaid", "filepath")))
    observations = [row for _, row in read_table(observations_file, MAX_LIST_BYTES, ("observationtype",))]
    columns = [name for row in observations[:1] for name in row]
    chosen = [name for name in columns if choice.column and column_key(name) == column_key(choice.column)]

    def labels(row: Mapping[str, str]) -> list[str]:
        kind = row.get("observationtype", "").lower()
        label = row.get(chosen[0]) if chosen else row.get("scientificname") or (kind in _WITHOUT_A_SPECIES and kind)
        return [label] if label else []

    of_a_picture = defaultdict[str, list[str]](list)
    of_its_event = defaultdict[str, list[str]](list)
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
    rows = [
        Row(line, row["filepath"], of_a_picture[row["mediaid"]] or of_its_event[row["mediaid"]])
        for line, row in stills.items()
        if row.get("filepath") and row.get("mediaid")
    ]
    source = f"the observations' {choice.column if chosen else 'scientificName'}"
    return Labelling(rows, source, bool(chosen), also_read=package)


def _time(row: Mapping[str, str], column: str, file: Path) -> float:
    try:
        return datetime.fromisoformat(row.get(column, "")).timestamp()
    except ValueError:
        raise InputError(
            f"{file} has '{row.get(column, '')}' under {column}. Write times as Camtrap DP does: 2024-05-31T18:20:00Z."
        ) from None
