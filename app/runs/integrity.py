"""Whether a run folder still holds what was written, and which of its files are the user's own."""

import csv
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from ..extract.errors import InputError
from ..extract.files.tables import unguard
from ..extract.stores.store import starts_of
from ..formats import files, run_files
from ..formats.run_record import RunRecord
from ..heads.core.features import UNCHECKED
from ..tasks.selection import SelectedImages


def checksums(run: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: files.checksum(run / name) for name in names}


def written(record: RunRecord) -> dict[str, str | None]:
    """The files of a finished run, with their checksums. Format 1 has none."""
    if record.files is not None:
        return {name: record.files[name] for name in run_files.RESULTS if name in record.files}
    names = [run_files.MODEL, run_files.MAP, run_files.PREDICTIONS]
    names += [run_files.BACKBONE] if record.end_to_end else []
    return dict.fromkeys([*names, run_files.ATTRIBUTES] if record.attributes else names)


def damage(run: Path, record: RunRecord, only: str | None = None) -> dict[str, str]:
    """For each file that is not as it was written: `missing` or `changed`."""
    found = {}
    for name, wanted in written(record).items():
        if only not in (None, name):
            continue
        if not (run / name).is_file():
            found[name] = "missing"
        elif not (
            files.checksum(run / name) in (wanted, (record.replacing or {}).get(name))
            if wanted
            else _looks_whole(run / name, record)
        ):
            found[name] = "changed"
    return found


def damage_in_words(found: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {'is missing' if how == 'missing' else 'has changed'}" for name, how in found.items())


def require_whole(run: Path, record: RunRecord, name: str) -> Path:
    if found := damage(run, record, name):
        raise InputError(
            f"{run} is damaged: {damage_in_words(found)}. Restore it, or adapt again with `overwrite=True`."
        )
    return run / name


def _looks_whole(file: Path, record: RunRecord) -> bool:
    if file.suffix == ".csv":
        content = file.read_bytes()
        return content.endswith(b"\n") and content.count(b"\n") > record.target.images
    return opens(file)


def opens(tensors: Path) -> bool:
    try:
        with safe_open(tensors, "pt"):
            return True
    except (SafetensorError, FileNotFoundError):
        return False


def users_files(run: Path, record: RunRecord) -> list[str]:
    """Files with a name that a run uses, but that are not, or no longer, what a run wrote."""
    headers = {
        run_files.LABELS: ["path", "label", "answer"],
        run_files.ATTRIBUTES: ["path", *(record.attributes or [])],
    }

    def ours(name: str) -> bool:
        if record.finished and record.files is not None:
            # A table that has changed may hold the user's corrections.
            return name in record.files and not (name in headers and damage(run, record, name))
        with (run / name).open(newline="", encoding="utf-8", errors="replace") as file:
            if name in headers:
                return list(map(unguard, next(csv.reader(file.read(1 << 16).splitlines()), []))) == headers[name]
            return '"h_score"' in file.read(100)

    return [name for name in (*headers, run_files.METRICS) if (run / name).is_file() and not ours(name)]


def path_key(path: str) -> int:
    return int.from_bytes(hashlib.sha256(path.encode()).digest()[:7])


def write_images(
    run: Path, target: SelectedImages, checked: np.ndarray | None, again: np.ndarray, earlier: Mapping[bytes, int]
) -> None:
    """Which files the predictions are of, so that a lost row, a replaced image or a checked one can be told.

    `again` marks the images whose answer has yielded, and `earlier` has the answers about other runs' images.
    """
    arrays = {"paths": np.fromiter(map(path_key, target.paths), np.int64), "digests": target.digests}
    arrays |= {} if checked is None else {"checked": checked}
    arrays |= {"again": again} if again.any() else {}
    if earlier:
        arrays["earlier_digests"] = np.frombuffer(bytearray().join(earlier), np.uint8).reshape(-1, 16)
        arrays["earlier_checked"] = np.array(list(earlier.values()))
    files.write_tensors(run / run_files.IMAGES, {name: torch.from_numpy(array) for name, array in arrays.items()})


def checked_labels(run: Path, record: RunRecord) -> dict[bytes, int]:
    """The label of each checked image, by its digest."""
    if not record.checked:
        return {}
    images, labels = files.read_tensors(require_whole(run, record, run_files.IMAGES)), dict[bytes, int]()
    for kind in (kind for kind in ("", "earlier_") if f"{kind}checked" in images):
        digests, checked = images[f"{kind}digests"], images[f"{kind}checked"]
        kept = checked != UNCHECKED
        labels |= zip(map(bytes, digests[kept].numpy()), checked[kept].tolist(), strict=True)
    return labels


def to_ask_again(run: Path, record: RunRecord) -> set[int]:
    """The `path_key` of each image that was called unknown before a class that it now resembles."""
    if not (record.checked and record.checked.yielded):
        return set()
    images = files.read_tensors(require_whole(run, record, run_files.IMAGES))
    return set(images["paths"][images["again"]].tolist()) if "again" in images else set()


def audited_images(run: Path, record: RunRecord) -> Callable[[np.ndarray], np.ndarray]:
    """Says of each of some digests whether the run's audit stands for that image, which is only so in its target."""
    checked = record.checked
    images = read_images(run, record) if checked and checked.precision and checked.covers else None
    own = np.sort(starts_of(images[1])) if images else np.empty(0, np.int64)
    return lambda digests: np.searchsorted(own, starts_of(digests), "right") > np.searchsorted(own, starts_of(digests))


def read_images(run: Path, record: RunRecord) -> tuple[np.ndarray, np.ndarray] | None:
    """Each target image's `path_key` and digest, or None for format 1."""
    if run_files.IMAGES not in written(record):
        return None
    images = files.read_tensors(require_whole(run, record, run_files.IMAGES))
    return images["paths"].numpy(), images["digests"].numpy()


def digests_of(run: Path, record: RunRecord, paths: Sequence[str]) -> dict[str, bytes | None]:
    """What each target image's digest was, or None where that is not known."""
    images = read_images(run, record) if record.features else None  # Imported features have digests of their own.
    if images is None:
        return dict.fromkeys(paths)
    return dict(zip(paths, digests_in(images, paths), strict=True))


def digests_in(images: tuple[np.ndarray, np.ndarray], paths: Sequence[str]) -> list[bytes]:
    order = np.argsort(images[0])
    rows = order[np.searchsorted(images[0][order], np.fromiter(map(path_key, paths), np.int64))]
    return list(map(bytes, images[1][rows]))
