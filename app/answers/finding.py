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
from ..extract.inputs.image_finder import uploaded_as
from .table import Answer

_WHOLE_DIGEST = "V16"  # NumPy's type for 16 bytes as one value, so that digests can be sorted and searched.
_UPLOAD_FOLDER = ("data", "upload")  # Where Label Studio says that an uploaded file is.


@dataclass(frozen=True)
class ImageFinder:
    """Finds a row's image among the `images`. Here an image is its number among those.

    A row's path may be the image's path in the target, its whole path, or an ending that no other image has.

    In an update, the images of the first origin are the run's target. Those of the last are older than its parent's
    target, so a path only means one of them if it fits no other.
    """

    images: ImageSet
    earlier_target_ids: Collection[str] = ()

    def find(self, row: Answer) -> Answer | None:
        """Give the row with its image's digest and whole path, or None if the row is a comment."""
        return self._by_fingerprint(row) if row.digest else self._by_path(row)

    def _by_fingerprint(self, row: Answer) -> Answer:
        digests, images = self._sorted_digests
        place = int(np.searchsorted(digests, np.frombuffer(row.digest, _WHOLE_DIGEST))[0])
        if place < len(digests) and bytes(digests[place]) == row.digest:
            return replace(row, path=str(self.images.file(images[place])))
        if row.asked_target in self.earlier_target_ids:
            return row  # The image is gone, but its answer is kept for when it comes back.
        now = "is now another picture" if self._fitting(row.path) else "is not among these images"
        raise InputError(
            f"{row.where}: '{row.path}' {now}, and none of them is the one that was checked. Answers about an earlier "
            "target go to `unida update` with its run. If the file was only saved again, empty the row's fingerprint."
        )

    def _by_path(self, row: Answer) -> Answer | None:
        images = self.images
        exact = self._image_at.get(row.path)
        fitting = self._fitting(row.path) if exact is None else [exact]
        oldest_origin = len(images.origins) - 1
        if recent := [image for image in fitting if images.origin_of[image] < oldest_origin]:
            fitting = recent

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

    def _fitting(self, path: str) -> list[int]:
        """List the images that a path may mean, however its case and its slashes were typed."""
        parts = _parts(path)
        name = parts[-1]
        if parts[:2] == _UPLOAD_FOLDER and name not in self._images_named:
            return self._images_uploaded_as.get(uploaded_as(name), [])

        namesakes = self._images_named.get(name, [])
        if len(self.images.origins) == 1:
            same_path = [image for image in namesakes if _parts(self.images.paths[image]) == parts]
            if same_path:
                return same_path
        return [image for image in namesakes if self._whole_path_ends_in(image, parts)]

    def _whole_path_ends_in(self, image: int, parts: tuple[str, ...]) -> bool:
        whole = _parts(str(self.images.file(image)))
        return whole[-len(parts) :] == parts

    @cached_property
    def _sorted_digests(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct digests in order, and the first image that has each."""
        digests = np.ascontiguousarray(self.images.digests).view(_WHOLE_DIGEST)[:, 0]
        return np.unique(digests, return_index=True)

    @cached_property
    def _image_at(self) -> dict[str, int]:
        """The image with each path. It is empty for several origins, since their paths may repeat."""
        if len(self.images.origins) != 1:
            return {}
        return {path: image for image, path in enumerate(self.images.paths)}

    @cached_property
    def _images_named(self) -> dict[str, list[int]]:
        images = defaultdict(list)
        for image, path in enumerate(self.images.paths):
            images[_parts(path)[-1]].append(image)
        return images

    @cached_property
    def _images_uploaded_as(self) -> dict[str, list[int]]:
        images: dict[str, list[int]] = defaultdict(list)
        for name, namesakes in self._images_named.items():
            images[uploaded_as(name)] += namesakes
        return images


def _parts(path: str) -> tuple[str, ...]:
    """Split a path, without the differences that another system or a spreadsheet may have made to it."""
    plain = unicodedata.normalize("NFC", path).casefold()
    plain = plain.replace("\\", "/").replace("\r", "\n")
    return PurePosixPath(plain).parts or ("",)
