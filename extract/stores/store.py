"""The feature store: a zarr v3 group. docs/formats.md describes it."""

import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from ..errors import InputError
from ..files.decoding import DIGEST_BYTES
from .migration import migrated_manifest
from .provenance import Provenance

FORMAT_VERSION = 4
BLOCK_ROWS = 128  # Images that are written together. Larger blocks mean fewer files, and more work lost to a kill.
_INDEX_CHUNK = 65536  # Rows of the paths, labels and digests in one file.
_VALUES_READ_TOGETHER = 4 << 20  # 16 MB of features, which bounds the memory that reading a store takes.
_REQUIRED_KEYS = {"finished", "index", "recipe", "root", "skipped"}

# The states of a row.
PENDING = 0
FINISHED = 1
UNREADABLE = 2


class NoManifest(InputError):
    """The path holds no store, or one whose manifest cannot be read."""


class DamagedStore(InputError):
    def __init__(self, path: Path, what: str) -> None:
        super().__init__(f"{path} is damaged: {what}. Run the command that made it again, which repairs it.")


def index_checksum(paths: list[str], labels: list[str], digests: np.ndarray) -> str:
    """The checksum of a store's index, which is its list of images."""
    names = json.dumps([paths, labels]).encode()
    return hashlib.sha256(names + digests.tobytes()).hexdigest()


def is_store(path: Path) -> bool:
    return (path / "zarr.json").is_file()


