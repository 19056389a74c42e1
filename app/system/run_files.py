"""The files of a run folder, and how they are replaced all together.

This lies below `runs`, because a run that was trained end to end can also be named as a backbone.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..extract.errors import InputError
from ..extract.files.writing import locked, sync_folder
from .files import read_json, write_json

FORMAT_VERSION = 6
# docs/formats.md describes the files that users read.
RECORD = "run.json"
MODEL = "model.safetensors"
BACKBONE = "backbone.safetensors"  # The tuned backbone of an end-to-end run.
CHECKPOINT = "checkpoint.safetensors"  # The state of an unfinished end-to-end run.
MAP = "map.safetensors"  # A sample of both domains, for the report's map.
IMAGES = "images.safetensors"  # Each target image's digest, and its prediction as it was written.
EMBEDDINGS = "embeddings.safetensors"  # The target's, in half precision.
SAMPLE = "sample.safetensors"  # The target images among which a review chooses.
EXAMPLES = "examples.json"  # A few source images of each class.
ANSWERS = "answers.json"
MEMORY = "memory.safetensors"  # The features that an update needs.
MEMORY_NOTES = "memory.json"
NEAREST = "nearest.safetensors"  # Source images that `explain` can show as the nearest.
NEAREST_NOTES = "nearest.json"
PREDICTIONS = "predictions.csv"
ATTRIBUTES = "attributes.csv"
LABELS = "labels.csv"
FLIPPED = "flipped.csv"  # Each image whose label an update changed, and why: its prediction, answer or a merge.
METRICS = "metrics.json"
THUMBNAILS = "thumbnails.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
CARRIED = "backbones"  # Copies of the backbones, for use offline.
LABELLING = "labelling"  # The steps of `unida label`, from which the run is made.
RESULTS = (
    MODEL,
    BACKBONE,
    MAP,
    IMAGES,
    SAMPLE,
    EXAMPLES,
    ANSWERS,
    MEMORY,
    MEMORY_NOTES,
    NEAREST,
    NEAREST_NOTES,
    EMBEDDINGS,
    PREDICTIONS,
    ATTRIBUTES,
    LABELS,
    FLIPPED,
    METRICS,
    THUMBNAILS,
    REPORT,
)
_STAGED = ".new"
_READY = "ready.json"  # Once this is among the staged files, they are the run. It lists the files that are to go.


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file() or (path / _STAGED / _READY).is_file()


@contextmanager
def staging(run: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
    """Gives a folder for new files of a locked run. They take their places only when all of them are whole.

    After a full disk or a kill, the run is either as it was, or is completed by whoever opens it next.
    """
    staged = run / _STAGED
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir(parents=True)
    try:
        yield staged
        write_json(staged / _READY, [name for name in outdated if not (staged / name).exists()])
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
    move_staged_files(run)


def move_staged_files(run: Path) -> None:
    """Complete a replacement whose files are all whole, if there is one."""
    staged = run / _STAGED
    if not (staged / _READY).is_file():
        return
    with locked(run):
        if not (staged / _READY).is_file():  # Their writer has moved them meanwhile.
            return
        outdated = read_json(staged / _READY)
        for name in (*RESULTS, RECORD, CHECKPOINT):
            if (staged / name).exists():
                (staged / name).replace(run / name)
            elif name in outdated:
                (run / name).unlink(missing_ok=True)
        sync_folder(run)
        shutil.rmtree(staged)


def read_saved(run: Path, finished: bool = True) -> dict[str, Any]:
    """run.json as it was written."""
    if not is_run(run):
        raise InputError(f"{run} is not a run folder: it has no {RECORD}. Give the `out=` of a `unida adapt`.")
    move_staged_files(run)
    saved = read_json(run / RECORD)
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{run / RECORD} was not written by unida. Choose another folder.")
    if version > FORMAT_VERSION:
        raise InputError(f"{run} has run format {version}, from a newer unida. Upgrade to open it.")
    if finished and not saved.get("finished"):
        raise InputError(f"{run} is unfinished. Run the same `unida adapt` again to complete it.")
    return saved
