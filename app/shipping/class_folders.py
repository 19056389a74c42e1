"""Laying a run's target out as one folder per class and per group of unknowns."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..domains.class_names import group_folder
from ..extract.errors import InputError, log, some
from ..extract.files.decoding import content_of, digest_of, is_at_hand
from ..extract.files.file_kinds import split_box
from ..extract.files.writing import new_folder
from ..extract.images import ImageSet
from ..runs.predictions import Row

_UNSAFE_IN_A_NAME = re.compile(r"^\.|[/\\\x00-\x1f]")  # A leading dot, either slash, or a control character.


def export(predictions: Sequence[Row], images: ImageSet, root: Path, out: Path, copy: bool) -> dict[str, int]:
    """Link or copy each image into the folder of its prediction, and return each folder's count.

    `out` appears whole or not at all. The originals are only read, and must still have their digests.
    """
    _require_free(out, predictions, root)
    paths_by_folder = _by_folder(_unchanged(predictions, images, root))
    with new_folder(out.resolve()) as staged:
        for folder, paths in paths_by_folder.items():
            _fill_folder(staged / folder, paths, root, copy)
    return {folder: len(paths_by_folder[folder]) for folder in sorted(paths_by_folder)}


def _require_free(out: Path, predictions: Sequence[Row], root: Path) -> None:
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose another `out=`, or remove it.")
    image_folders = {(root / row["path"]).parent for row in predictions}
    common_folder = Path(os.path.commonpath(image_folders)).resolve()
    if out.resolve().is_relative_to(common_folder):
        raise InputError(f"{out} lies among the target's images, and would become part of them. Choose another `out=`.")


def _unchanged(predictions: Sequence[Row], images: ImageSet, root: Path) -> list[Row]:
    """The rows whose files are still as the run saw them. If most are not, the root is taken to be wrong."""
    present = [row for row in predictions if is_at_hand(root / row["path"])]
    if not present:
        raise InputError(f"The target's images are no longer under {root}. Give their folder with `root=`.")
    if gone := sorted({row["path"] for row in predictions} - {row["path"] for row in present}):
        log.warning("No longer under %s, and left out: %s.", root, some(gone))

    digests = {path: picture.digest for path, picture in zip(images.paths, images.pictures(), strict=True)}
    changed = {row["path"] for row in present if not _has_digest(root / row["path"], digests[row["path"]])}
    most_are_gone = 2 * len(present) < len(predictions)
    most_have_changed = 2 * len(changed) > len(present)
    if most_are_gone or most_have_changed:
        raise InputError(
            f"Only {len(present) - len(changed)} of the run's {len(predictions)} images are still under {root} as they "
            "were. Give their folder with `root=`, or adapt again."
        )
    if changed:
        log.warning("Changed since the run, and left out: %s.", some(sorted(changed)))
    return [row for row in present if row["path"] not in changed]


def _by_folder(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The images' paths, by the name of their class's or their group's folder."""
    members = defaultdict(list)
    for row in rows:
        members[row["prediction"], row["group"], row["group_name"]].append(row["path"])
    names = [
        prediction if group is None else group_folder(group, group_name) for prediction, group, group_name in members
    ]
    return dict(zip(_distinct(names), members.values(), strict=True))


def _fill_folder(folder: Path, paths: Sequence[str], root: Path, copy: bool) -> None:
    folder.mkdir(parents=True)
    names = _distinct([_file_name(path) for path in paths])
    for path, name in zip(paths, names, strict=True):
        original = root / path
        if copy or not original.is_file():  # Nothing can link into an archive, or to a box.
            (folder / name).write_bytes(content_of(original))
        else:
            _link(folder / name, original)


def _file_name(path: str) -> str:
    image, box = split_box(Path(path))
    return f"{image.stem}-{box.annotation}.bmp" if box else image.name


def _link(link: Path, file: Path) -> None:
    try:
        link.symlink_to(file)
    except OSError as error:  # Windows asks for a privilege, and some disks have no links.
        raise InputError(f"A link to {file} cannot be made ({error.strerror}). Add `copy=True`.") from None


def _has_digest(file: Path, digest: bytes | None) -> bool:
    return digest is None or digest_of(content_of(file)) == digest


def _distinct(names: list[str]) -> list[str]:
    """Names that are safe as files, and differ even where the file system ignores case."""
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        wanted = _UNSAFE_IN_A_NAME.sub("_", name)
        chosen = wanted
        while uses[chosen.casefold()]:
            uses[wanted.casefold()] += 1
            chosen = f"{Path(wanted).stem} ({uses[wanted.casefold()]}){Path(wanted).suffix}"
        uses[chosen.casefold()] = 1
        distinct.append(chosen)
    return distinct
