"""The files of a run folder. docs/formats.md describes them."""

from pathlib import Path

FORMAT_VERSION = 4
RECORD = "run.json"
MODEL = "model.safetensors"
BACKBONE = "backbone.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MAP = "map.safetensors"
IMAGES = "images.safetensors"
SAMPLE = "sample.safetensors"
EXAMPLES = "examples.json"
MEMORY, MEMORY_NOTES = "memory.safetensors", "memory.json"
NEAREST, NEAREST_NOTES = "nearest.safetensors", "nearest.json"
PREDICTIONS = "predictions.csv"
ATTRIBUTES = "attributes.csv"
LABELS = "labels.csv"
METRICS = "metrics.json"
THUMBNAILS = "thumbnails.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
CARRIED = "backbones"
RESULTS = (
    *(MODEL, BACKBONE, MAP, IMAGES, SAMPLE, EXAMPLES, MEMORY, MEMORY_NOTES, NEAREST, NEAREST_NOTES),
    *(PREDICTIONS, ATTRIBUTES, LABELS, METRICS, THUMBNAILS, REPORT),
)


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()
