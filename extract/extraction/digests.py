"""Identify a domain's files by content, and find features that other stores already hold for them."""

import hashlib
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError, some
from ..files.archives import status_of
from ..files.decoding import MAX_BYTES, UnavailableImage, UnreadableImage, content_of, decode, digest_of
from ..files.file_kinds import RAW_REASON, RAW_SUFFIXES, split_box
from ..inputs.folders import Listing
from ..stores.provenance import Provenance
from ..stores.store import Index, Store, starts_of

Known = dict[tuple[str, int], bytes]  # A file's path and stamp, to its digest.


_MOST_UNAVAILABLE = 0.05  # A few files may be edited or deleted during a run. More than this is a disk that went away.


@dataclass(frozen=True)
class Survey:
    """The files under `root` that can be used, and for each of the others its `path`, `reason` and `digest`."""

    root: Path
    index: Index
    stamps: np.ndarray
    skipped: list[dict[str, str]]

    def without(self, problems: Mapping[str, UnreadableImage]) -> "Survey":
        """Move the files with these paths to the skipped ones, unless too few would be left."""
        index, kept, skipped = self.index, [], list(self.skipped)
        lost = [f"{path} ({problem})" for path, problem in problems.items() if isinstance(problem, UnavailableImage)]
        if len(lost) > _MOST_UNAVAILABLE * len(index.paths):
            raise InputError(
                f"{len(lost)} of the {len(index.paths)} images in {self.root} went away or changed while they were "
                f"being read: {some(lost, 3)}. Check the disk, and run the command again; finished work is kept."
            )
        if not problems:
            return self.require_most()
        for row, path in enumerate(index.paths):
            if path in problems:
                skipped.append({"path": path, "reason": str(problems[path]), "digest": bytes(index.digests[row]).hex()})
            else:
                kept.append(row)
        index = Index([index.paths[row] for row in kept], [index.labels[row] for row in kept], index.digests[kept])
        return Survey(self.root, index, self.stamps[kept], sorted(skipped, key=lambda e: e["path"])).require_most()

    def without_unreadable(self, earlier: Store | None) -> "Survey":
        """Skip the files that `earlier` could not decode, if they still cannot be. No verdict is taken on trust."""
        before = {entry["digest"] for entry in earlier.manifest["skipped"]} - {""} if earlier else set()
        problems = {}
        for path, digest in zip(self.index.paths, map(bytes, self.index.digests), strict=True) if before else ():
            if digest.hex() in before:
                assert earlier and earlier.provenance
                try:
                    decode(self.root / path, earlier.provenance.preprocessing.resize, digest)
                except UnreadableImage as problem:
                    problems[path] = problem
        return self.without(problems)

    def require_most(self) -> "Survey":
        usable = len(self.index.paths)
        if usable < len(self.skipped):
            reasons = some([f"{entry['path']} ({entry['reason']})" for entry in self.skipped], 3)
            few = f"Only {usable} of the {usable + len(self.skipped)}" if usable else "None of the"
            raise InputError(
                f"{few} images in {self.root} can be read. The others are {reasons}. "
                "Check the disk and the path, or repair or remove those files."
            )
        return self


def known_digests(earlier: Store | None) -> Known:
    if earlier is None:
        return {}
    seen = zip(earlier.index.paths, earlier.stamps().tolist(), strict=True)
    return dict(zip(seen, map(bytes, earlier.index.digests), strict=True))


def survey(listing: Listing, known: Known) -> Survey:
    """Digest every file, except those that are `known` with the same size and times."""

    def identify(path: str) -> tuple[int, bytes] | str:
        if path.lower().endswith(RAW_SUFFIXES):
            return RAW_REASON
        try:
            path.encode()
            status, size = status_of(split_box(listing.root / path)[0])
            if not stat.S_ISREG(status.st_mode) or size > MAX_BYTES:
                return f"not an ordinary file of at most {MAX_BYTES >> 20} MB"
            times = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
            stamp = int.from_bytes(hashlib.sha256(times).digest()[:7])
            return stamp, known.get((path, stamp)) or digest_of(content_of(listing.root / path))
        except UnreadableImage as problem:
            return str(problem)
        except UnicodeEncodeError:
            return "its name is not valid Unicode; rename it"
        except OSError as error:
            return f"cannot be opened ({error.strerror})"

    with ThreadPoolExecutor(8) as pool:
        parts = (listing.paths[start : start + 256] for start in range(0, len(listing.paths), 256))
        results = [result for part in pool.map(lambda paths: list(map(identify, paths)), parts) for result in part]
    paths, labels, stamps, digests, skipped = [], [], [], [], []
    for path, label, result in zip(listing.paths, listing.labels, results, strict=True):
        if isinstance(result, str):
            skipped.append({"path": path.encode(errors="replace").decode(), "reason": result, "digest": ""})
        else:
            paths.append(path)
            labels.append(label)
            stamps.append(result[0])
            digests.append(result[1])
    index = Index(paths, labels, np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16))
    return Survey(listing.root, index, np.array(stamps, np.int64), sorted(skipped, key=lambda entry: entry["path"]))


class Donors:
    """Other stores with the same provenance. An image's features are copied from them, never computed twice."""

    def __init__(self, paths: Iterable[Path], provenance: Provenance, wanted: np.ndarray) -> None:
        self.widths: tuple[int, int] | None = None  # The final and the middle features', where a donor has them.
        self._places: dict[bytes, list[tuple[Store, int]]] = defaultdict(list)
        digests = set(map(bytes, wanted))
        for path in paths:
            try:
                store = Store(path)
                if not provenance.same_features(store.provenance):
                    continue
                self.widths = max(self.widths or (0, 0), (store.dimension, store.middle))
                if not digests or not np.isin(starts_of(store.digests()), starts_of(wanted)).any():
                    continue  # Most stores of a cache have none of these images, and need not be read further.
                for digest, row in {bytes(digest): row for row, digest in enumerate(store.index.digests)}.items():
                    if digest in digests and not store.misread(store.index.paths[row]):
                        self._places[digest].append((store, row))
            except (InputError, OSError):  # A donor is only a short cut.
                continue

    def fill(self, features: np.ndarray, digests: np.ndarray) -> None:
        """Overwrite the NaN views in `features` (rows, views, dimension) with those that a donor has."""
        wanted: dict[tuple[Store, int], list[tuple[int, int]]] = defaultdict(list)
        for row, digest in enumerate(digests):
            for store, place in self._places.get(bytes(digest), ()):
                block, offset = divmod(place, store.block_rows)
                wanted[store, block].append((row, offset))
        for (store, block), pairs in wanted.items():
            rows, offsets = map(list, zip(*pairs, strict=True))
            views = min(store.views, features.shape[1])
            have = features[rows, :views]
            if np.isnan(have).any() and store.width(middle=True) >= have.shape[2]:
                try:
                    offered = store.features(store.span(block), views, have.shape[2] > store.dimension)[offsets]
                    if not store.was_replaced():
                        features[rows, :views] = np.where(np.isnan(have), offered, have)
                except (InputError, OSError):
                    continue
