"""The images that are being labelled, and the pictures of them that the page may show."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..extract.errors import InputError
from ..extract.files.decoding import UnreadableImage, decode
from ..extract.images import Picture, digest_array
from ..fitting.parent import Parent
from ..heads.core.features import evenly
from ..heads.model.fitting import HELD_WHOLE
from ..pages.thumbnails import data_uri_content, jpeg, source_key
from ..runs.stored import StoredRun
from ..tasks.pair import DomainPair

_TRIED = 40  # So many images of each domain are opened to see whether they are at hand. More would slow the start.
_QUALITY = 92  # Better than a thumbnail's, since a person judges these pictures and no file has to hold them.


class Example(NamedTuple):
    label: str
    picture: Picture


@dataclass(frozen=True)
class Images:
    """The page names an image by its digest in hexadecimal, and the learner by its row among the pair's `targets`.

    Those may include the images of earlier targets, but only those of the run's own target are asked about.
    """

    run: StoredRun
    pair: DomainPair

    @classmethod
    def of(cls, parent: Parent, answered: Iterable[str]) -> "Images":
        """Of a target that is too large to hold, keep only a fair sample and the images that have an answer."""
        parent.run.root(None)  # This refuses a run that has no folder of images, before the slow part.
        pair = parent.rules().pair([parent.source(), parent.target()])
        if len(pair.target) > HELD_WHOLE:
            answered_digests = digest_array(map(bytes.fromhex, answered))
            kept = pair.answered | pair.target.among(answered_digests)
            kept[evenly(len(kept), HELD_WHOLE).numpy()] = True
            pair = replace(pair, target=pair.target.only(np.flatnonzero(kept)), sampled_from=pair.target_id)
        return cls(parent.run, pair)

    @cached_property
    def digests(self) -> list[str]:
        """Each row's image."""
        return [bytes(digest).hex() for digest in self.pair.targets.digests]

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        """The rows of each image that may be asked about. It has several if the picture has copies."""
        rows: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.pair.targets.origin_of == 0).tolist():
            rows.setdefault(self.digests[row], []).append(row)
        return rows

    def first_row(self, image: str) -> int:
        return self.rows[image][0]

    def at(self, rows: Iterable[int]) -> list[str]:
        """List the images of these rows, each once."""
        return list(dict.fromkeys(self.digests[row] for row in rows))

    def mask(self, images: Iterable[str]) -> Tensor:
        """Give a mask, (rows,), that is true at every copy of these images."""
        mask = torch.zeros(len(self.digests), dtype=torch.bool)
        mask[[row for image in images for row in self.rows.get(image, ())]] = True
        return mask

    def path(self, image: str) -> str:
        return self.pair.targets.paths[self.first_row(image)]

    def whole_path(self, image: str) -> str:
        """Give the path with the target's folder, or nothing for an image that the run does not have."""
        return f"{self.run.record.target.root}/{self.path(image)}" if image in self.rows else ""

    @cached_property
    def examples(self) -> dict[str, Example]:
        """The run's examples of its classes, by the keys under which the page asks for their pictures."""
        examples = []
        for label, pictures in self.run.examples().items():
            examples += [Example(label, picture) for picture in pictures]
        return {f"example-{number}": example for number, example in enumerate(examples)}

    def jpeg(self, key: str, side: int) -> bytes | None:
        """Give the picture of an image or an example. Where its file is gone, the report may have left a thumbnail."""
        if key in self.rows:
            picture = self._picture(key)
            thumbnail = self.path(key)
        elif key in self.examples:
            picture = self.examples[key].picture
            thumbnail = source_key(picture)
        else:
            return None
        if content := jpeg(picture, side, best_quality=_QUALITY):
            return content
        return data_uri_content(self._thumbnails[thumbnail]) if thumbnail in self._thumbnails else None

    @cached_property
    def _thumbnails(self) -> dict[str, str]:
        return self.run.thumbnails()

    def _picture(self, image: str) -> Picture:
        file = self.run.root(None) / self.path(image)
        digest = bytes.fromhex(image) if self.run.record.features else None  # Imported features have no file's digest.
        return Picture(file, digest)

    def check_pictures(self) -> list[str]:
        """Try some pictures, and give warnings of those that are not at hand. Refuse a target that has none."""
        images = list(self.rows)
        tried = [self._picture(images[place]) for place in evenly(len(images), _TRIED).tolist()]
        missing = _unreadable(tried)
        if len(missing) == len(tried):
            raise InputError(
                f"The images of {self.run.path}, such as {missing[0]}, are not at hand. Give their folder with `root=`."
            )
        warnings = []
        if missing:
            warnings.append(
                f"About {len(missing) / len(tried):.0%} of the images have moved or changed, such as {missing[0]}. "
                "Put them back, or give their folder with `root=`."
            )

        of_the_source = [picture for label, picture in self.examples.values() if label in self.run.record.classes]
        if missing := _unreadable(of_the_source[:_TRIED]):
            warnings.append(f"The source's examples, such as {missing[0]}, have moved, so they are small or missing.")
        return warnings


def _unreadable(pictures: Iterable[Picture]) -> list[Path]:
    files = []
    for file, digest in pictures:
        try:
            decode(file, 32, digest)  # A small size is quick to decode.
        except UnreadableImage:
            files.append(file)
    return files
