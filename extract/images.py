"""A set of images, whether it comes from files, from a store or from a run's memory."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import InputError
from .files.decoding import DIGEST_BYTES
from .stores.provenance import Provenance
from .stores.store import DamagedStore, Store, index_checksum


class Picture(NamedTuple):
    """An image's file, and the digest that the file must have, if that is known."""

    file: Path
    digest: bytes | None = None


@dataclass(frozen=True, eq=False)
class Origin:
    """Where some images come from, and their features once they have any."""

    path: Path  # As the user named it.
    root: Path | None  # Where the images' paths start. Imported features have none.
    list_file: Path | None = None
    dropped: str = ""  # The leading folders of the list's paths that `root` stands in for.
    numbers: Mapping[str, str] = field(default_factory=dict)  # For each class, the number that the list gives it.
    labels_from: str = ""  # Where its labels were found, in words.
    level: int | None = None  # How deep the folders lie that are its classes.
    chosen: bool = False  # Whether a column or a level that the user named gave the labels.
    skipped: Sequence[dict[str, str]] = ()  # The `path`, `reason` and `digest` of each file that cannot be used.
    account: Sequence[str] = ()  # The counts of a folder's files and the names of those left out, if any were.
    checksum: str = ""  # Covers its images' paths, labels and digests. It is empty until the files have been read.
    imported: bool = False  # Whether the digests are those of imported features, and say nothing of a file.
    provenance: Provenance | None = None
    parts: Sequence[tuple[int, int]] = ()  # How many final and middle features each backbone gives.
    store: Store | None = None
    held: dict[int, np.ndarray] = field(default_factory=dict)  # All its features in memory, by their number of views.

    @property
    def short_name(self) -> str:
        """For a progress bar. The last part of the path alone is often only `images`."""
        return "/".join(self.path.resolve().parts[-2:])

    @property
    def dimension(self) -> int:
        return sum(final for final, _ in self.parts)

    @property
    def middle(self) -> int:
        return sum(middle for _, middle in self.parts)

    @property
    def views(self) -> int:
        return self.store.views if self.store else 1

    def features(self, views: int) -> np.ndarray:
        """The (images, views, final + middle) features. They are kept, and read again only for more views."""
        if self.store and max(self.held, default=0) < views:
            self.held.clear()
            self.held[views] = np.concatenate([block for _, block in self.store.blocks(views, middle=True)])
        return self.held[max(self.held)][:, :views]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Image i is number `rows[i]` of `origins[origin_of[i]]`, and its path starts at that origin's root.

    An image without a class has the label "". `digests` is (images, 16) bytes, of the file or else of the imported
    features, and is all zeros while that is not known.
    """

    paths: list[str]
    labels: list[str]
    digests: np.ndarray
    origins: Sequence[Origin]
    origin_of: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, origin: Origin, paths: list[str], labels: list[str], digests: np.ndarray | None = None) -> "ImageSet":
        """All the images of an origin."""
        count = len(paths)
        if digests is None:
            checksum = ""
            digests = np.zeros((count, DIGEST_BYTES), np.uint8)
        else:
            checksum = index_checksum(paths, labels, digests)
        origin = replace(origin, checksum=checksum)
        return cls(paths, labels, digests, [origin], origin_of=np.zeros(count, int), rows=np.arange(count))

    @classmethod
    def of_store(cls, store: Store, listed: Origin | None = None) -> "ImageSet":
        """All the images of a store. `listed` is the domain that it was made of, if the user named that."""
        manifest = store.manifest
        origin = Origin(
            path=listed.path if listed else store.path,
            account=listed.account if listed else (),
            root=Path(manifest["root"]) if manifest["root"] else None,
            list_file=Path(manifest["list"]) if manifest["list"] else None,
            numbers=manifest["numbers"],
            labels_from="the store",
            skipped=manifest["skipped"],
            imported=store.provenance is None,
            provenance=store.provenance,
            parts=store.parts,
            store=store,
        )
        images = cls.of(origin, store.paths(), store.labels(), store.digests())
        if images.origin.checksum != manifest["index"] or len(images) != store.rows:
            raise DamagedStore(store.path, "its list of images fails its checksum")
        return images

    @classmethod
    def join(cls, sets: Sequence["ImageSet"]) -> "ImageSet":
        if len(sets) == 1:
            return sets[0]
        origins: list[Origin] = []
        origin_of = []
        for images in sets:
            origin_of.append(images.origin_of + len(origins))
            origins += images.origins
        return cls(
            paths=[path for images in sets for path in images.paths],
            labels=[label for images in sets for label in images.labels],
            digests=np.concatenate([images.digests for images in sets]),
            origins=origins,
            origin_of=np.concatenate(origin_of),
            rows=np.concatenate([images.rows for images in sets]),
        )

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def origin(self) -> Origin:
        """The first origin. Any others are added sources, or an update's earlier images."""
        return self.origins[0]

    @property
    def middle(self) -> int:
        """How many middle features every one of the images has."""
        return min(origin.middle for origin in self.origins)

    @property
    def views(self) -> int:
        return min(origin.views for origin in self.origins)

    def only(self, kept: np.ndarray) -> "ImageSet":
        """The images with these numbers, in that order."""
        numbers = kept.tolist()
        paths = [self.paths[number] for number in numbers]
        labels = [self.labels[number] for number in numbers]
        return ImageSet(paths, labels, self.digests[kept], self.origins, self.origin_of[kept], self.rows[kept])

    def relabelled(self, labels: Sequence[str | None]) -> "ImageSet":
        """The images with these labels in the place of their own. One whose new label is None is left out."""
        images = replace(self, labels=[label or "" for label in labels])
        if None not in labels:
            return images
        return images.only(np.flatnonzero([label is not None for label in labels]))

    def by_content(self, classes_first: bool = False) -> "ImageSet":
        """The images in the order of their digests, so that no result depends on a file's name."""
        # As big-endian numbers, the halves of a digest sort as its bytes do.
        first_half, second_half = np.ascontiguousarray(self.digests).view(">u8").T
        keys = [second_half, first_half]  # lexsort goes by the last key first.
        if classes_first:
            number_of = {name: number for number, name in enumerate(sorted(set(self.labels)))}
            keys.append(np.array([number_of[label] for label in self.labels]))
        return self.only(np.lexsort(keys))

    @property
    def listed_order(self) -> np.ndarray:
        """The images' numbers, in the order in which their origins list them."""
        return np.lexsort([self.rows, self.origin_of])

    def as_files(self) -> "ImageSet":
        """A store's images without its features."""
        origin = self.origin
        if origin.store is None:
            return self
        if origin.root is None or not origin.root.exists():
            raise InputError(f"The images behind {origin.path} are not at hand. Give a folder or a list of images.")
        listed = Origin(origin.path, origin.root, origin.list_file, numbers=origin.numbers)
        return ImageSet.of(listed, self.paths, self.labels)

    def as_sample(self) -> "ImageSet":
        """The images as a domain of their own, which has its own place in the cache, and no features yet."""
        origin = Origin(self.origin.path / "sample", self.origin.root)
        files = [str(self.file(image)) for image in range(len(self))]
        return ImageSet.of(origin, files, self.labels)

    def file(self, image: int) -> Path:
        origin = self.origins[self.origin_of[image]]
        return Path(origin.root or "", self.paths[image])

    def pictures(self) -> list[Picture]:
        return [self.picture(image) for image in range(len(self))]

    def picture(self, image: int) -> Picture:
        """The image's file, with the digest of that file if it is known."""
        origin = self.origins[self.origin_of[image]]
        digest = self.digests[image]
        if origin.imported or not digest.any():
            return Picture(self.file(image))
        return Picture(self.file(image), bytes(digest))

    def named(self, paths: Iterable[str]) -> "ImageSet":
        """The images with these paths, in that order."""
        number_of = {path: image for image, path in enumerate(self.paths)}
        return self.only(np.array([number_of[path] for path in paths], int))

    def among(self, digests: np.ndarray) -> np.ndarray:
        """Whether each image has one of these digests."""
        return np.isin(starts_of(self.digests), starts_of(digests))

    @cached_property
    def checksum(self) -> str:
        """It changes with the images, their order and their labels."""
        of_origins = [origin.checksum for origin in self.origins]
        text = "\0".join([*of_origins, *self.labels]).encode()
        places = self.origin_of.astype("<i8").tobytes() + self.rows.astype("<i8").tobytes()
        return hashlib.sha256(text + places).hexdigest()


def digest_array(digests: Iterable[bytes]) -> np.ndarray:
    """The digests as (images, 16) bytes."""
    return np.frombuffer(bytearray().join(digests), np.uint8).reshape(-1, DIGEST_BYTES)


def starts_of(digests: np.ndarray) -> np.ndarray:
    """The first half of each digest as one number, which is as good as unique and quick to search."""
    return np.ascontiguousarray(digests[:, :8]).view(np.int64)[:, 0]
