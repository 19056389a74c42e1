"""Knowing a domain's files by their content, and setting aside those that cannot be used."""

import stat
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError, some
from ..files.archives import status_of
from ..files.decoding import MAX_BYTES, UnavailableImage, UnreadableImage, content_of, decode, digest_of, key_of
from ..files.file_kinds import RAW_REASON, RAW_SUFFIXES, split_box
from ..images import ImageSet, Origin, digest_array

_MOST_UNAVAILABLE = 0.05  # A few files may be edited or deleted during a run. More than this is a disk that went away.


def read_digests(images: ImageSet, earlier: ImageSet | None) -> tuple[ImageSet, dict[str, int]]:
    """The images with their digests, and each path's stamp, which is a hash of its file's size and times.

    A file is not read if the `earlier` store has it with the same stamp.
    """
    root = Path(images.origin.root or "")
    known: dict[tuple[str, int], bytes] = {}
    if earlier and earlier.origin.store:
        stamped = zip(earlier.paths, earlier.origin.store.stamps().tolist(), strict=True)
        known = dict(zip(stamped, map(bytes, earlier.digests), strict=True))

    def identify(path: str) -> tuple[int, bytes] | str:
        if path.lower().endswith(RAW_SUFFIXES):
            return RAW_REASON
        try:
            path.encode()
            status, size = status_of(split_box(root / path)[0])
            if not stat.S_ISREG(status.st_mode) or size > MAX_BYTES:
                return f"not an ordinary file of at most {MAX_BYTES >> 20} MB"
            stamp = key_of(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
            return stamp, known.get((path, stamp)) or digest_of(content_of(root / path))
        except UnreadableImage as problem:
            return str(problem)
        except UnicodeEncodeError:
            return "its name is not valid Unicode; rename it"
        except OSError as error:
            return f"cannot be opened ({error.strerror})"

    with ThreadPoolExecutor(8) as pool:
        parts = (images.paths[start : start + 32] for start in range(0, len(images.paths), 32))
        results = [result for part in pool.map(lambda paths: list(map(identify, paths)), parts) for result in part]
    stamps = dict[str, int]()
    labels = []
    digests = []
    skipped = []
    for path, label, result in zip(images.paths, images.labels, results, strict=True):
        if isinstance(result, str):
            skipped.append({"path": path.encode(errors="replace").decode(), "reason": result, "digest": ""})
        else:
            stamps[path] = result[0]
            labels.append(label)
            digests.append(result[1])
    paths = [path for path in images.paths if path in stamps]
    return _with_skipped(images.origin, paths, labels, digest_array(digests), skipped), stamps


def without(images: ImageSet, problems: Mapping[str, UnreadableImage]) -> ImageSet:
    """Move the files with these paths to the skipped ones."""
    lost = [f"{path} ({problem})" for path, problem in problems.items() if isinstance(problem, UnavailableImage)]
    if len(lost) > _MOST_UNAVAILABLE * len(images):
        raise InputError(
            f"{len(lost)} of the {len(images)} images in {images.origin.root} went away or changed while they were "
            f"being read: {some(lost, 3)}. Check the disk, and run the command again; finished work is kept."
        )
    if not problems:
        return images
    skipped = [
        {"path": path, "reason": str(problems[path]), "digest": bytes(digest).hex()}
        for path, digest in zip(images.paths, images.digests, strict=True)
        if path in problems
    ]
    left = images.only(np.flatnonzero([path not in problems for path in images.paths]))
    return _with_skipped(images.origin, left.paths, left.labels, left.digests, skipped)


def without_unreadable(images: ImageSet, earlier: ImageSet | None) -> ImageSet:
    """Skip the files that the `earlier` store could not decode, if they still cannot be."""
    if not (earlier and earlier.origin.provenance):
        return images
    failed = digest_array(bytes.fromhex(entry["digest"]) for entry in earlier.origin.skipped)
    problems = {}
    for image in np.flatnonzero(images.among(failed)).tolist():
        try:
            decode(images.file(image), earlier.origin.provenance.preprocessing.resize, bytes(images.digests[image]))
        except UnreadableImage as problem:
            problems[images.paths[image]] = problem
    return without(images, problems)


def _with_skipped(
    origin: Origin, paths: list[str], labels: list[str], digests: np.ndarray, skipped: list[dict[str, str]]
) -> ImageSet:
    skipped = sorted([*origin.skipped, *skipped], key=lambda entry: entry["path"])
    if len(paths) < len(skipped):
        reasons = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 3)
        few = f"Only {len(paths)} of the {len(paths) + len(skipped)}" if paths else "None of the"
        raise InputError(
            f"{few} images in {origin.root} can be read. The others are {reasons}. "
            "Check the disk and the path, or repair or remove those files."
        )
    return ImageSet.of(replace(origin, skipped=skipped), paths, labels, digests)
