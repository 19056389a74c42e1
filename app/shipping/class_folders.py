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


def export(predictions: Sequence[Row], images: ImageSet, root: Path, out: Path, copy: bool) -> dict[str, int]:
    """The folder appears whole or not at all. The originals are only read, and must still have their digests."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose another `out=`, or remove it.")
    parents = {(root / row["path"]).parent for row in predictions}
    common = Path(os.path.commonpath(parents)).resolve()
    if out.resolve().is_relative_to(common):
        raise InputError(f"{out} lies among the target's images, and would become part of them. Choose another `out=`.")
    present = [row for row in predictions if is_at_hand(root / row["path"])]
    if not present:
        raise InputError(f"The target's images are no longer under {root}. Give their folder with `root=`.")
    if gone := sorted({row["path"] for row in predictions} - {row["path"] for row in present}):
        log.warning("No longer under %s, and left out: %s.", root, some(gone))
    digests = {path: digest for path, (_, digest) in zip(images.paths, images.pictures(), strict=True)}
    changed = {path for path in (row["path"] for row in present) if not _has_digest(root / path, digests[path])}
    if 2 * len(changed) > len(present) or 2 * len(present) < len(predictions):
        raise InputError(
            f"Only {len(present) - len(changed)} of the run's {len(predictions)} images are still under {root} as they "
            "were. Give their folder with `root=`, or adapt again."
        )
    if changed:
        log.warning("Changed since the run, and left out: %s.", some(sorted(changed)))
        present = [row for row in present if row["path"] not in changed]
    members = defaultdict(list)
    for row in present:
        members[row["group"], row["group_name"], row["prediction"]].append(row["path"])
    folders = _distinct([name if group is None else group_folder(group, words) for group, words, name in members])
    with new_folder(out.resolve()) as staged:
        for folder, paths in zip(folders, members.values(), strict=True):
            (staged / folder).mkdir(parents=True)
            for path, name in zip(paths, _distinct(list(map(_file_name, paths))), strict=True):
                if copy or not (root / path).is_file():  # Nothing can link into an archive, or to a box.
                    (staged / folder / name).write_bytes(content_of(root / path))
                else:
                    _link(staged / folder / name, root / path)
    return dict(sorted(zip(folders, map(len, members.values()), strict=True)))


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
    taken: Counter[str] = Counter()
    safe = []
    for name in names:
        name = wanted = re.sub(r"^\.|[/\\\x00-\x1f]", "_", name)
        while taken[name.casefold()]:
            taken[wanted.casefold()] += 1
            name = f"{Path(wanted).stem} ({taken[wanted.casefold()]}){Path(wanted).suffix}"
        taken[name.casefold()] = 1
        safe.append(name)
    return safe
