"""How time, memory and accuracy change with the size of the domains."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import unida
from unida.data.opening.image_options import ImageOptions
from unida.extract.stores.store import Store
from unida.heads.core.features import ArrayFeatures

from .heads import our_run
from .measuring import Table, measure
from .synthetic import store

_COMPARED = 5000


def growth_rows(table: Table, scratch: Path) -> None:
    source, times = store(scratch, "source", 5000), []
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
    source, target = (
        store(scratch, "source", sources, classes, dimension),
        store(scratch, "target", targets, classes, dimension),
    )
    values = np.random.default_rng(0).integers(2, size=(classes, 85))
    lines = [["class", *(f"a{n}" for n in range(85))], *([f"c{n}", *map(str, row)] for n, row in enumerate(values))]
    (scratch / "attributes.csv").write_text("\n".join(map(",".join, lines)))
    for method in methods:
        out, attributes = scratch / "run", scratch / "attributes.csv" if method == "recovery" else None
        shutil.rmtree(out, ignore_errors=True)
        ours = measure(adapting, source, target, out, method, attributes)
        table.row(f"{method}, {sources} → {targets}, {classes} classes", ours)
        print(f"    H {unida.load(out).metrics['h_score']:.1f}")
        if method == "auto":
            table.row("  its report", measure(reporting, out))
            new = store(scratch, "target", targets + 1, classes, dimension)  # Another count is another draw.
            table.row(f"  predict, {targets + 1} new images", measure(predicting, out, new))
            print(f"    {changed_by_the_index(out, new):.2%} of {_COMPARED} predictions differ from an exact search's")


def changed_by_the_index(run: Path, new: Path) -> float:
    model = unida.load(run)._model(ImageOptions(), None)
    images = ArrayFeatures(torch.from_numpy(Store(new).features(slice(0, _COMPARED), 1)))
    approximate, model.head.search.mode = model.predict(images).prediction, "exact"
    return float((model.predict(images).prediction != approximate).float().mean())
