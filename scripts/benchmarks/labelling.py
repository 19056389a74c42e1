"""How long the page of `unida label` waits for its next question, beside an update with the same answers."""

import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import unida
from unida.labelling.sitting import AUDIT_SIZE

from .measuring import Measurement, Table, measure
from .synthetic import store

_TIMED = 50  # Steps of each kind.
_PAUSE = 1.0  # The seconds that a quick person takes for an answer.


@dataclass
class _User:
    """It answers rightly. Where it pauses, it fetches the run's counts beside its steps, as the page does."""

    client: httpx.Client
    truth: dict[str, str]
    given: dict[str, str] = field(default_factory=dict)
    counting: list[float] = field(default_factory=list)  # The seconds that the counts took.
    _counter: threading.Thread = field(default_factory=threading.Thread)

    def answer(self, view: str, count: int, pause: float = 0, first_step: dict | None = None) -> list[float]:
        """Returns the seconds from each answer to the next view."""
        step = first_step
        waits = []
        for _ in range(count + 1):
            started = time.perf_counter()
            shown = self.client.post("/step", json={"tab": "one", "step": step, "view": {"name": view}}).json()["view"]
            waits.append(time.perf_counter() - started)
            if pause and not self._counter.is_alive():
                self._counter = threading.Thread(target=self._count)
                self._counter.start()
            time.sleep(pause)
            name = self.truth[shown["images"][0]["path"]]
            alike = [image for image in shown["images"] if self.truth[image["path"]] == name]
            step = {"kind": "answer", "images": [image["id"] for image in alike], "name": name, "is_new": True}
            step |= {key: shown[key] for key in ("covers", "in_audit") if key in shown}
            self.given |= {image["path"]: name for image in alike}
        if self._counter.is_alive():
            self._counter.join()
        return waits[1:]

    def _count(self) -> None:
        started = time.perf_counter()
        self.client.get("/counts").raise_for_status()
        self.counting.append(time.perf_counter() - started)


def updating(run: Path, checked: Path, out: Path) -> Callable[[], object]:
    opened = unida.load(run)
    return lambda: opened.update(out=out, checked=checked, report=False, overwrite=True)


def labelling_rows(table: Table, scratch: Path, images: int, answers: int, dimension: int) -> None:
    """The first `answers` are to questions. Grids then bring that number to about three times as many."""
    target = store(scratch, "target", images, dimension=dimension)
    run = scratch / "first"
    out = scratch / "labelled"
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
        address = httpx.URL(process.stdout.readline().strip())
        client = httpx.Client(base_url=address.join("/"), params=address.params, trust_env=False, timeout=600)
        print(f"    the page opens after {time.perf_counter() - started:.1f} s")
        user = _User(client, truth)
        user.answer("questions", answers - _TIMED)
        waits = {"questions": user.answer("questions", _TIMED, _PAUSE)}
        given = dict(user.given)
        waits["grids"] = user.answer("grids", _TIMED, _PAUSE)
        waits["counts"] = user.counting[-_TIMED:]
        user.answer("audit", AUDIT_SIZE, first_step={"kind": "audit"})
        waits["questions after an audit"] = user.answer("questions", _TIMED, _PAUSE)
        waits["counts after an audit"] = user.counting[-_TIMED // 5 :]
        peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    finally:
        process.kill()

    checked = scratch / "checked.csv"
    checked.write_text("path,label\n" + "".join(f"{path},new:{name}\n" for path, name in given.items()))
    update = "update", measure(updating, run, checked, scratch / "updated")
    for view, times in waits.items():
        table.row(f"label, {view}, {images} images", Measurement(statistics.median(times), peak), update)
        print(f"    the slowest of {len(times)} took {max(times):.3g} s")
