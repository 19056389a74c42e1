"""How time, memory and accuracy change with the size of the domains."""

import shutil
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
from .measuring import Table, Work, measure
from .synthetic import store
from .waiting import unida_command

_COMPARED = 5000  # Images whose predictions are also made with an exact search.
_ATTRIBUTES = 85  # As many as Animals with Attributes has.


def growth_rows(table: Table, scratch: Path) -> None:
    source = store(scratch, "source", 5000)
    times = []
    for count in (5000, 50_000):
        target = store(scratch, "target", count)
        times.append(measure(our_run, source, target))
        table.row(f"auto, 5000 → {count}", times[-1])

    h_scores = []
    for mode in ("exact", "approximate"):
        run = unida.adapt(source, target, scratch / "run", settings={"search": mode}, report=False, overwrite=True)
        h_scores.append(f"{run.metrics['h_score']:.2f} with {mode} search")
    found = ", ".join(h_scores)
    print(f"    ten times the target takes {times[1].seconds / times[0].seconds:.1f}× the time; H is {found}")


def adapting(source: Path, target: Path, out: Path, method: str, attributes: Path | None) -> Work:
    adapt = unida.adapt  # Its first use imports it, which is not to be timed.
    return lambda: adapt(source, target, out, method=method, attributes=attributes, report=False, overwrite=True)


def reporting(run: Path) -> Work:
    return unida.load(run).report


def predicting(run: Path, target: Path) -> Work:
    opened = unida.load(run)
    return lambda: opened.predict(target)


def write_random_attributes(file: Path, classes: int) -> Path:
    values = np.random.default_rng(0).integers(2, size=(classes, _ATTRIBUTES))
    header = ["class", *(f"a{number}" for number in range(_ATTRIBUTES))]
    rows = [[f"c{number}", *map(str, row)] for number, row in enumerate(values)]
    file.write_text("\n".join(",".join(row) for row in [header, *rows]))
    return file


def size_rows(table: Table, scratch: Path, size: tuple[int, int, int], methods: list[str], dimension: int) -> None:
    """`size` is the source's images, the target's images, and the classes of both together."""
    sources, targets, classes = size
    source = store(scratch, "source", sources, classes, dimension)
    target = store(scratch, "target", targets, classes, dimension)
    out = scratch / "run"
    for method in methods:
        attributes = write_random_attributes(scratch / "attributes.csv", classes) if method == "recovery" else None
        shutil.rmtree(out, ignore_errors=True)
        ours = measure(adapting, source, target, out, method, attributes)
        table.row(f"{method}, {sources} → {targets}, {classes} classes", ours)
        print(f"    H {unida.load(out).metrics['h_score']:.1f}")
        if method == "auto":
            table.row("  its report", measure(reporting, out))
            new = store(scratch, "target", targets + 1, classes, dimension)  # Another count is another draw.
            table.row(f"  predict, {targets + 1} new images", measure(predicting, out, new))
            print(f"    {changed_by_the_index(out, new):.2%} of {_COMPARED} predictions differ from an exact search's")


def streaming_rows(table: Table, scratch: Path, sizes: list[int]) -> None:
    """Whole commands with their reports. At the first size, also a run that holds the whole target in memory."""
    source = store(scratch, "source", 20_000)
    for count in sizes:
        target = store(scratch, "target", count)
        out = scratch / f"streamed-{count}"
        ours = measure(unida_command, "adapt", source, target, "--out", out, "--overwrite")
        table.row(f"unida adapt, 20000 → {count}", ours)
        seconds_a_million = 1e6 * ours.seconds / count
        print(f"    H {unida.load(out).metrics['h_score']:.2f}; {seconds_a_million:.0f} s for a million images")

    count = sizes[0]
    target = store(scratch, "target", count)
    whole = scratch / "whole"
    options = ["--out", whole, "--overwrite", "--no-report", f"--set=fit_on={count}"]
    table.row("  holding all of the first, with no report", measure(unida_command, "adapt", source, target, *options))
    print(f"    H {unida.load(whole).metrics['h_score']:.2f}")

    new = store(scratch, "target", count + 1)  # Another count is another draw.
    theirs = measure(unida_command, "predict", whole, new, "--out", scratch / "new.csv")
    ours = measure(unida_command, "predict", scratch / f"streamed-{count}", new, "--out", scratch / "new.csv")
    table.row(f"unida predict, {count + 1} stored rows", ours, ("with that run", theirs))


def changed_by_the_index(run: Path, new: Path) -> float:
    """The share of the first predictions for the store `new` that an exact search would change."""
    model = unida.load(run).stored.model(ImageOptions(), None)
    stored = Store(new)
    images = ArrayFeatures(torch.from_numpy(stored.features(slice(0, _COMPARED), 1)))

    indexed_above = search.INDEXED_ABOVE
    if stored.rows > indexed_above:  # Then these few must be searched as all of them were.
        indexed_above = _COMPARED - 1
    with mock.patch.object(search, "INDEXED_ABOVE", indexed_above):
        approximate = model.predict(images).prediction
    model.head.search.mode = "exact"
    exact = model.predict(images).prediction
    return float((exact != approximate).float().mean())
