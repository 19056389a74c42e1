"""The source images that are most like each target image, which are the reason that a person can judge."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..extract.files.decoding import DIGEST_BYTES
from ..extract.images import ImageSet, Origin, digest_array
from ..formats import files, run_files
from ..formats.run_record import RunRecord
from ..heads.core.scores import Scores
from . import integrity

SHOWN = 3


@dataclass(frozen=True)
class Nearest:
    """Some source images with their classes, and their `embedding` in the head's space if that is known.

    `of_target` has the nearest ones' numbers for each of the target images with the path `keys`.
    """

    images: ImageSet
    classes: Tensor
    embedding: Tensor | None = None
    keys: Tensor | None = None
    of_target: Tensor | None = None

    def to(self, scores: Scores) -> Tensor:
        """(images, SHOWN + 1): the nearest of all, and then the nearest of the closest class, or -1 if it is one."""
        rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed
        assert self.embedding is not None
        source = self.embedding.to(rows.device).float()
        classes = self.classes.to(rows.device)
        nearest = []
        for part, closest in zip(rows.split(2048), scores.closest.split(2048), strict=True):
            cosines = part.float() @ source.T
            best = cosines.topk(min(SHOWN, len(source))).indices
            lacking = ((classes[best] != closest[:, None]).all(1) & (closest <= classes.max())).nonzero()[:, 0]
            of_its_class = torch.full_like(closest, -1)
            of_its_class[lacking] = (
                cosines[lacking].masked_fill(classes != closest[lacking, None], -torch.inf).argmax(1)
            )
            nearest.append(torch.cat([best, of_its_class[:, None]], 1))
        return torch.cat(nearest).int().cpu()

    def write(self, run: Path) -> None:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        files.write_tensors(run / run_files.NEAREST, tensors)
        digests = [(digest or b"").hex() for _, digest in self.images.pictures()]
        files.write_json(run / run_files.NEAREST_NOTES, {"files": self.images.paths, "digests": digests})

    @classmethod
    def read(cls, run: Path, record: RunRecord) -> "Nearest":
        tensors = integrity.read_tensors(run, record, run_files.NEAREST)
        notes = integrity.read_json(run, record, run_files.NEAREST_NOTES)
        labels = [record.classes[number] for number in tensors["classes"].tolist()]
        return cls(source_pictures(run, notes["files"], labels, notes["digests"]), **tensors)


def source_pictures(run: Path, paths: list[str], labels: list[str], digests: Iterable[str]) -> ImageSet:
    """From whole paths, and digests as they are stored: in hexadecimal, or empty."""
    known = digest_array(bytes.fromhex(digest) or bytes(DIGEST_BYTES) for digest in digests)
    return ImageSet.of(Origin(run, Path()), paths, labels, known)
