"""Every file in a folder or an archive."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..files.archives import open_archive
from ..files.decoding import looks_like_image
from .kinds import IMAGE_SUFFIXES, KNOWN_SUFFIXES, is_litter

Parts = tuple[str, ...]  # Of a path under the root.
_LARGEST_UNNAMED = 64 << 20  # In an archive, a file is read whole to see whether it is an image.


@dataclass(eq=False)
class Tree:
    """The `images` and the `others` are sorted. Litter is only counted, and so are the files of each Zarr store."""

    root: Path
    images: list[Parts] = field(default_factory=list)
    others: list[Parts] = field(default_factory=list)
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
        return tree

    def __len__(self) -> int:
        return len(self.images) + len(self.others) + self.litter + sum(self.stores.values())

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
