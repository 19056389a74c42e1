"""From the names that a labelling tool gives its images to the files at hand. Nothing is ever fetched."""

import os
import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import InputError, log, some
from .kinds import IMAGE_SUFFIXES
from .tree import Parts, Tree

_LOCAL_FILE = re.compile(r"(?:\w+://[^/]*)?/data/local-files/?\?d=(.*)")
_ADDRESS = re.compile(r"(?:\w+://[^/]*|(?=/data/upload/))/([^?#]*).*")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of an uploaded file.
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "jpg", "data", "photos", "pictures"}
_USUAL_FOLDERS = {"images", "jpegimages", "data"}  # Of several that hold images of the same names.
_TWIN_FOLDERS = IMAGE_FOLDERS | {"labels", "annotations", "annotation", "annots", "xmls", "xml"}
_NEARLY_ALL = 0.75


def is_address(name: str) -> bool:
    return bool(_LOCAL_FILE.match(name) or _ADDRESS.match(name))


def path_in(name: str) -> str:
    """The path within an address of Label Studio's or of a server. Any other name is a path already."""
    match = _LOCAL_FILE.fullmatch(name) or _ADDRESS.fullmatch(name)
    return (unquote(match[1]) if match else name).replace("\\", "/")


def uploaded_as(name: str) -> str:
    """A file's name, without what Label Studio changes when the file is uploaded."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_MARK.sub("", name).replace(" ", "_"))


class NamesNoImages(InputError):
    """Of a file that does not speak of the images at hand."""


class Pictures:
    """The images under a `root`. Without a `tree`, the root is only walked if a name needs that."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root = root
        self._given = tree
        self._within: dict[Parts, Pictures] = {(): self}

    @cached_property
    def tree(self) -> Tree:
        return Tree.of(self.root) if self._given is None else self._given

    def around(self, file: Parts) -> tuple[Parts, "Pictures"]:
        """The nearest folder above a file that has any images, and those."""
        folder = file[:-1]
        images = self.tree.images
        if folder not in self._within:
            first = bisect_left(images, folder)
            last = bisect_left(images, (*folder, chr(0x10FFFF)))
            if first == last:
                return self.around(folder)
            inside = Tree(self.root.joinpath(*folder), [image[len(folder) :] for image in images[first:last]])
            self._within[folder] = Pictures(inside.root, inside)
        return folder, self._within[folder]

    def belonging_to(self, file: Parts) -> Parts | None:
        """The image that has a label file's name. It lies beside that, or in `images` as that does in `labels`."""
        twins = self._by_place.get(_place_of(file), [])
        return min(twins, key=lambda image: image[:-1] != file[:-1], default=None)

    def find(self, names: Sequence[str], origin: Path) -> list[str]:
        """The path of each named image. A name that fits no file is returned as it is, and later skipped.

        A name fits a file that ends like it, even without the extension, and best the one that shares the most folders
        with it. A file that only has the name of a missing one is never taken for it.
        """
        paths = {name: posixpath.normpath(path_in(name)) for name in dict.fromkeys(names)}
        if all(map(self._has, paths.values())):
            return [paths[name] for name in names]
        fits = {path: fit for path in dict.fromkeys(paths.values()) if (fit := _fit(path, self._by_ending))}
        fits = _without_namesakes(fits, self._folders)
        if not fits:
            raise NamesNoImages(
                f"{origin} names images such as {paths[names[0]]}, and no file under {self.root} is called so. Give "
                "the images' folder with `root=`."
            )
        found = _settled(fits, origin)
        _check_other_folders(fits, found, origin)
        return [found.get(path, path.lstrip("/")) for path in map(paths.__getitem__, names)]

    def _has(self, path: str) -> bool:
        return os.path.isfile(self.root / path) if self._given is None else path in self._paths

    @cached_property
    def _paths(self) -> set[str]:
        return set(map("/".join, self.tree.images))

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(_composed, {folder for parts in self.tree.images for folder in parts[:-1]}))

    @cached_property
    def _by_place(self) -> dict[Parts, list[Parts]]:
        index = defaultdict(list)
        for parts in self.tree.images:
            index[_place_of(parts)].append(parts)
        return index

    @cached_property
    def _by_ending(self) -> dict[Parts, list[Parts]]:
        index = defaultdict(list)
        for parts in self.tree.images:
            *folders, name = map(_composed, parts)
            keys = {"name": name, "stem": name.rpartition(".")[0], "upload": uploaded_as(name), "folded": name.lower()}
            for key in keys.items():
                for start in range(len(folders) + 1):
                    index[*key, *folders[start:]].append(parts)
        return index


