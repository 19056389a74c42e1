"""How time, memory and accuracy change with the size of the domains."""

import shutil
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import unida
from unida.backbones.options import ImageOptions
from unida.extract.stores.store import Store
from unida.heads.core.features import ArrayFeatures
from unida.retrieval import search

from .heads import our_run
from .measuring import Table, measure
from .synthetic import store
from .waiting import python

_COMPARED = 5000
_AS_RELEASED = "import sys; sys.path.insert(0, sys.argv.pop(1)); import unida.commands; unida.commands.main()"


def growth_rows(table: Table, scratch: Path) -> None:
    source = store(scratch, "source", 5000)
    times = []
    for count in (5000, 50_000):
        target = store(scratch, "target", count)
        times.append(measure(our_run, source, target))
        table.row(f"auto, 5000 → {count}", times[-1])
    scores = {
        mode: unida.adapt(source, target, scratch / "run", settings={"search": mode}, report=False, overwrite=True)
        for mode in ("exact", "approximate")
    }
    found = ", ".join(f"{run.metrics['h_score']:.2f} with {mode} search" for mode, run in scores.items())
    print(f"    ten times the target takes {times[1].seconds / times[0].seconds:.1f}× the time; H is {found}")


def adapting(source: Path, target: Path, out: Path, method: str, attributes: Path | None) -> Callable[[], object]:
    adapt = unida.adapt
    return lambda: adapt(source, target, out, method=method, attributes=attributes, report=False, overwrite=True)


def reporting(run: Path) -> Callable[[], object]:
    return unida.load(run).report


def predicting(run: Path, target: Path) -> Callable[[], object]:
    opened = unida.load(run)
    return lambda: opened.predict(target)


def size_rows(table: Table, scratch: Path, size: tuple[int, int, int], methods: list[str], dimension: int) -> None:
    """`size` is the source's images, the target's images, and the classes of both together."""
    sources, targets, classes = size
    source = store(scratch, "source", sources, classes, dimension)
    target = store(scratch, "target", targets, classes, dimension)
    values = np.random.default_rng(0).integers(2, size=(classes, 85))
    lines = [["class", *(f"a{n}" for n in range(85))], *([f"c{n}", *map(str, row)] for n, row in enumerate(values))]
    (scratch / "attributes.csv").write_text("\n".join(map(",".join, lines)))
    for method in methods:
        out = scratch / "run"
        attributes = scratch / "attributes.csv" if method == "recovery" else None
        shutil.rmtree(out, ignore_errors=True)
        ours = measure(adapting, source, target, out, method, attributes)
        table.row(f"{method}, {sources} → {targets}, {classes} classes", ours)
        print(f"    H {unida.load(out).metrics['h_score']:.1f}")
        if method == "auto":
            table.row("  its report", measure(reporting, out))
            new = store(scratch, "target", targets + 1, classes, dimension)  # Another count is another draw.
            table.row(f"  predict, {targets + 1} new images", measure(predicting, out, new))
            print(f"    {changed_by_the_index(out, new):.2%} of {_COMPARED} predictions differ from an exact search's")


def streaming_rows(table: Table, scratch: Path, sizes: list[int], released: Path | None) -> None:
    """Whole commands with their reports. `released` is a folder with another unida, for the first size."""
    source = store(scratch, "source", 20_000)
    for count in sizes:
        target = store(scratch, "target", count)
        out = scratch / f"streamed-{count}"
        ours = measure(python, "-m", "unida", "adapt", source, target, "--out", out, "--overwrite")
        table.row(f"unida adapt, 20000 → {count}", ours)
        print(
            f"    H {unida.load(out).metrics['h_score']:.2f}; {1e6 * ours.seconds / count:.0f} s for a million images"
        )
    target = store(scratch, "target", sizes[0])
    whole = scratch / "whole"
    holding = ["adapt", source, target, "--out", whole, "--overwrite", "--no-report"]
    earlier = ["-c", _AS_RELEASED, released]
    held = (
        measure(python, *earlier, *holding)
        if released
        else measure(python, "-m", "unida", *holding, f"--set=fit_on={sizes[0]}")
    )
    table.row("  holding all of the first, with no report", held)
    print(f"    H {unida.load(whole).metrics['h_score']:.2f}")
    predicting = [store(scratch, "target", sizes[0] + 1), "--out", scratch / "new.csv"]
    theirs = measure(python, *(earlier if released else ["-m", "unida"]), "predict", whole, *predicting)
    ours = measure(python, "-m", "unida", "predict", scratch / f"streamed-{sizes[0]}", *predicting)
    table.row(f"unida predict, {sizes[0] + 1} stored rows", ours, ("with that run", theirs))


def changed_by_the_index(run: Path, new: Path) -> float:
    model = unida.load(run)._stored.model(ImageOptions(), None)
    images = ArrayFeatures(torch.from_numpy(Store(new).features(slice(0, _COMPARED), 1)))
    many = Store(new).rows > search.INDEXED_ABOVE  # Then these few must be searched as all of them were.
    with mock.patch.object(search, "INDEXED_ABOVE", _COMPARED - 1 if many else search.INDEXED_ABOVE):
        approximate = model.predict(images).prediction
        model.head.search.mode = "exact"
    return float((model.predict(images).prediction != approximate).float().mean())
