"""Finding the target image that a row of checked labels is about: by its content, or else by its path."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from ..extract.errors import InputError
from ..extract.images import ImageSet
from ..extract.inputs.finding import uploaded_as
from .table import Answer


@dataclass(frozen=True)
class ImageFinder:
    """A path may be the image's in the target, a longer one, or an ending that only it has.

    In an update, the images of the first origin are the run's target. Those of the last are older than its parent's
    target, so a path only means one of them if it fits no other. `lineage` has the marks of the earlier targets.
    """

    images: ImageSet
    lineage: Collection[str] = ()

    @cached_property
    def _sorted_digests(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(np.ascontiguousarray(self.images.digests).view("V16")[:, 0], return_index=True)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {path: image for image, path in enumerate(self.images.paths)} if len(self.images.origins) == 1 else {}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.images.paths):
            rows[_parts(path)[-1]].append(row)
        return rows

    @cached_property
    def _by_upload(self) -> dict[str, list[int]]:
        rows = defaultdict[str, list[int]](list)
        for name, namesakes in self._by_name.items():
            rows[uploaded_as(name)] += namesakes
        return rows

    def find(self, row: Answer) -> Answer | None:
        """The row with its image's digest and whole path, or None for a comment."""
        if row.digest:
            return self._with_fingerprint(row)
        images = self.images
        fitting = [self._exact[row.path]] if row.path in self._exact else self._by_path(_parts(row.path))
        fitting = [image for image in fitting if images.origin_of[image] < len(images.origins) - 1] or fitting
        digests = {bytes(images.digests[image]) for image in fitting}
        if len(digests) == 1:
            return replace(row, digest=digests.pop(), path=str(images.file(fitting[0])))
        if fitting:
            whole = " and ".join(str(images.file(image)) for image in fitting[:2])
            raise InputError(f"{row.where}: '{row.path}' could be any of several images: {whole}. Write it in full.")
        if row.path.startswith("# "):
            return None
        raise InputError(
            f"{row.where}: '{row.path}' is not among the images of the target, whose paths look like "
            f"'{images.paths[images.origin_of.argmin()]}'. Correct the path, or remove the row."
        )

    def _with_fingerprint(self, row: Answer) -> Answer:
        digests, images = self._sorted_digests
        place = int(np.searchsorted(digests, np.frombuffer(row.digest, "V16"))[0])
        if place < len(digests) and bytes(digests[place]) == row.digest:
            return replace(row, path=str(self.images.file(images[place])))
        if row.asked_target in self.lineage:  # The image is gone, but its answer is kept for when it comes back.
            return row
        now = "is now another picture" if self._by_path(_parts(row.path)) else "is not among these images"
        raise InputError(
            f"{row.where}: '{row.path}' {now}, and none of them is the one that was checked. Answers about an earlier "
            "target go to `unida update` with its run. If the file was only saved again, empty the row's fingerprint."
        )

    def _by_path(self, parts: tuple[str, ...]) -> list[int]:
        if parts[:2] == ("data", "upload") and parts[-1] not in self._by_name:
            return self._by_upload.get(uploaded_as(parts[-1]), [])
        namesakes = self._by_name.get(parts[-1], [])
        if self._exact and (same := [image for image in namesakes if _parts(self.images.paths[image]) == parts]):
            return same
        return [image for image in namesakes if _parts(str(self.images.file(image)))[-len(parts) :] == parts]


def _parts(path: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").replace("\r", "\n")
    return PurePosixPath(plain).parts or ("",)
