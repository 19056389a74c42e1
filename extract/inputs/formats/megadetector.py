"""MegaDetector's results, with those of a classifier if one has run on its boxes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import InputError
from ..boxes import Region, from_corner, from_points
from ..label_choice import LabelChoice, Offer, UnsettledLabels
from ..label_file import LabelFile, Labelling, Row

_GENERAL = {"animal", "person", "vehicle", "group", "empty", "unknown"}  # The categories of MegaDetector itself.
# The least confidences, for a file that states no typical ones. Those for a box are the ones of MegaDetector's makers.
_BOX_THRESHOLD = 0.2
_BOX_THRESHOLD_BEFORE_VERSION_5 = 0.8
_LABEL_THRESHOLD = 0.5


class _Thresholds(NamedTuple):
    box: float
    label: float


def recognises(file: LabelFile) -> bool:
    results = _results(file)
    if "detection_categories" in results:
        return True
    images = results.get("images")
    if not isinstance(images, list):
        return False
    return any(isinstance(image, dict) and "detections" in image for image in images[:100])


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """A classifier gives the labels, or else the detector, if it has categories of its own."""
    results = _results(file)
    thresholds = _thresholds(results.get("info") or {})
    rows, category_of_row = _detections(results, thresholds)
    if not category_of_row:
        raise InputError(
            f"{file} has no detection in a picture with a confidence of {thresholds.box}. Give the folder."
        )

    categories = list(category_of_row.values())
    is_chosen = choice.names_column("category")
    is_classified = any(row.labels for row in rows)
    has_a_classifier = is_classified or bool(results.get("classification_categories"))
    has_own_categories = any(category.lower() not in _GENERAL for category in categories)
    if is_chosen or (has_own_categories and not has_a_classifier):
        for number, category in category_of_row.items():
            rows[number] = rows[number]._replace(labels=[category])
        return Labelling(rows, "the detector's categories", is_chosen)

    if choice.use == "needed" and not is_classified:
        offer = Offer(LabelChoice(column="category"), categories, "the detector, as no classifier has named them")
        raise UnsettledLabels(file.path, choice, [offer])
    return Labelling(rows, "a classifier's predictions")


def _results(file: LabelFile) -> Mapping[str, Any]:
    if isinstance(file.json, dict):
        return file.json
    return {"images": file.json, "info": {"detector": "v6"}}  # Microsoft's own program writes only the list of images.


def _thresholds(info: Mapping[str, Any]) -> _Thresholds:
    detector = str(info.get("detector") or "v4")  # Its makers take a file that names none for version 4.
    box_default = _BOX_THRESHOLD_BEFORE_VERSION_5 if re.search(r"v[234]", detector) else _BOX_THRESHOLD
    of_detector = info.get("detector_metadata") or {}
    of_classifier = info.get("classifier_metadata") or {}
    return _Thresholds(
        box=float(of_detector.get("typical_detection_threshold", box_default)),
        label=float(of_classifier.get("typical_classification_threshold", _LABEL_THRESHOLD)),
    )


def _detections(results: Mapping[str, Any], thresholds: _Thresholds) -> tuple[list[Row], dict[int, str]]:
    """The rows with the classifier's labels, and the detector's category for each row with a box, by its number.

    Each confident detection is a box, whose id is its place in its image's list.
    """
    category_names = results.get("detection_categories") or {}
    species_names = results.get("classification_categories") or {}
    rows = []
    category_of_row = {}
    for line, image in enumerate(results["images"], 1):
        path = str(image["file"])
        rows.append(Row(line, path))
        for place, detection in enumerate(image.get("detections") or []):
            if "frame_number" in detection:
                rows.append(Row(line, path, left_out="of a video"))
            elif float(detection.get("conf", 1)) < thresholds.box:
                rows.append(Row(line, path, left_out=f"with a confidence under {thresholds.box}"))
            else:
                category_of_row[len(rows)] = _name_of(detection["category"], category_names)
                labels = _labels_of(detection, species_names, thresholds.label)
                rows.append(Row(line, path, labels, _region_of(detection, str(place))))
    return rows, category_of_row


def _labels_of(detection: Mapping[str, Any], species_names: Mapping[str, Any], threshold: float) -> list[str]:
    """The likeliest species, if it is confident. Each classification is a species' id and a confidence."""
    classifications = detection.get("classifications")
    if not classifications:
        return []
    species, confidence = max(classifications, key=lambda classification: classification[1])[:2]
    return [_name_of(species, species_names)] if confidence >= threshold else []


def _name_of(category: Any, names: Mapping[str, Any]) -> str:
    return str(names.get(str(category), category))


def _region_of(detection: Mapping[str, Any], name: str) -> Region:
    numbers = map(float, detection["bbox"])
    if "conf" in detection:
        return Region(name, from_corner(*numbers), relative=True)
    # Microsoft's program calls `conf` otherwise, has left out the doubtful boxes, and gives two corners in pixels.
    return Region(name, from_points(*numbers))
