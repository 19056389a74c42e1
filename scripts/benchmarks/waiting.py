"""What a user waits for before any real work: a small run's start, a shard's start, and one served image."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image

import unida
from unida.backbones.options import ImageOptions
from unida.extract.extraction.updating import store_for_shards
from unida.extract.inputs.label_choice import LabelChoice
from unida.extract.inputs.reading import list_images

from . import synthetic
from .measuring import Table, Work, measure

_SHARDS = 50
_FILES = 20_000


def python(*arguments: object) -> Work:
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def unida_command(*arguments: object) -> Work:
    return python("-m", "unida", *arguments)


def waiting_rows(table: Table, scratch: Path) -> None:
    startup_rows(table, scratch)
    shard_rows(table, scratch)
    serving_rows(table, scratch)


def startup_rows(table: Table, scratch: Path) -> None:
    """The stores have the sizes of Office-31's amazon and webcam under OPDA."""
    source = synthetic.store(scratch, "source", 1808, classes=28)
    target = synthetic.store(scratch, "target", 564, classes=28)
    ours = measure(unida_command, "adapt", source, target, "--out", scratch / "small", "--no-report", "--overwrite")
    table.row("a small unida adapt --no-report", ours, ("import torch", measure(python, "-c", "import torch")))


def shard_start(folder: Path, out: Path, joins: bool) -> Work:
    """A shard's start, until it knows its own files.

    One that `joins` has the arguments of the shard that laid the store out. Any other has to look over every file.
    """
    extractor = ImageOptions(device="cpu").extractor()
    starts = itertools.count()

    def work() -> None:
        named = ["same"] if joins else [str(next(starts))]
        store = store_for_shards(out, named, lambda: list_images(folder, None, LabelChoice()), extractor, 1, False)
        blocks = store.share((1, _SHARDS))
        for block in blocks:
            store.states_of(block)
        rows = slice(store.span(blocks[0]).start, store.span(blocks[-1]).stop)
        store.paths(rows)
        store.digests(rows)

    work()  # The first start lays the store out.
    return work


def shard_rows(table: Table, scratch: Path) -> None:
    (scratch / "many").mkdir(exist_ok=True)
    for number in range(_FILES):
        (scratch / f"many/{number}.jpg").write_text(str(number))
    ours = measure(shard_start, scratch / "many", scratch / "many.zarr", True)
    checking = measure(shard_start, scratch / "many", scratch / "many.zarr", False)
    table.row(f"a shard's start, 1 of {_SHARDS}, {_FILES} files", ours, ("checking every file", checking))


def served(run: Path, file: Path) -> Work:
    predictor = unida.load(run).predictor(device="cpu")
    image = Image.open(file).convert("RGB")
    return lambda: predictor(image)


def plain_forward() -> Work:
    network = ImageOptions(device="cpu").extractor().backbone.build()
    image = torch.randn(1, 3, 224, 224)
    return torch.inference_mode()(lambda: network(image))


def small_run(scratch: Path) -> Path:
    """A run on the first 40 of 64 generated images. The others are new to it."""
    files = sorted(synthetic.images(scratch / "few", 64).iterdir())
    for number, file in enumerate(files[:40]):
        folder = scratch / ("seen/a", "seen/b", "new", "new")[number % 4]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    unida.adapt(scratch / "seen", scratch / "new", scratch / "served", report=False, overwrite=True, device="cpu")
    return scratch / "served"


def serving_rows(table: Table, scratch: Path) -> None:
    run = small_run(scratch)
    ours = measure(served, run, scratch / "few/00063.jpg")
    table.row("the predictor, one image", ours, ("an fp32 forward pass", measure(plain_forward)))
