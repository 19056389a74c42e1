"""A domain's images, decoded once into a file that every process and every run on a machine maps."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..backbones.preprocessing import Preprocessing
from ..cores import usable_cores
from ..files.decoding import UnavailableImage, UnreadableImage, decode
from ..files.writing import locked, replacing, write_whole

_KEPT_SECONDS = 7 * 24 * 3600  # A file that no run has used for this long makes way when another is made.
_AT_ONCE = 512


@dataclass(frozen=True)
class Canvases:
    """`pixels[row[digest]]` is an image's (side, side, 3) bytes."""

    file: Path
    pixels: np.ndarray
    row: dict[bytes, int]
    unreadable: dict[bytes, UnreadableImage]

    @classmethod
    def of(
        cls,
        files: Mapping[bytes, Path],
        preprocessing: Preprocessing,
        folder: Path,
        progress: Callable[[int, int], None],
    ) -> "Canvases":
        """The first process decodes, on every core, while the others wait for its lock, which has no time limit."""
        digests = sorted(files)
        side = preprocessing.size + 2 * preprocessing.margin
        file = folder / f"{hashlib.sha256(b''.join([str(preprocessing).encode(), *digests])).hexdigest()[:16]}.pixels"
        note = file.with_suffix(".json")
        shape = (len(digests), side, side, 3)
        with locked(file):
            if note.exists() and file.exists() and file.stat().st_size == np.prod(shape):
                reasons = json.loads(note.read_bytes())
                problems = {bytes.fromhex(digest): UnreadableImage(why) for digest, why in reasons.items()}
            else:
                remove_unused(folder)
                note.unlink(missing_ok=True)
                problems = _write(file, {digest: files[digest] for digest in digests}, preprocessing, progress)
                if not any(isinstance(problem, UnavailableImage) for problem in problems.values()):
                    write_whole(note, json.dumps({key.hex(): str(why) for key, why in problems.items()}).encode())
            os.utime(file)
            pixels = np.memmap(file, np.uint8, "r", shape=shape)
        return cls(file, pixels, {digest: row for row, digest in enumerate(digests)}, problems)


def _write(
    file: Path, images: Mapping[bytes, Path], preprocessing: Preprocessing, progress: Callable[[int, int], None]
) -> dict[bytes, UnreadableImage]:
    problems: dict[bytes, UnreadableImage] = {}

    def canvas(digest: bytes) -> bytes:
        try:
            return preprocessing.canvas(decode(images[digest], preprocessing.resize, digest)).tobytes()
        except UnreadableImage as problem:
            problems[digest] = problem
            return bytes(3 * (preprocessing.size + 2 * preprocessing.margin) ** 2)

    # Not torch's number of threads, which torchrun sets to one.
    pool = ThreadPoolExecutor(usable_cores())
    digests = list(images)
    try:
        with replacing(file) as partial, partial.open("wb") as out:
            for start in range(0, len(digests), _AT_ONCE):
                out.writelines(pool.map(canvas, digests[start : start + _AT_ONCE]))
                progress(min(start + _AT_ONCE, len(digests)), len(digests))
    finally:
        pool.shutdown(cancel_futures=True)
    return problems


def remove_unused(folder: Path) -> None:
    for file in [*folder.glob("*.pixels"), *folder.glob("*.trunk"), *folder.glob("*.partial")]:
        with suppress(OSError):  # Another process may be removing it, or on Windows using it.
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
