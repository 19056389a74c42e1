"""The images of a sitting: the run's target as its head scores it, and the pictures that the page may show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ..extract.errors import InputError, log
from ..extract.files.decoding import UnreadableImage, decode
from ..extract.images import ImageSet, Picture, digest_array
from ..fitting.parent import Parent
from ..heads.core.features import evenly
from ..heads.model.asking import Target
from ..heads.model.fitting import HELD_WHOLE
from ..runs.stored import StoredRun
from ..tasks.pair import DomainPair

_MANY = 10_000
_TRIED = 20  # Images, of which one must open.


@dataclass(frozen=True)
class Images:
    """Row i of the `target` is image i of `images`. Those that are not askable are remembered from earlier targets."""

    images: ImageSet
    target: Target
    files: ImageSet  # The askable images as files, and in the same order.

    @classmethod
    def of(cls, parent: Parent) -> "Images":
        """A target that is too large to hold is stood for by a fair sample, and by its answered images."""
        run, options = parent.run, parent.options
        root = run.root(options.root)
        pair = DomainPair(parent.source(), parent.target().by_content(), earlier=[parent.memory.past])
        kept = pair.targets.among(digest_array(run.answers.by_digest))
        kept[evenly(len(kept), HELD_WHOLE).numpy()] = True
        images = pair.targets.only(np.flatnonzero(kept))
        latest = images.origin_of == 0
        files = run.images([path for path, is_latest in zip(images.paths, latest, strict=True) if is_latest], root)
        _require_pictures(run, files)

        if len(images) > _MANY:
            log.info("Scoring %d images, which takes a moment.", len(images))
        model, device = run.model(options, parent.method), options.torch_device
        task = pair.cached_task(1, device, model.reads_middle)
        scores = model.score_all(task.target.only(torch.from_numpy(np.flatnonzero(kept)).to(device)))
        return cls(images, Target(model.head, scores, model.prior(task), torch.from_numpy(latest).to(device)), files)

    @cached_property
    def digests(self) -> list[str]:
        return [bytes(digest).hex() for digest in self.images.digests]

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        """Copies of one picture share a digest."""
        rows: dict[str, list[int]] = {}
        for row, digest in enumerate(self.digests):
            rows.setdefault(digest, []).append(row)
        return rows

    @cached_property
    def _file_numbers(self) -> dict[str, int]:
        askable = self.target.askable.nonzero()[:, 0].tolist()
        return {self.digests[row]: number for number, row in enumerate(askable)}

    def is_askable(self, image: str) -> bool:
        return image in self._file_numbers

    def path(self, image: str) -> str:
        return self.files.paths[self._file_numbers[image]]

    def picture(self, image: str) -> Picture:
        return self.files.picture(self._file_numbers[image])


def _require_pictures(run: StoredRun, files: ImageSet) -> None:
    for image in evenly(len(files), _TRIED).tolist():
        try:
            decode(files.file(image), 32, files.picture(image)[1])
            return
        except UnreadableImage:
            continue
    raise InputError(
        f"The images of {run.path}, such as {files.file(0)}, are not at hand. Give their folder with `root=`."
    )
