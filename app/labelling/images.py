"""The images of a sitting, and the pictures of them that the page may show."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..extract.errors import InputError, log
from ..extract.files.decoding import UnreadableImage, decode
from ..extract.images import Picture, digest_array
from ..fitting.parent import Parent
from ..heads.core.features import evenly
from ..heads.model.fitting import HELD_WHOLE
from ..pages.thumbnails import content_of, jpeg, source_key
from ..runs.stored import StoredRun
from ..tasks.pair import DomainPair

_TRIED = 40  # Images of each domain, to see whether they are at hand.


@dataclass(frozen=True)
class Images:
    """An image's row is its place among the pair's `targets`. Only those of the run's own target are asked about."""

    run: StoredRun
    pair: DomainPair

    @classmethod
    def of(cls, parent: Parent, answered: Iterable[str]) -> "Images":
        """A target that is too large to hold is stood for by a fair sample, and by its answered images."""
        parent.run.root(None)
        pair = parent.rules().pair([parent.source(), parent.target()])
        if len(pair.target) > HELD_WHOLE:
            kept = pair.answered | pair.target.among(digest_array(map(bytes.fromhex, answered)))
            kept[evenly(len(kept), HELD_WHOLE).numpy()] = True
            pair = replace(pair, target=pair.target.only(np.flatnonzero(kept)), sampled_from=pair.mark)
        return cls(parent.run, pair)

    @cached_property
    def askable(self) -> np.ndarray:
        return self.pair.targets.origin_of == 0

    @cached_property
    def digests(self) -> list[str]:
        return [bytes(digest).hex() for digest in self.pair.targets.digests]

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        """Of the askable images. Copies of one picture share a digest."""
        rows: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.askable).tolist():
            rows.setdefault(self.digests[row], []).append(row)
        return rows

    def marks(self, images: Iterable[str]) -> Tensor:
        """For each row, whether it is one of these images."""
        marks = torch.zeros(len(self.digests), dtype=torch.bool)
        marks[[row for image in images for row in self.rows.get(image, ())]] = True
        return marks

    def path(self, image: str) -> str:
        return self.pair.targets.paths[self.rows[image][0]]

    def whole_path(self, image: str) -> str:
        """Empty for an image that the run does not have."""
        return f"{self.run.record.target.root}/{self.path(image)}" if image in self.rows else ""

    @cached_property
    def examples(self) -> dict[str, tuple[str, Picture]]:
        """The run's examples of its classes, each under a key, with its class."""
        pictures = [(name, picture) for name, some in self.run.examples().items() for picture in some]
        return {f"example-{number}": example for number, example in enumerate(pictures)}

    def jpeg(self, key: str, side: int) -> bytes | None:
        """Of an askable image or an example. Where its file is gone, the report may have left a thumbnail."""
        if key in self.rows:
            picture = self._picture(key)
            name = self.path(key)
        elif key in self.examples:
            picture = self.examples[key][1]
            name = source_key(picture)
        else:
            return None
        if content := jpeg(picture, side, best=92):
            return content
        return content_of(self._thumbnails[name]) if name in self._thumbnails else None

    @cached_property
    def _thumbnails(self) -> dict[str, str]:
        return self.run.thumbnails()

    def _picture(self, image: str) -> Picture:
        return self.run.root(None) / self.path(image), bytes.fromhex(image) if self.run.record.features else None

    @cached_property
    def warnings(self) -> list[str]:
        """Of pictures that are not at hand. If none of the target's is, there is nothing to label."""
        images = list(self.rows)
        warnings = []
        tried = [self._picture(images[place]) for place in evenly(len(images), _TRIED).tolist()]
        missing = [picture[0] for picture in tried if not _opens(picture)]
        if len(missing) == len(tried):
            raise InputError(
                f"The images of {self.run.path}, such as {missing[0]}, are not at hand. Give their folder with `root=`."
            )
        if missing:
            warnings.append(
                f"About {len(missing) / len(tried):.0%} of the images have moved or changed, such as {missing[0]}. "
                "Put them back, or give their folder with `root=`."
            )
        examples = [picture for name, picture in self.examples.values() if name in self.run.record.classes]
        if missing := [picture[0] for picture in examples[:_TRIED] if not _opens(picture)]:
            warnings.append(f"The source's examples, such as {missing[0]}, have moved, so they are small or missing.")
        for warning in warnings:
            log.warning("%s", warning)
        return warnings


def _opens(picture: Picture) -> bool:
    try:
        decode(picture[0], 32, picture[1])
    except UnreadableImage:
        return False
    return True
