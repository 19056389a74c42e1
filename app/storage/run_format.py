"""The files of a run folder, and its record. docs/formats.md describes them."""

from pathlib import Path
from typing import Any

from ..extract.errors import InputError
from .files import read_json

FORMAT_VERSION = 3
RECORD = "run.json"
MODEL = "model.safetensors"
BACKBONE = "backbone.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MAP = "map.safetensors"
IMAGES = "images.safetensors"
SAMPLE = "sample.safetensors"
EXAMPLES = "examples.json"
PREDICTIONS = "predictions.csv"
ATTRIBUTES = "attributes.csv"
LABELS = "labels.csv"
METRICS = "metrics.json"
THUMBNAILS = "thumbnails.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
RESULTS = (MODEL, BACKBONE, MAP, IMAGES, SAMPLE, EXAMPLES, PREDICTIONS, ATTRIBUTES, LABELS, METRICS, THUMBNAILS, REPORT)
# What an older record would have said.
_SINCE_FORMAT_1: dict[str, Any] = {"method_version": "1", "new_classes": [], "oracle_curve": []}
_SINCE_FORMAT_1 |= dict.fromkeys(["files", "unknown_range", "unknown_score_quantiles", "checked", "backbone_choice"])


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()


def read_record(run: Path, finished: bool = True) -> dict[str, Any]:
    if not is_run(run):
        raise InputError(f"{run} is not a run folder: it has no {RECORD}. Give the --out of a `unida adapt`.")
    record = read_json(run / RECORD)
    if not isinstance(record, dict) or not {"format_version", "finished"} <= record.keys():
        raise InputError(f"{run / RECORD} was not written by unida. Choose another folder.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run} has run format {record['format_version']}, from a newer unida. Upgrade to open it.")
    if finished and not record["finished"]:
        raise InputError(f"{run} is unfinished. Run the same `unida adapt` again to complete it.")
    return _SINCE_FORMAT_1 | record
