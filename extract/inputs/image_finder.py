"""Finds the files that a label file's names of images stand for. An address is never fetched."""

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

_LOCAL_FILE = re.compile(r"(?:\w+://[^/]*)?/data/local-files/?\?d=(.*)")  # In Label Studio's local storage.
_ADDRESS = re.compile(r"(?:\w+://[^/]*|(?=/data/upload/))/([^?#]*).*")  # On any server, or uploaded to Label Studio.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of an uploaded file.
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "jpg", "data", "photos", "pictures"}
_LABEL_FOLDERS = {"labels", "annotations", "annotation", "annots", "xmls", "xml"}
_IMAGE_OR_LABEL_FOLDERS = IMAGE_FOLDERS | _LABEL_FOLDERS
_PREFERRED_FOLDERS = {"images", "jpegimages", "data"}  # Where several folders hold images of the same names.
# The share of the names that a folder must hold to win by its size. Some images may be missing from it, but the
# largest of several class folders must not win.
_NEARLY_ALL = 0.75
_LAST_CHARACTER = chr(0x10FFFF)  # It sorts after any name.


def is_address(name: str) -> bool:
    return bool(_LOCAL_FILE.match(name) or _ADDRESS.match(name))


def path_in(name: str) -> str:
    """The path within an address of Label Studio's or of a server. Any other name is a path already."""
    match = _LOCAL_FILE.fullmatch(name) or _ADDRESS.fullmatch(name)
    path = unquote(match[1]) if match else name
    return path.replace("\\", "/")


def uploaded_as(name: str) -> str:
    """A file's name, without what Label Studio changes when the file is uploaded."""
    name = _UPLOAD_PREFIX.sub("", name).replace(" ", "_")
    return re.sub(r"[^-\w.]", "", name)


class NamesNoImages(InputError):
    """A file is not about the images at hand."""


class ImageFinder:
    """Looks up the images under a `root`. Without a `tree`, the root is only walked if a name needs that."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root = root
        self._given_tree = tree
        self._finder_of: dict[Parts, ImageFinder] = {(): self}

    @cached_property
    def tree(self) -> Tree:
        return Tree.of(self.root) if self._given_tree is None else self._given_tree

    def find(self, names: Sequence[str], origin: Path) -> list[str]:
        """The path of each named image. A name that matches no file is returned as it is, and later skipped.

        A name matches a file that ends like it, even without the extension, and best the one that shares the most
        folders with it. A file that only has the name of a missing one is never taken for it.
        """
        path_of = {name: posixpath.normpath(path_in(name)) for name in dict.fromkeys(names)}
        paths = [path_of[name] for name in names]
        if all(self._has(path) for path in path_of.values()):
            return paths

        matches = {}
        for path in dict.fromkeys(paths):
            if match := _match(path, self._by_ending):
                matches[path] = match
        matches = _without_namesakes(matches, self._folder_names)
        if not matches:
            raise NamesNoImages(
                f"{origin} names images such as {paths[0]}, and no file under {self.root} is called so. Give "
                "the images' folder with `root=`."
            )

        file_of = _one_file_each(matches, origin)
        _check_moved_images(matches, file_of, origin)
        return [file_of.get(path, path.lstrip("/")) for path in paths]

    def image_named_like(self, file: Parts) -> Parts | None:
        """The image that has a label file's name. It lies beside that, or else in `images` as that does in `labels`."""
        images = self._by_pairing_key.get(_pairing_key(file))
        if not images:
            return None
        beside = (image for image in images if image[:-1] == file[:-1])
        return next(beside, images[0])

    def nearest_to(self, file: Parts) -> tuple[Parts, "ImageFinder"]:
        """The nearest folder above a file that has any images, and a finder of those alone."""
        folder = file[:-1]
        if folder not in self._finder_of:
            images = self.tree.images
            start = bisect_left(images, folder)
            end = bisect_left(images, (*folder, _LAST_CHARACTER))
            if start == end:
                return self.nearest_to(folder)
            inside = [image[len(folder) :] for image in images[start:end]]
            root = self.root.joinpath(*folder)
            self._finder_of[folder] = ImageFinder(root, Tree(root, inside))
        return folder, self._finder_of[folder]

    def _has(self, path: str) -> bool:
        if self._given_tree is None:
            return os.path.isfile(self.root / path)
        return path in self._paths

    @cached_property
    def _paths(self) -> set[str]:
        return {"/".join(parts) for parts in self.tree.images}

    @cached_property
    def _folder_names(self) -> set[str]:
        names = {name for parts in self.tree.images for name in parts[:-1]}
        return {_composed(name) for name in names}

    @cached_property
    def _by_pairing_key(self) -> dict[Parts, list[Parts]]:
        index = defaultdict(list)
        for parts in self.tree.images:
            index[_pairing_key(parts)].append(parts)
        return index

    @cached_property
    def _by_ending(self) -> dict[Parts, list[Parts]]:
        """The images under each key of a way to spell a name, the name so spelt, and any number of its last folders."""
        index = defaultdict(list)
        for parts in self.tree.images:
            *folders, name = map(_composed, parts)
            stem = name.rpartition(".")[0]
            spellings = {"exact": name, "stem": stem, "upload": uploaded_as(name), "lower": name.lower()}
            for way, spelt in spellings.items():
                for start in range(len(folders) + 1):
                    index[way, spelt, *folders[start:]].append(parts)
        return index


def _pairing_key(file: Parts) -> Parts:
    """What an image has in common with its own label file: the stem, and all folders but `images` and `labels`."""
    folders = [folder for folder in file[:-1] if folder.lower() not in _IMAGE_OR_LABEL_FOLDERS]
    stem = file[-1].rpartition(".")[0]
    return (*folders, _composed(stem))