class Store:
    """An open store, which may be unfinished. `blocks` only reads a finished, undamaged one.

    An image has `dimension` final features and `middle` middle ones. Read or written together, they are in that order.
    """

    _group: Any
    _features: Any
    _middle: Any
    _state: Any

    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.provenance = Provenance.from_json(self.manifest["recipe"])
        try:
            self._group = zarr.open_group(path, mode="r+" if writable else "r")
            self._features = self._group["features"]
            self._state = self._group["state"]
            self._middle = self._group["middle"] if self.manifest["middle"] else None
        except (KeyError, ValueError, TypeError):
            raise DamagedStore(path, "an array is missing or unreadable") from None
        self.rows, self.views, self.dimension = self._features.shape
        self.middle: int = self.manifest["middle"]
        # How many of the final and of the middle features each backbone gives.
        widths = self.manifest.get("parts", [(self.dimension, self.middle)])
        self.parts: list[tuple[int, int]] = [(final, middle) for final, middle in widths]
        self.block_rows: int = self._features.chunks[0]

    @classmethod
    def create(
        cls,
        path: Path,
        paths: list[str],
        labels: list[str],
        digests: np.ndarray,
        views: int,
        dimension: int,
        block_rows: int,
        middle: int = 0,
        **manifest: Any,
    ) -> "Store":
        """Lay out an empty store. `manifest` gives `root`, the provenance as `recipe`, and `skipped`."""
        group: Any = zarr.create_group(path, zarr_format=3)
        rows = len(paths)
        classes = sorted(set(labels) - {""})
        number_of = {name: number for number, name in enumerate(classes)} | {"": -1}

        def array(name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any, **more: Any) -> Any:
            return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, compressors=Crc32cCodec(), **more)

        # zarr reads a missing chunk as the fill value, so that value must be one that no feature has.
        array("features", (rows, views, dimension), (block_rows, 1, dimension), "float32", fill_value=np.nan)
        if middle:
            array("middle", (rows, views, middle), (block_rows, 1, middle), "float32", fill_value=np.nan)
        array("state", (rows,), (block_rows,), "uint8", fill_value=PENDING)

        chunk = min(rows, _INDEX_CHUNK)
        strings = np.dtypes.StringDType()
        array("paths", (rows,), (chunk,), str)[:] = np.array(paths, strings)
        array("labels", (rows,), (chunk,), "int32")[:] = np.array([number_of[label] for label in labels])
        array("classes", (len(classes),), (max(1, len(classes)),), str)[:] = np.array(classes, strings)
        array("digests", (rows, DIGEST_BYTES), (chunk, DIGEST_BYTES), "uint8")[:] = digests
        array("stamps", (rows,), (chunk,), "int64")

        checksum = index_checksum(paths, labels, digests)
        layout = {"format_version": FORMAT_VERSION, "finished": False, "index": checksum, "middle": middle}
        group.attrs["unida"] = layout | manifest
        return cls(path, writable=True)

    @property
    def finished(self) -> bool:
        return bool(self.manifest["finished"])

    @property
    def block_count(self) -> int:
        return math.ceil(self.rows / self.block_rows)

    def span(self, block: int) -> slice:
        """The rows of a block."""
        start = block * self.block_rows
        return slice(start, min(self.rows, start + self.block_rows))

    def share(self, shard: tuple[int, int]) -> range:
        """The blocks of shard I of N. They lie together, so that it reads only its own part of the index."""
        number, count = shard
        number %= count  # Shard N is shard 0, so that they may be counted from either 0 or 1.
        return range(self.block_count * number // count, self.block_count * (number + 1) // count)

    def paths(self, rows: slice = slice(None)) -> list[str]:
        return self._read("paths", rows).tolist()

    def digests(self, rows: slice = slice(None)) -> np.ndarray:
        return self._read("digests", rows)

    def labels(self) -> list[str]:
        classes = [*self._read("classes").tolist(), ""]  # An image without a class has the number -1.
        try:
            return [classes[number] for number in self._read("labels").tolist()]
        except IndexError:
            raise DamagedStore(self.path, "its class names are incomplete") from None

    def is_stale(self, path: str) -> bool:
        """Whether this image's features must be computed again."""
        return path.lower().endswith(self.manifest["stale_suffixes"])

    def require_finished(self) -> "Store":
        if not self.finished:
            done = int((self.states() != PENDING).sum())
            raise InputError(
                f"{self.path} is unfinished: {done} of {self.rows} images are extracted. "
                "Run the same `unida extract` again, or its remaining shards."
            )
        return self

    def blocks(self, views: int, middle: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """All features in order, some 16 MB at a time: rows, and their (rows, views, dimension) array."""
        self.require_finished()
        values_in_block = self.block_rows * views * self.width(middle)
        step = self.block_rows * max(1, _VALUES_READ_TOGETHER // values_in_block)
        for start in range(0, self.rows, step):
            rows = slice(start, min(self.rows, start + step))
            features = self.features(rows, views, middle)
            if not np.isfinite(features).all():
                raise DamagedStore(self.path, "some of its features are missing or fail their checksum")
            yield rows, features
        if self.was_replaced():
            raise InputError(f"Another command changed {self.path} while it was being read. Run this one again.")

    def width(self, middle: bool) -> int:
        """How many features a view has, with or without the `middle` ones."""
        return self.dimension + (self.middle if middle else 0)

    def features(self, rows: slice, views: int, middle: bool = False) -> np.ndarray:
        """The first views of some rows, with NaN for whatever is missing or fails its checksum."""
        try:
            final = self._features[rows, :views]
            if middle and self.middle:
                return np.concatenate([final, self._middle[rows, :views]], axis=2)
            return final
        except (ValueError, RuntimeError):
            return np.full((rows.stop - rows.start, views, self.width(middle)), np.nan, np.float32)

    def states(self) -> np.ndarray:
        return np.concatenate([self.states_of(block) for block in range(self.block_count)])

    def states_of(self, block: int) -> np.ndarray:
        """PENDING, FINISHED or UNREADABLE for each row. A damaged record counts as pending."""
        rows = self.span(block)
        try:
            return self._state[rows]
        except (ValueError, RuntimeError):
            return np.full(rows.stop - rows.start, PENDING, np.uint8)

    def count_extracted(self) -> int:
        return int((self.states() == FINISHED).sum())

    def has_pending(self) -> bool:
        return any((self.states_of(block) == PENDING).any() for block in range(self.block_count))

    def damaged_blocks(self) -> list[int]:
        """The blocks that should be whole and are not. Reads every feature."""
        states = self.states()
        damaged = []
        for block in range(self.block_count):
            rows = self.span(block)
            is_whole = _whole_rows(self.features(rows, self.views, middle=True))
            is_finished = states[rows] == FINISHED
            lost_states = self.finished and not is_finished.all()
            lost_features = not is_whole[is_finished].all()
            if lost_states or lost_features:
                damaged.append(block)
        return damaged

    def was_replaced(self) -> bool:
        """Whether another store has taken this one's place since it was opened."""
        now = read_manifest(self.path)
        return any(now.get(key) != self.manifest.get(key) for key in ("index", "recipe", "middle"))

    def stamps(self) -> np.ndarray:
        """A hash of each file's size and times when it was digested, which saves digesting it again."""
        return self._read("stamps")

    def write_stamps(self, stamps: np.ndarray) -> None:
        self._group["stamps"][:] = stamps

    def write_block(self, block: int, features: np.ndarray) -> None:
        """Write a block, and only then record it. Rows of NaN stand for unreadable images."""
        rows = self.span(block)
        self._features[rows] = features[..., : self.dimension]
        if self.middle:
            self._middle[rows] = features[..., self.dimension :]
        self._state[rows] = np.where(_whole_rows(features), FINISHED, UNREADABLE)

    def reopen_block(self, block: int) -> None:
        """Have the block's features computed again."""
        self.update_manifest(finished=False)
        rows = self.span(block)
        self._state[rows] = np.full(rows.stop - rows.start, PENDING, np.uint8)

    def update_manifest(self, **changes: Any) -> None:
        saved = _saved_manifest(self.path) | as_saved(changes)
        self._group.attrs["unida"] = saved
        self.manifest = migrated_manifest(saved)

    def _read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        try:
            return np.asarray(self._group[name][rows])
        except (KeyError, ValueError, RuntimeError, TypeError):
            raise DamagedStore(self.path, f"its array '{name}' is missing or fails its checksum") from None


def _whole_rows(features: np.ndarray) -> np.ndarray:
    """Whether each row of (rows, views, width) features has all its values."""
    return np.isfinite(features).all(axis=(1, 2))


def as_saved(entries: dict[str, Any]) -> dict[str, Any]:
    """Entries of a manifest as they are read back, with lists in the place of tuples."""
    return json.loads(json.dumps(entries))


def read_manifest(path: Path) -> dict[str, Any]:
    return migrated_manifest(_saved_manifest(path))


def _saved_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((path / "zarr.json").read_bytes())["attributes"]["unida"]
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION and not manifest.keys() >= _REQUIRED_KEYS:
            raise KeyError
    except (FileNotFoundError, NotADirectoryError, KeyError, ValueError, TypeError):
        raise NoManifest(
            f"{path} is not a unida store, or its manifest is damaged. Choose another, or make it again with "
            "`unida extract` and `overwrite=True`."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has store format {version}, from a newer unida. Upgrade unida to open it.")
    return manifest
