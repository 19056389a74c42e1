"""The thumbnails on a run's report: of its galleries, of source images, and of the images whose label flipped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ..extract.errors import counted, log
from ..extract.images import Picture, digest_array
from ..pages.thumbnails import source_key, thumbnails
from ..runs.samples import Nearest
from ..runs.stored import StoredRun
from ..runs.table import PredictionTable
from ..system import run_files
from .finder import Finder
from .galleries import Galleries

StoredFlip = Mapping[str, str]  # As in `Changes.flips`.


@dataclass(frozen=True)
class Flip:
    """An image whose label is another than in the run's parent."""

    file: str
    then: str
    now: str
    why: str | None
    row: int | None  # In the run's table, if the page lists the image.
    picture: str | None


@dataclass(frozen=True)
class Pictures:
    """Each picture is a data URI. An image that is neither at hand nor kept by the run has none."""

    by_path: dict[str, str]  # A target image is under its path in the table.
    examples: dict[str, list[str]]  # By class.
    nearest_sources: dict[int, str]  # By the image's number in `Nearest`.
    flips: list[Flip]

    @classmethod
    def of(
        cls,
        run: StoredRun,
        root: str | Path | None,
        table: PredictionTable,
        nearest: Nearest,
        finder: Finder,
        galleries: Galleries,
    ) -> "Pictures":
        pictured = galleries.pictured()
        all_examples = run.examples()
        examples = {name: all_examples.get(name, [])[:count] for name, count in galleries.examples.items()}
        sources = {number: nearest.images.picture(number) for number in finder.sources_to_picture(pictured)}
        flips = run.record.changes.flips if run.record.changes else []
        flipped_rows = _rows_by_digest(flips, run, table, finder.rows)
        unlisted_flips = [_picture_of(flip, run) for flip in flips if flip["digest"] not in flipped_rows]

        target_paths = dict.fromkeys(table.paths[row] for row in [*pictured, *flipped_rows.values()])
        others = [*chain.from_iterable(examples.values()), *sources.values(), *unlisted_flips]
        made = _make_thumbnails(run, root, list(target_paths), others)

        def those_made(pictures: Sequence[Picture]) -> list[str]:
            return [made[key] for key in map(source_key, pictures) if key in made]

        def shown(flip: StoredFlip) -> Flip:
            row = flipped_rows.get(flip["digest"])
            key = source_key(_picture_of(flip, run)) if row is None else table.paths[row]
            return Flip(flip["file"], flip["then"], flip["now"], flip.get("why"), row, made.get(key))

        source_keys = {number: source_key(picture) for number, picture in sources.items()}
        return cls(
            by_path=made,
            examples={name: those_made(of_class) for name, of_class in examples.items()},
            nearest_sources={number: made[key] for number, key in source_keys.items() if key in made},
            flips=[shown(flip) for flip in flips],
        )


def _rows_by_digest(
    flips: Sequence[StoredFlip], run: StoredRun, table: PredictionTable, listed: np.ndarray
) -> dict[str, int]:
    """The row of each flipped image that is among the `listed` rows. The others may be of an earlier target."""
    if not flips or run.damage([run_files.IMAGES]):
        return {}
    images = run.images([table.paths[row] for row in listed])
    flipped = digest_array(bytes.fromhex(flip["digest"]) for flip in flips)
    places = np.flatnonzero(images.among(flipped))
    return {bytes(images.digests[place]).hex(): int(listed[place]) for place in places}


def _picture_of(flip: StoredFlip, run: StoredRun) -> Picture:
    digest = bytes.fromhex(flip["digest"]) if run.record.features else None  # Imported features' say nothing of a file.
    return Picture(Path(flip["file"]), digest)


def _make_thumbnails(
    run: StoredRun, root: str | Path | None, target_paths: Sequence[str], others: Sequence[Picture]
) -> dict[str, str]:
    """Thumbnails of target images by their paths, and of the `others` by their `source_key`. The run keeps them."""
    images = run.images(target_paths, root)
    folder = images.origin.root
    of_target = dict(zip(target_paths, images.pictures(), strict=True)) if folder else {}
    of_others = {source_key(picture): picture for picture in others} if run.record.source.root else {}
    made = thumbnails(run.path / run_files.THUMBNAILS, run.thumbnails(), of_target | of_others)
    if missing := len(of_target.keys() - made.keys()):
        log.warning(
            "The report has no picture of %s, which moved from %s or changed. Give the folder to `unida report` "
            "with `root=`.",
            counted(missing, "image"),
            folder,
        )
    return made
