"""Finding the target image that a row of checked labels is about: by its content, or else by its path."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from ..extract.errors import InputError
from ..extract.inputs.finding import uploaded_as
from .reading import CheckedRow

OWN, LATEST, OLDER = 0, 1, 2  # An image is this run's, or of the run that it updates, or of one before that.


@dataclass(frozen=True)
class ImageFinder:
    """A path may be the image's in the target, a longer one, or an ending that only it has."""

    paths: Sequence[str]
    root: Path | None
    digests: np.ndarray | None = None
    ages: np.ndarray | None = None

    @cached_property
    def own(self) -> np.ndarray:
        return np.ones(len(self.paths), bool) if self.ages is None else self.ages == OWN

    def is_own(self, image: int) -> bool:
        return bool(self.own[image])

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.digests is not None
        return np.unique(np.ascontiguousarray(self.digests).view("V16")[:, 0], return_index=True, return_inverse=True)

    @cached_property
    def first_copy(self) -> np.ndarray:
        return np.arange(len(self.paths)) if self.digests is None else self._distinct[1][self._distinct[2]]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {path: row for row, path in enumerate(self.paths)} if self.ages is None else {}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[_parts(path)[-1]].append(row)
        return rows

    @cached_property
    def _by_upload(self) -> dict[str, list[int]]:
        rows = defaultdict[str, list[int]](list)
        for name, own in self._by_name.items():
            rows[uploaded_as(name)] += own
        return rows

    def find(self, row: CheckedRow) -> int | None:
        """The first copy of the image. None for a comment, and for a fingerprint while the digests are not known."""
        if row.digest:
            return None if self.digests is None else self._by_digest(row, row.digest)
        found = [self._exact[row.path]] if row.path in self._exact else self._by_path(_parts(row.path))
        if self.ages is not None:
            found = [image for image in found if self.ages[image] != OLDER] or found
        if len(images := {int(self.first_copy[image]) for image in found}) == 1:
            return images.pop()
        if not found and row.path.startswith("# "):
            return None
        if found:
            whole = " and ".join(str(Path(self.root or "", self.paths[image])) for image in found[:2])
            raise InputError(f"{row.where}: '{row.path}' could be any of several images: {whole}. Write it in full.")
        raise InputError(
            f"{row.where}: '{row.path}' is not among the images of the target, whose paths look like "
            f"'{self.paths[int(self.own.argmax())]}'. Correct the path, or remove the row."
        )

    def _by_digest(self, row: CheckedRow, digest: bytes) -> int:
        keys, first, _ = self._distinct
        place = int(np.searchsorted(keys, np.frombuffer(digest, "V16"))[0])
        if place < len(keys) and bytes(keys[place]) == digest:
            return int(first[place])
        now = "is now another picture" if self._by_path(_parts(row.path)) else "is not among these images"
        raise InputError(
            f"{row.where}: '{row.path}' {now}, and none of them is the one that was checked. Answers about an earlier "
            "target go to `unida update` with its run. If the file was only saved again, empty the row's fingerprint."
        )

    def _by_path(self, given: tuple[str, ...]) -> list[int]:
        if given[:2] == ("data", "upload") and given[-1] not in self._by_name:
            return self._by_upload.get(uploaded_as(given[-1]), [])
        whole = {row: _parts(str(Path(self.root or "", self.paths[row]))) for row in self._by_name.get(given[-1], [])}
        found = [image for image in whole if _parts(self.paths[image]) == given] if self.ages is None else []
        return found or [image for image, parts in whole.items() if parts[-len(given) :] == given]


def _parts(path: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").replace("\r", "\n")
    return PurePosixPath(plain).parts or ("",)
