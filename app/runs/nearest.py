"""The source images that are most like each target image, which are the reason that a person can judge."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..formats import files, run_files
from ..formats.run_record import RunRecord
from ..heads.core.scores import Scores
from ..pages.thumbnails import Picture
from . import integrity

SHOWN = 3


@dataclass(frozen=True)
class Nearest:
    """Some source images in the head's space. `of_target` has their numbers for the images with the `keys`."""

    embedding: Tensor
    classes: Tensor
    files: list[str]
    digests: list[str]
    keys: Tensor | None = None
    of_target: Tensor | None = None

    def to(self, scores: Scores) -> Tensor:
        """(images, SHOWN + 1): the nearest of all, and then the nearest of the closest class, or -1 if it is one."""
        rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed
        source, classes, found = self.embedding.to(rows.device).float(), self.classes.to(rows.device), []
        for part, closest in zip(rows.split(2048), scores.closest.split(2048), strict=True):
            cosines = part.float() @ source.T
            best = cosines.topk(min(SHOWN, len(source))).indices
            lacking = ((classes[best] != closest[:, None]).all(1) & (closest <= classes.max())).nonzero()[:, 0]
            own = torch.full_like(closest, -1)
            own[lacking] = cosines[lacking].masked_fill(classes != closest[lacking, None], -torch.inf).argmax(1)
            found.append(torch.cat([best, own[:, None]], 1))
        return torch.cat(found).int().cpu()

    def picture(self, number: int) -> Picture:
        return Path(self.files[number]), bytes.fromhex(self.digests[number]) or None

    def write(self, run: Path) -> list[str]:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        files.write_tensors(run / run_files.NEAREST, tensors)
        files.write_json(run / run_files.NEAREST_NOTES, {"files": self.files, "digests": self.digests})
        return [run_files.NEAREST, run_files.NEAREST_NOTES]

    @classmethod
    def read(cls, run: Path, record: RunRecord) -> "Nearest | None":
        """None for a run of a format before 4."""
        if run_files.NEAREST not in integrity.written(record):
            return None
        notes = files.read_json(integrity.require_whole(run, record, run_files.NEAREST_NOTES))
        return cls(**files.read_tensors(integrity.require_whole(run, record, run_files.NEAREST)) | notes)
