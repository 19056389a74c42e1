"""The service under many clients: lost requests, its rate against predict's, and its memory."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import httpx

import unida

from . import synthetic
from .waiting import small_run

_CLIENTS = 16
_IMAGES = 400
_PARTS = 5  # The server's memory is read after each, to show a leak.


def predict_rate(run: Path, images: Path, count: int) -> float:
    """Images a second, with the network compiled and torch imported, and with no features in the cache."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict("os.environ", UNIDA_CACHE=cache):
        opened = unida.load(run)
        opened.predictor(device="cpu")
        started = time.perf_counter()
        opened.predict(images, device="cpu")
        return count / (time.perf_counter() - started)


def resident_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    kilobytes = int(status.split("VmRSS:")[1].split()[0])
    return kilobytes / 1024


@contextmanager
def serving(run: Path) -> Iterator[tuple[httpx.Client, int]]:
    """Start `unida serve`, and give a client for it and the id of its process."""
    command = [sys.executable, "-m", "unida", "serve", str(run), "--port=0", "--device=cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=address_of(server), timeout=60, trust_env=False) as client:
                yield client, server.pid
        finally:
            server.terminate()


def address_of(server: subprocess.Popen) -> str:
    for line in server.stderr:
        if found := re.search(r"http://\S+\d", line):
            return found[0]
    raise SystemExit("unida serve ended before it gave its address.")


def is_answered(client: httpx.Client, upload: tuple[str, bytes]) -> bool:
    """Whether the service gives a prediction for this very file. `upload` is its name and its content."""
    name, _ = upload
    try:
        rows = client.post("/predict", files={"images": upload}).json()
        return rows[0]["path"] == name
    except (httpx.HTTPError, ValueError, KeyError):
        return False


def service_rows(scratch: Path, requests: int) -> None:
    run = small_run(scratch)
    folder = synthetic.images(scratch / "requests", _IMAGES)
    uploads = itertools.cycle([(file.name, file.read_bytes()) for file in sorted(folder.iterdir())])
    requests_a_part = requests // _PARTS

    rate_before = predict_rate(run, folder, _IMAGES)
    answered = 0
    memory = []
    with serving(run) as (client, process), ThreadPoolExecutor(_CLIENTS) as pool:
        started = time.perf_counter()
        for _ in range(_PARTS):
            part = itertools.islice(uploads, requests_a_part)
            answered += sum(pool.map(partial(is_answered, client), part))
            memory.append(f"{resident_megabytes(process):.0f}")
        rate = answered / (time.perf_counter() - started)
    rate_after = predict_rate(run, folder, _IMAGES)

    share = 2 * rate / (rate_before + rate_after)
    print(f"{_CLIENTS} clients: {answered} of {requests_a_part * _PARTS} requests answered, at {rate:.1f} a second")
    print(f"    that is {share:.2f} of predict's {rate_before:.1f} before and {rate_after:.1f} after")
    print(f"    the server's memory after each fifth: {', '.join(memory)} MB")