class _Match(NamedTuple):
    """The `files` that end like a path. For x/cam/1.png and the file day/cam/1.png, x is dropped and cam is shared."""

    files: Sequence[Parts]
    dropped: Parts  # The path's first folders, which the files lack.
    shared: int  # The number of its last folders, which the files have too.
    is_upload: bool  # Then the path's folders are Label Studio's own, and say nothing.

    def base_of(self, file: Parts) -> Parts:
        """The folder in which the shared part of a file's path starts: day, in the example."""
        return file[: -self.shared - 1]


def _match(path: str, by_ending: Mapping[Parts, Sequence[Parts]]) -> _Match | None:
    """The match with the strictest spelling of the name, and within that with the most folders."""
    *folders, name = _composed(path).split("/")
    spellings = {"exact": name, "stem": name, "lower": name.lower()}
    has_upload_prefix = bool(_UPLOAD_PREFIX.match(name)) and Path(name).suffix.lower() in IMAGE_SUFFIXES
    if has_upload_prefix:
        spellings["upload"] = uploaded_as(name)
    is_upload = has_upload_prefix or folders[1:2] == ["upload"]

    for way, spelt in spellings.items():
        for start in range(len(folders) + 1):
            if files := by_ending.get((way, spelt, *folders[start:])):
                return _Match(files, tuple(folders[:start]), len(folders) - start, is_upload)
    return None


def _without_namesakes(matches: Mapping[str, _Match], folder_names: set[str]) -> dict[str, _Match]:
    """Drop the matches in which the named image is missing, and the files only have its name."""
    # The leading folders that the root stands in for, as the paths that share a folder with their files show.
    prefixes = {match.dropped for match in matches.values() if match.shared and not match.is_upload}

    def is_namesake(match: _Match) -> bool:
        if match.is_upload or not match.dropped:
            return False
        drops_more_than_others = any(match.dropped[:length] in prefixes for length in range(len(match.dropped)))
        named_folder = match.dropped[-1]
        its_folder_is_elsewhere = (
            not match.shared and named_folder in folder_names and named_folder not in match.files[0]
        )
        return drops_more_than_others or its_folder_is_elsewhere

    return {path: match for path, match in matches.items() if not is_namesake(match)}


class _Rank(NamedTuple):
    """How likely a folder is to hold the images of a label file. Each field only breaks the ties of those above it."""

    is_root: bool
    fitting_words: int  # The words of its path that the label file's name has too, or that are such as `images`.
    matched_paths: int  # It counts as 0 unless it is nearly all.


def _one_file_each(matches: Mapping[str, _Match], origin: Path) -> dict[str, str]:
    """The file for each path. If a path matches files in several folders, the folder of the highest rank wins.

    A folder that loses once holds other images with the same names, so none of its files is used.
    """
    # Many paths may lead to one long list of files. Each list is gone through once, and is known by its `id`.
    distinct = {id(match.files): match for match in matches.values()}
    rank_of = _folder_ranks(matches, distinct, origin)

    best_files = defaultdict[int, list[Parts]](list)
    losers = set[Parts]()
    for key, match in distinct.items():
        highest = max(rank_of[match.base_of(file)] for file in match.files)
        for file in match.files:
            if rank_of[match.base_of(file)] == highest:
                best_files[key].append(file)
            else:
                losers.add(match.base_of(file))

    file_of = {}
    for path, match in matches.items():
        files = ["/".join(file) for file in best_files[id(match.files)] if match.base_of(file) not in losers]
        if len(files) > 1:
            raise InputError(
                f"{origin} names {path}, which could be any of {some(files)}. Give the images' own folder with "
                "`root=`, or write the paths in full."
            )
        if files:
            file_of[path] = files[0]
    return file_of


def _folder_ranks(matches: Mapping[str, _Match], distinct: Mapping[int, _Match], origin: Path) -> dict[Parts, _Rank]:
    paths_per_list = Counter(id(match.files) for match in matches.values())
    paths_per_folder = Counter[Parts]()
    for key, match in distinct.items():
        for folder in {match.base_of(file) for file in match.files}:
            paths_per_folder[folder] += paths_per_list[key]

    wanted_words = _PREFERRED_FOLDERS | (_words(origin.stem) - {"labels"})
    ranks = {}
    for folder, count in paths_per_folder.items():
        has_nearly_all = count >= _NEARLY_ALL * len(matches)
        ranks[folder] = _Rank(
            is_root=not folder,
            fitting_words=len(wanted_words & _words(" ".join(folder))),
            matched_paths=count if has_nearly_all else 0,
        )
    return ranks


def _check_moved_images(matches: Mapping[str, _Match], file_of: Mapping[str, str], origin: Path) -> None:
    """Say where a file is in another folder than its path names. Two such paths cannot mean one file."""
    path_of: dict[str, str] = {}
    for path, file in file_of.items():
        match = matches[path]
        is_moved = bool(match.dropped) and not match.shared and not match.is_upload
        if not is_moved:
            continue
        if file in path_of:
            raise InputError(
                f"{origin} names both {path_of[file]} and {path}, and only {file} is called so. With `root=`, give the "
                "folder that holds their folders."
            )
        path_of[file] = path

    if moved := [f"{file} for {path}" for file, path in path_of.items() if "/" in file]:
        log.info("%s names other folders than the images are in. Reading %s.", origin, some(moved, 2))


def _composed(name: str) -> str:
    """macOS writes an accent apart from its letter, and other systems write the two as one."""
    return unicodedata.normalize("NFC", name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))
