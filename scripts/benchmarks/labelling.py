"""How long the page of `unida label` waits for its next question, beside an update with the same answers."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import unida

from .measuring import Measurement, Table, measure
from .synthetic import store

_TIMED = 50  # Steps of each kind.


def updating(run: Path, checked: Path, out: Path) -> Callable[[], object]:
    opened = unida.load(run)
    return lambda: opened.update(out=out, checked=checked, report=False, overwrite=True)


def labelling_rows(table: Table, scratch: Path, images: int, answers: int, dimension: int) -> None:
    """The first `answers` are to questions. Grids then bring that number to about three times as many."""
    target, run, out = store(scratch, "target", images, dimension=dimension), scratch / "first", scratch / "labelled"
    unida.adapt(store(scratch, "source", 5000, dimension=dimension), target, run, report=False, overwrite=True)
    truth = dict(zip(unida.load(target).paths, unida.load(target).labels, strict=True))
    shutil.rmtree(out, ignore_errors=True)
    pictures = scratch / "pictures"
    pictures.mkdir(exist_ok=True)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(scratch / "blank.png")
    for path in truth:
        if not (pictures / path).exists():
            (pictures / path).symlink_to(scratch / "blank.png")

    started = time.perf_counter()
    command = sys.executable, "-m", "unida", "label", run, "--out", out, "--root", pictures, "--no-browser"
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout
        client = httpx.Client(base_url=process.stdout.readline().strip(), trust_env=False, timeout=600)
        print(f"    the page opens after {time.perf_counter() - started:.1f} s")
        key = client.get("/").text.split('data-key="')[1].partition('"')[0]
        given, waits = dict[str, str](), dict[str, list[float]]()
        for view, count in (("questions", answers), ("grids", _TIMED)):
            step = None
            for _ in range(count + 1):
                started = time.perf_counter()
                shown = client.post("/step", json={"key": key, "step": step, "view": {"name": view}}).json()["view"]
                waits.setdefault(view, []).append(time.perf_counter() - started)
                name = truth[shown["images"][0]["path"]]
                alike = [image for image in shown["images"] if truth[image["path"]] == name]
                step = {"kind": "answer", "images": [image["id"] for image in alike], "name": name, "is_new": True}
                given |= {image["path"]: name for image in alike if len(given) < answers}
        peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    finally:
        process.kill()

    checked = scratch / "checked.csv"
    checked.write_text("path,label\n" + "".join(f"{path},new:{name}\n" for path, name in given.items()))
    update = "update", measure(updating, run, checked, scratch / "updated")
    for view, times in waits.items():
        table.row(f"label, {view}, {images} images", Measurement(statistics.median(times[-_TIMED:]), peak), update)
        print(f"    the slowest of the last {_TIMED} took {max(times[-_TIMED:]):.3g} s")
