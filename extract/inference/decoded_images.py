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
_DECODED_TOGETHER = 512  # Images, which bounds those that wait in memory to be written.

Problems = dict[bytes, UnreadableImage]  # By the image's digest.


@dataclass(frozen=True)
class DecodedImages:
    """Each image's plain view with its margin, from which training cuts random crops.

    `pixels[row[digest]]` is an image's (side, side, 3) bytes. They are black if it is `unreadable`.
    """

    file: Path
    pixels: np.ndarray
    row: dict[bytes, int]
    unreadable: Problems

    @classmethod
    def of(
        cls,
        files: Mapping[bytes, Path],
        preprocessing: Preprocessing,
        folder: Path,
        progress: Callable[[int, int], None],
    ) -> "DecodedImages":
        """The first process decodes, on every core, while the others wait for its lock, which has no time limit."""
        digests = sorted(files)
        key = hashlib.sha256(str(preprocessing).encode() + b"".join(digests)).hexdigest()[:16]
        file = folder / f"{key}.pixels"
        note = file.with_suffix(".json")  # It names the unreadable images, and says that the file is complete.
        side = preprocessing.size_with_margin
        shape = (len(digests), side, side, 3)

        with locked(file):
            if note.exists() and file.exists() and file.stat().st_size == np.prod(shape):
                problems = _read_note(note)
            else:
                remove_unused(folder)
                note.unlink(missing_ok=True)
                problems = _write(file, {digest: files[digest] for digest in digests}, preprocessing, progress)
                worth_another_try = any(isinstance(problem, UnavailableImage) for problem in problems.values())
                if not worth_another_try:
                    _write_note(note, problems)
            os.utime(file)  # So that it is not removed as unused.
            pixels = np.memmap(file, np.uint8, "r", shape=shape)
        return cls(file, pixels, {digest: row for row, digest in enumerate(digests)}, problems)


def _read_note(note: Path) -> Problems:
    reasons = json.loads(note.read_bytes())
    return {bytes.fromhex(digest): UnreadableImage(reason) for digest, reason in reasons.items()}


def _write_note(note: Path, problems: Problems) -> None:
    reasons = {digest.hex(): str(problem) for digest, problem in problems.items()}
    write_whole(note, json.dumps(reasons).encode())


def _write(
    file: Path, images: Mapping[bytes, Path], preprocessing: Preprocessing, progress: Callable[[int, int], None]
) -> Problems:
    problems: Problems = {}

    def pixels_of(digest: bytes) -> bytes:
        try:
            image = decode(images[digest], preprocessing.resize, digest)
        except UnreadableImage as problem:
            problems[digest] = problem
            return bytes(3 * preprocessing.size_with_margin**2)
        return preprocessing.with_margin(image).tobytes()

    pool = ThreadPoolExecutor(usable_cores())  # Not torch's number of threads, which torchrun sets to one.
    digests = list(images)
    try:
        with replacing(file) as partial, partial.open("wb") as out:
            for start in range(0, len(digests), _DECODED_TOGETHER):
                stop = min(start + _DECODED_TOGETHER, len(digests))
                out.writelines(pool.map(pixels_of, digests[start:stop]))
                progress(stop, len(digests))
    finally:
        pool.shutdown(cancel_futures=True)
    return problems


def remove_unused(folder: Path) -> None:
    for file in [*folder.glob("*.pixels"), *folder.glob("*.trunk"), *folder.glob("*.partial")]:
        with suppress(OSError):  # Another process may be removing it, or on Windows using it.
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
