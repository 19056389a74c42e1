"""Knowing a domain's files by their content, and setting aside those that cannot be used."""

import stat
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, some
from ..files.archives import status_of
from ..files.decoding import MAX_BYTES, UnavailableImage, UnreadableImage, content_of, decode, digest_of, key_of
from ..files.file_kinds import RAW_REASON, RAW_SUFFIXES, split_box
from ..images import ImageSet, Origin, digest_array

_MOST_UNAVAILABLE = 0.05  # A few files may be edited or deleted during a run. More than this is a disk that went away.
_READING_THREADS = 8  # They mostly wait for the disk, so there may be more of them than cores.
_FILES_A_TASK = 32  # A task for each file would cost more than checking a file that has not changed.

Stamps = dict[str, int]  # For each path, a hash of its file's size and times.
_KnownDigests = dict[tuple[str, int], bytes]  # By a file's path and stamp.


class _Fingerprint(NamedTuple):
    stamp: int
    digest: bytes


def read_digests(images: ImageSet, earlier: ImageSet | None) -> tuple[ImageSet, Stamps]:
    """The images with their digests, and their stamps. A file that cannot be read is moved to the skipped ones.

    A file is not read if the `earlier` store has it with the same stamp.
    """
    root = Path(images.origin.root or "")
    results = _fingerprints(root, images.paths, _known_digests(earlier))

    stamps: Stamps = {}
    labels = []
    digests = []
    skipped = []
    for path, label, result in zip(images.paths, images.labels, results, strict=True):
        if isinstance(result, _Fingerprint):
            stamps[path] = result.stamp
            labels.append(label)
            digests.append(result.digest)
        else:
            printable = path.encode(errors="replace").decode()
            skipped.append({"path": printable, "reason": result, "digest": ""})
    paths = [path for path in images.paths if path in stamps]
    return _with_skipped(images.origin, paths, labels, digest_array(digests), skipped), stamps


def _known_digests(earlier: ImageSet | None) -> _KnownDigests:
    if not (earlier and earlier.origin.store):
        return {}
    stamps = earlier.origin.store.stamps().tolist()
    files = zip(earlier.paths, stamps, earlier.digests, strict=True)
    return {(path, stamp): bytes(digest) for path, stamp, digest in files}


def _fingerprints(root: Path, paths: Sequence[str], known: _KnownDigests) -> list[_Fingerprint | str]:
    def read(task: Sequence[str]) -> list[_Fingerprint | str]:
        return [_fingerprint(root, path, known) for path in task]

    tasks = (paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK))
    with ThreadPoolExecutor(_READING_THREADS) as pool:
        return list(chain.from_iterable(pool.map(read, tasks)))


def _fingerprint(root: Path, path: str, known: _KnownDigests) -> _Fingerprint | str:
    """The file's stamp and digest, or the reason why it cannot be used."""
    if path.lower().endswith(RAW_SUFFIXES):
        return RAW_REASON
    try:
        path.encode()  # A name that is not valid Unicode could not be stored.
        file, _ = split_box(root / path)
        on_disk, size = status_of(file)
        if not stat.S_ISREG(on_disk.st_mode) or size > MAX_BYTES:
            return f"not an ordinary file of at most {MAX_BYTES >> 20} MB"
        stamp = key_of(f"{on_disk.st_size} {on_disk.st_mtime_ns} {on_disk.st_ctime_ns}")
        digest = known.get((path, stamp)) or digest_of(content_of(root / path))
        return _Fingerprint(stamp, digest)
    except UnreadableImage as problem:
        return str(problem)
    except UnicodeEncodeError:
        return "its name is not valid Unicode; rename it"
    except OSError as error:
        return f"cannot be opened ({error.strerror})"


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
    kept = images.only(np.flatnonzero([path not in problems for path in images.paths]))
    return _with_skipped(images.origin, kept.paths, kept.labels, kept.digests, skipped)


def without_unreadable(images: ImageSet, earlier: ImageSet | None) -> ImageSet:
    """Skip the files that the `earlier` store could not decode, if they still cannot be."""
    if not (earlier and earlier.origin.provenance):
        return images
    side = earlier.origin.provenance.preprocessing.resize
    failed = digest_array(bytes.fromhex(entry["digest"]) for entry in earlier.origin.skipped)
    problems = {}
    for image in np.flatnonzero(images.among(failed)).tolist():
        try:
            decode(images.file(image), side, bytes(images.digests[image]))
        except UnreadableImage as problem:
            problems[images.paths[image]] = problem
    return without(images, problems)


def _with_skipped(
    origin: Origin, paths: list[str], labels: list[str], digests: np.ndarray, skipped: list[dict[str, str]]
) -> ImageSet:
    """The set of these images, whose origin has `skipped` some more. It is an error if most files are skipped."""
    skipped = sorted([*origin.skipped, *skipped], key=lambda entry: entry["path"])
    if len(paths) < len(skipped):
        reasons = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 3)
        few = f"Only {len(paths)} of the {len(paths) + len(skipped)}" if paths else "None of the"
        raise InputError(
            f"{few} images in {origin.root} can be read. The others are {reasons}. "
            "Check the disk and the path, or repair or remove those files."
        )
    return ImageSet.of(replace(origin, skipped=skipped), paths, labels, digests)
