"""How long the page of `unida label` waits for its next question, beside an update with the same answers."""

import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import unida
from unida.labelling.state import AUDIT_SIZE

from .measuring import Measurement, Table, measure, peak_in_status
from .synthetic import store

_TIMED = 50  # So many steps of each kind are timed.
_PAUSE = 1.0  # The seconds that a quick person takes for an answer.


@dataclass
class User:
    """A simulated user who answers rightly. While pausing, it fetches the run's counts, as the page does."""

    client: httpx.Client
    truth: dict[str, str]
    given: dict[str, str] = field(default_factory=dict)
    counting: list[float] = field(default_factory=list)  # The seconds that the counts took.
    _counter: threading.Thread = field(default_factory=threading.Thread)

    def answer(self, view: str, count: int, pause: float = 0, first_step: dict | None = None) -> list[float]:
        """Give so many answers in a view, and return the seconds from each to the next question or grid."""
        step = first_step
        waits = []
        for _ in range(count + 1):
            started = time.perf_counter()
            request = {"tab": "one", "step": step, "view": {"name": view}}
            shown = self.client.post("/step", json=request).json()["view"]
            waits.append(time.perf_counter() - started)
            if pause and not self._counter.is_alive():
                self._counter = threading.Thread(target=self._count)
                self._counter.start()
            time.sleep(pause)
            step = self._answer_to(shown)
        if self._counter.is_alive():
            self._counter.join()
        return waits[1:]  # The first request only fetched the view.

    def _answer_to(self, shown: dict) -> dict:
        """Make the step that labels the first image, and any others of its class."""
        name = self.truth[shown["images"][0]["path"]]
        alike = [image for image in shown["images"] if self.truth[image["path"]] == name]
        self.given |= {image["path"]: name for image in alike}
        step = {"kind": "answer", "images": [image["id"] for image in alike], "name": name, "is_new": True}
        return step | {key: shown[key] for key in ("covers", "in_audit") if key in shown}

    def _count(self) -> None:
        started = time.perf_counter()
        self.client.get("/counts").raise_for_status()
        self.counting.append(time.perf_counter() - started)


def updating(run: Path, checked: Path, out: Path) -> Callable[[], object]:
    opened = unida.load(run)
    return lambda: opened.update(out=out, checked=checked, report=False, overwrite=True)


def labelling_rows(table: Table, scratch: Path, images: int, answers: int, dimension: int) -> None:
    """Time the page's steps. The first `answers` are to questions, and grids then about triple that number."""
    target = store(scratch, "target", images, dimension=dimension)
    source = store(scratch, "source", 5000, dimension=dimension)
    run = scratch / "first"
    unida.adapt(source, target, run, report=False, overwrite=True)
    stored = unida.load(target)
    truth = dict(zip(stored.paths, stored.labels, strict=True))

    with labelling_page(run, scratch / "labelled", blank_pictures(scratch, truth)) as (client, pid):
        user = User(client, truth)
        user.answer("questions", answers - _TIMED)
        waits = {"questions": user.answer("questions", _TIMED, _PAUSE)}
        given = dict(user.given)
        waits["grids"] = user.answer("grids", _TIMED, _PAUSE)
        waits["counts"] = user.counting[-_TIMED:]
        user.answer("audit", AUDIT_SIZE, first_step={"kind": "audit"})
        waits["questions after an audit"] = user.answer("questions", _TIMED, _PAUSE)
        waits["counts after an audit"] = user.counting[-_TIMED // 5 :]
        peak = peak_in_status(Path(f"/proc/{pid}/status").read_text())

    checked = scratch / "checked.csv"
    checked.write_text("path,label\n" + "".join(f"{path},new:{name}\n" for path, name in given.items()))
    update = "update", measure(updating, run, checked, scratch / "updated")
    for view, times in waits.items():
        table.row(f"label, {view}, {images} images", Measurement(statistics.median(times), peak), update)
        print(f"    the slowest of {len(times)} took {max(times):.3g} s")


def blank_pictures(scratch: Path, paths: Iterable[str]) -> Path:
    """Make a folder with a picture at each path, since the page refuses a target that has none."""
    pictures = scratch / "pictures"
    pictures.mkdir(exist_ok=True)
    blank = scratch / "blank.png"
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(blank)
    for path in paths:
        if not (pictures / path).exists():
            (pictures / path).symlink_to(blank)
    return pictures


@contextmanager
def labelling_page(run: Path, out: Path, pictures: Path) -> Iterator[tuple[httpx.Client, int]]:
    """Start `unida label` afresh, and give a client of its page and the id of its process."""
    shutil.rmtree(out, ignore_errors=True)
    started = time.perf_counter()
    command = sys.executable, "-m", "unida", "label", run, "--out", out, "--root", pictures, "--no-browser"
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout
        address = httpx.URL(process.stdout.readline().strip())
        client = httpx.Client(base_url=address.join("/"), params=address.params, trust_env=False, timeout=600)
        print(f"    the page opens after {time.perf_counter() - started:.1f} s")
        yield client, process.pid
    finally:
        process.kill()
