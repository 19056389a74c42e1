"""What a user waits for before any real work: a small run's start, a shard's start, and one served image."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image

import unida
from unida.backbones.options import ImageOptions
from unida.extract.extraction.updating import store_for_shards
from unida.extract.inputs.label_choice import LabelChoice
from unida.extract.inputs.reading import list_images

from . import synthetic
from .measuring import Table, measure

_SHARDS = 50
_FILES = 20_000


def python(*arguments: object) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def startup_rows(table: Table, scratch: Path) -> None:
    """The stores have the sizes of Office-31's amazon and webcam under OPDA."""
    stores = synthetic.store(scratch, "source", 1808, 28), synthetic.store(scratch, "target", 564, 28)
    ours = measure(python, "-m", "unida", "adapt", *stores, "--out", scratch / "small", "--no-report", "--overwrite")
    table.row("a small unida adapt --no-report", ours, ("import torch", measure(python, "-c", "import torch")))


def shard_start(folder: Path, out: Path, joins: bool) -> Callable[[], object]:
    """Up to knowing its own files. Unless it `joins`, it does not recognise the layout, and looks over every file."""
    extractor = ImageOptions(device="cpu").extractor()
    starts = iter(range(10**9))

    def work() -> None:
        named = ["same"] if joins else [str(next(starts))]
        store = store_for_shards(out, named, lambda: list_images(folder, None, LabelChoice()), extractor, 1, False)
        blocks = store.share((1, _SHARDS))
        list(map(store.states_of, blocks))
        store.files(slice(store.span(blocks[0]).start, store.span(blocks[-1]).stop))

    work()
    return work


def shard_rows(table: Table, scratch: Path) -> None:
    (scratch / "many").mkdir(exist_ok=True)
    for number in range(_FILES):
        (scratch / f"many/{number}.jpg").write_text(str(number))
    ours, checking = (measure(shard_start, scratch / "many", scratch / "many.zarr", joins) for joins in (True, False))
    table.row(f"a shard's start, 1 of {_SHARDS}, {_FILES} files", ours, ("checking every file", checking))


def served(run: Path, file: Path) -> Callable[[], object]:
    predictor = unida.load(run).predictor(device="cpu")
    image = Image.open(file).convert("RGB")
    return lambda: predictor(image)


def plain_forward() -> Callable[[], object]:
    network = ImageOptions(device="cpu").extractor().backbone.build()
    image = torch.randn(1, 3, 224, 224)
    return torch.inference_mode()(lambda: network(image))


def small_run(scratch: Path) -> Path:
    files = sorted(synthetic.images(scratch / "few", 64).iterdir())
    for number, file in enumerate(files[:40]):
        folder = scratch / ("seen/a", "seen/b", "new", "new")[number % 4]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    unida.adapt(scratch / "seen", scratch / "new", scratch / "served", report=False, overwrite=True, device="cpu")
    return scratch / "served"


def serving_rows(table: Table, scratch: Path) -> None:
    ours = measure(served, small_run(scratch), scratch / "few/00063.jpg")
    table.row("the predictor, one image", ours, ("an fp32 forward pass", measure(plain_forward)))
