"""The files of a run folder. docs/formats.md describes them."""

from pathlib import Path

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


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()
