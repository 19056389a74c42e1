"""Every file in a folder or an archive."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..files.archives import open_archive
from ..files.decoding import looks_like_image
from .kinds import IMAGE_SUFFIXES, KNOWN_SUFFIXES, is_litter

Parts = tuple[str, ...]  # Of a path under the root.
_OF_IMAGES = re.compile(r"(jpeg)?images|imgs?", re.IGNORECASE)
_OF_MASKS = re.compile(r"masks?|segmentation\w*|labels|annotations", re.IGNORECASE)
_LARGEST_UNNAMED = 64 << 20  # In an archive, a file is read whole to see whether it is an image.


@dataclass(eq=False)
class Tree:
    """The `images`, their `masks` and the `others` are sorted. Litter and the files of Zarr stores are only counted."""

    root: Path
    images: list[Parts] = field(default_factory=list)
    others: list[Parts] = field(default_factory=list)
    masks: list[Parts] = field(default_factory=list)
    litter: int = 0
    stores: dict[Parts, int] = field(default_factory=dict)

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
        return len(self.images) + len(self.masks) + len(self.others) + self.litter + sum(self.stores.values())

    def _set_masks_apart(self) -> None:
        """They are in a folder of masks beside one of images."""
        innermost = {parts[:-1] for parts in self.images}
        folders = {folder[:depth] for folder in innermost for depth in range(1, len(folder) + 1)}
        with_images = {folder[:-1] for folder in folders if _OF_IMAGES.fullmatch(folder[-1])}
        of_masks = {folder for folder in folders if folder[:-1] in with_images and _OF_MASKS.fullmatch(folder[-1])}
        masked = {folder for folder in innermost if any(folder[:depth] in of_masks for depth in range(len(folder) + 1))}
        if masked:
            self.masks = [parts for parts in self.images if parts[:-1] in masked]
            self.images = [parts for parts in self.images if parts[:-1] not in masked]

    def _add_folder(self, folder: Path, parts: Parts, ancestors: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in ancestors:  # A link back to a folder above.
            return
        if os.path.isfile(folder / "zarr.json"):
            self.stores[parts] = _count_files(folder)
            return
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            if is_litter(entry.name):
                self.litter += _count_files(Path(entry)) if entry.is_dir(follow_symlinks=False) else 1
            elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                self._add_folder(Path(entry), (*parts, entry.name), ancestors | {real})
            else:
                self._add_file((*parts, entry.name))

    def _add_archive(self) -> None:
        for name, size in open_archive(self.root).sizes.items():
            parts = tuple(name.split("/"))
            if any(map(is_litter, parts)):
                self.litter += 1
            elif size > _LARGEST_UNNAMED and not name.lower().endswith(IMAGE_SUFFIXES):
                self.others.append(parts)
            else:
                self._add_file(parts)

    def _add_file(self, parts: Parts) -> None:
        """A file whose name says nothing is told by its content."""
        name = parts[-1].lower()
        if name.endswith(IMAGE_SUFFIXES) or (not name.endswith(KNOWN_SUFFIXES) and self._starts_like_an_image(parts)):
            self.images.append(parts)
        else:
            self.others.append(parts)

    def _starts_like_an_image(self, parts: Parts) -> bool:
        file = self.root.joinpath(*parts)
        is_plain = os.path.isfile(file) or self.root.is_file()  # To open a pipe would wait for ever.
        return is_plain and looks_like_image(file)


def _count_files(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))