def _place_of(file: Parts) -> Parts:
    """What an image has in common with its own label file."""
    folders = [folder for folder in file[:-1] if folder.lower() not in _TWIN_FOLDERS]
    return *folders, _composed(file[-1].rpartition(".")[0])


class _Fit(NamedTuple):
    """The `files` end with the name's last `shared` folders, and lack the `dropped` ones before those."""

    dropped: Parts
    shared: int
    files: Sequence[Parts]
    uploaded: bool  # Then its folders are Label Studio's own, and say nothing.

    def above(self, file: Parts) -> Parts:
        return file[: -self.shared - 1]


def _fit(path: str, index: Mapping[Parts, Sequence[Parts]]) -> _Fit | None:
    *folders, name = _composed(path).split("/")
    uploaded = bool(_UPLOAD_MARK.match(name)) and Path(name).suffix.lower() in IMAGE_SUFFIXES
    keys = [("name", name), ("stem", name), ("folded", name.lower())]
    if uploaded:
        keys.append(("upload", uploaded_as(name)))
    for key in keys:
        for start in range(len(folders) + 1):
            if files := index.get((*key, *folders[start:])):
                return _Fit(tuple(folders[:start]), len(folders) - start, files, uploaded or folders[1:2] == ["upload"])
    return None


def _without_namesakes(fits: Mapping[str, _Fit], on_disk: set[str]) -> dict[str, _Fit]:
    """An image is missing if the files with its name lack a folder that other images' files have, or that is there."""
    starts = {fit.dropped for fit in fits.values() if fit.shared and not fit.uploaded}

    def is_missing(fit: _Fit) -> bool:
        if fit.uploaded or not fit.dropped:
            return False
        lacks_more = any(fit.dropped[:length] in starts for length in range(len(fit.dropped)))
        lies_elsewhere = not fit.shared and fit.dropped[-1] in on_disk and fit.dropped[-1] not in fit.files[0]
        return lacks_more or lies_elsewhere

    return {path: fit for path, fit in fits.items() if not is_missing(fit)}


def _settled(fits: Mapping[str, _Fit], origin: Path) -> dict[str, str]:
    """Of several folders, the best is the root, or is called like `origin`, or holds the most of nearly all names.

    A folder that loses so holds other images with the same names, and none of its files is used.
    """
    alike = Counter(id(fit.files) for fit in fits.values())  # Many names may lead to one list of files.
    lists = {id(fit.files): fit for fit in fits.values()}
    words = _USUAL_FOLDERS | _words(origin.stem) - {"labels"}
    votes = Counter[Parts]()
    for key, fit in lists.items():
        votes.update(dict.fromkeys(map(fit.above, fit.files), alike[key]))
    ranks = {
        above: (not above, len(words & _words(" ".join(above))), count if count >= _NEARLY_ALL * len(fits) else 0)
        for above, count in votes.items()
    }
    best = dict[int, list[Parts]]()
    lost = set[Parts]()
    for key, fit in lists.items():
        highest = max(ranks[fit.above(file)] for file in fit.files)
        best[key] = [file for file in fit.files if ranks[fit.above(file)] == highest]
        lost |= {fit.above(file) for file in fit.files if ranks[fit.above(file)] < highest}
    found = {}
    for path, fit in fits.items():
        chosen = ["/".join(file) for file in best[id(fit.files)] if fit.above(file) not in lost]
        if len(chosen) > 1:
            raise InputError(
                f"{origin} names {path}, which could be any of {some(chosen)}. Give the images' own folder with "
                "`root=`, or write the paths in full."
            )
        if chosen:
            found[path] = chosen[0]
    return found


def _check_other_folders(fits: Mapping[str, _Fit], found: Mapping[str, str], origin: Path) -> None:
    """Where a name's folder is not its file's, say so. Two such names cannot mean one file."""
    moved: dict[str, str] = {}
    for path, file in found.items():
        fit = fits[path]
        if fit.dropped and not (fit.shared or fit.uploaded) and (other := moved.setdefault(file, path)) != path:
            raise InputError(
                f"{origin} names both {other} and {path}, and only {file} is called so. With `root=`, give the folder "
                "that holds their folders."
            )
    if elsewhere := [f"{file} for {path}" for file, path in moved.items() if "/" in file]:
        log.info("%s names other folders than the images are in. Reading %s.", origin, some(elsewhere, 2))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))
