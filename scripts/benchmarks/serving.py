"""The service under many clients: lost requests, its rate against predict's, and its memory."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx

import unida

from . import synthetic
from .waiting import small_run

_CLIENTS = 16
_IMAGES = 400
_PARTS = 5


def predict_rate(run: Path, images: Path, count: int) -> float:
    """With the network compiled and torch imported, and with no features in the cache."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict("os.environ", UNIDA_CACHE=cache):
        opened = unida.load(run)
        opened.predictor(device="cpu")
        started = time.perf_counter()
        opened.predict(images, device="cpu")
        return count / (time.perf_counter() - started)


def resident(process: int) -> float:
    return int(Path(f"/proc/{process}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def service_rows(scratch: Path, requests: int) -> None:
    run = small_run(scratch)
    folder = synthetic.images(scratch / "requests", _IMAGES)
    contents = itertools.cycle([(file.name, file.read_bytes()) for file in sorted(folder.iterdir())])
    command = [sys.executable, "-m", "unida", "serve", str(run), "--port=0", "--device=cpu"]
    rates = [predict_rate(run, folder, _IMAGES)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+\d", line)))
            with (
                httpx.Client(base_url=address, timeout=60, trust_env=False) as client,
                ThreadPoolExecutor(_CLIENTS) as pool,
            ):

                def answered(upload: tuple[str, bytes]) -> bool:
                    try:
                        return client.post("/predict", files={"images": upload}).json()[0]["path"] == upload[0]
                    except (httpx.HTTPError, ValueError, KeyError):
                        return False

                started = time.perf_counter()
                done = 0
                memory = []
                for _ in range(_PARTS):
                    done += sum(pool.map(answered, itertools.islice(contents, requests // _PARTS)))
                    memory.append(f"{resident(server.pid):.0f}")
                rate = done / (time.perf_counter() - started)
        finally:
            server.terminate()
    rates.append(predict_rate(run, folder, _IMAGES))
    print(f"{_CLIENTS} clients: {done} of {requests // _PARTS * _PARTS} requests answered, at {rate:.1f} a second")
    print(f"    that is {2 * rate / sum(rates):.2f} of predict's {rates[0]:.1f} before and {rates[1]:.1f} after")
    print(f"    the server's memory after each fifth: {', '.join(memory)} MB")
