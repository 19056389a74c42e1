"""Lists every file in a folder or an archive, and tells the images from the others."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..files.archives import open_archive
from ..files.decoding import looks_like_image
from .kinds import IMAGE_SUFFIXES, KNOWN_SUFFIXES, is_hidden

Parts = tuple[str, ...]  # A path under the root, as its folders and then its name.
_IMAGE_FOLDER = re.compile(r"(jpeg)?images|imgs?", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"masks?|segmentation\w*|labels|annotations", re.IGNORECASE)
# A file in an archive is read whole to see whether it is an image, so a larger one must have an image's suffix.
_MOST_BYTES_TO_INSPECT = 64 << 20


@dataclass(eq=False)
class Tree:
    """The files under a `root`. Each list is sorted."""

    root: Path
    images: list[Parts] = field(default_factory=list)
    others: list[Parts] = field(default_factory=list)
    masks: list[Parts] = field(default_factory=list)
    hidden: int = 0  # The number of hidden and system files.
    stores: dict[Parts, int] = field(default_factory=dict)  # The number of files in each Zarr store.

    @classmethod
    def of(cls, root: Path) -> "Tree":
        tree = cls(root)
        if root.is_dir():
            tree._add_folder(root, (), frozenset())
        else:
            tree._add_archive()
        tree.images.sort()
        tree.others.sort()
        tree._set_masks_apart()
        return tree

    def __len__(self) -> int:
        return len(self.images) + len(self.masks) + len(self.others) + self.hidden + sum(self.stores.values())

    def _add_folder(self, folder: Path, parts: Parts, ancestors: frozenset[Path]) -> None:
        resolved = folder.resolve()
        if resolved in ancestors:  # A link back to a folder above.
            return
        if os.path.isfile(folder / "zarr.json"):
            self.stores[parts] = _count_files(folder)
            return

        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            if is_hidden(entry.name):
                self.hidden += _count_files(Path(entry)) if entry.is_dir(follow_symlinks=False) else 1
            elif _leads_to_a_folder(entry):
                self._add_folder(Path(entry), (*parts, entry.name), ancestors | {resolved})
            else:
                self._add_file((*parts, entry.name))

    def _add_archive(self) -> None:
        for name, size in open_archive(self.root).sizes.items():
            parts = tuple(name.split("/"))
            if any(map(is_hidden, parts)):
                self.hidden += 1
            elif size > _MOST_BYTES_TO_INSPECT and not name.lower().endswith(IMAGE_SUFFIXES):
                self.others.append(parts)
            else:
                self._add_file(parts)

    def _add_file(self, parts: Parts) -> None:
        if self._is_image(parts):
            self.images.append(parts)
        else:
            self.others.append(parts)

    def _is_image(self, parts: Parts) -> bool:
        """A file is only opened if its suffix says nothing."""
        name = parts[-1].lower()
        if name.endswith(IMAGE_SUFFIXES):
            return True
        if name.endswith(KNOWN_SUFFIXES):
            return False
        file = self.root.joinpath(*parts)
        is_regular = os.path.isfile(file) or self.root.is_file()  # To open a pipe would wait for ever.
        return is_regular and looks_like_image(file)

    def _set_masks_apart(self) -> None:
        """Masks are the images under a folder such as `masks` that lies beside one such as `images`."""
        innermost = {parts[:-1] for parts in self.images}
        folders = {ancestor for folder in innermost for ancestor in _with_ancestors(folder)}
        beside_images = {folder[:-1] for folder in folders if _IMAGE_FOLDER.fullmatch(folder[-1])}
        mask_roots = {
            folder for folder in folders if folder[:-1] in beside_images and _MASK_FOLDER.fullmatch(folder[-1])
        }
        mask_folders = {folder for folder in innermost if mask_roots.intersection(_with_ancestors(folder))}
        if mask_folders:
            self.masks = [parts for parts in self.images if parts[:-1] in mask_folders]
            self.images = [parts for parts in self.images if parts[:-1] not in mask_folders]


def _with_ancestors(folder: Parts) -> list[Parts]:
    """The folder and each one above it, but not the root."""
    return [folder[:depth] for depth in range(1, len(folder) + 1)]


def _leads_to_a_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return os.path.isdir(entry)  # Unlike `entry.is_dir`, this does not raise for a link to itself.
    return entry.is_dir()


def _count_files(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))
