"""From the names that a labelling tool gives its images to the files at hand. Nothing is ever fetched."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ..errors import InputError, some
from .folders import IMAGE_SUFFIXES, files_under, is_image

_LOCAL_FILE = re.compile(r"(?:\w+://[^/]*)?/data/local-files/?\?d=(.*)")
_ADDRESS = re.compile(r"(?:\w+://[^/]*|(?=/data/upload/))/([^?#]*).*")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of an uploaded file.
_USUAL_FOLDERS = {"images", "data"}

Parts = tuple[str, ...]


def is_address(name: str) -> bool:
    return bool(_LOCAL_FILE.match(name) or _ADDRESS.match(name))


def path_in(name: str) -> str:
    """The path within an address of Label Studio's or of a server. Any other name is a path already."""
    match = _LOCAL_FILE.fullmatch(name) or _ADDRESS.fullmatch(name)
    return (unquote(match[1]) if match else name).replace("\\", "/")


def uploaded_as(name: str) -> str:
    """A file's name, without what Label Studio changes when the file is uploaded."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_MARK.sub("", name).replace(" ", "_"))


def find_files(names: Sequence[str], root: Path, origin: Path, files: Sequence[Parts] | None = None) -> list[str]:
    """The path under `root` of each named image. A name that fits no file is returned as it is, and later skipped.

    A name fits a file that ends like it, even without the extension. Among several, the best shares the most folders
    with it, and then lies in a folder that is called like `origin`, or that the most other names fit.
    """
    paths = [path_in(name) for name in names]
    if files is None and root.is_dir() and all((root / path).is_file() for path in paths):
        return paths
    index = defaultdict(list)
    for parts in filter(is_image, files_under(root) if files is None else files):
        name = _composed(parts[-1])
        for key in {("name", name), ("stem", name.rpartition(".")[0]), ("upload", uploaded_as(name))}:
            index[key].append(parts)

    def fitting(path: str) -> list[tuple[Parts, Parts]]:
        """The files that share the most folders with it, each after the folders that it does not name."""
        *folders, name = _composed(path).split("/")
        files = index.get(("name", name)) or index.get(("stem", name))
        if not files and Path(name).suffix.lower() in IMAGE_SUFFIXES and _UPLOAD_MARK.match(name):
            files = index.get(("upload", uploaded_as(name)))
        shared = [_shared_ending(folders, parts[:-1]) for parts in files or []]
        most = max(shared, default=0)
        return [(parts[: -most - 1], parts) for parts, count in zip(files or [], shared, strict=True) if count == most]

    candidates, words = list(map(fitting, paths)), _USUAL_FOLDERS | _words(origin.stem) - {"labels"}
    votes = Counter(above for fits in candidates for above, _ in fits)
    ranks = {above: (not above, len(words & _words(" ".join(above))), count) for above, count in votes.items()}
    if not votes:
        raise InputError(
            f"{origin} names images such as {paths[0]}, and no file under {root} is called so. Give the images' folder "
            "with `root=`."
        )
    for row, fits in enumerate(candidates):
        best = max((ranks[above] for above, _ in fits), default=None)
        chosen = ["/".join(parts) for above, parts in fits if ranks[above] == best]
        if len(chosen) > 1:
            raise InputError(
                f"{origin} names {paths[row]}, which could be any of {some(chosen)}. Give the images' own folder with "
                "`root=`, or write the paths in full."
            )
        paths[row] = chosen[0] if chosen else paths[row].lstrip("/")
    return paths


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def _shared_ending(named: Sequence[str], folders: Parts) -> int:
    pairs = list(zip(reversed(named), reversed(folders), strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != _composed(other)), len(pairs))
