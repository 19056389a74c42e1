"""Each prompt is embedded once, and kept in the cache beside the stores."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..extract.backbones.backbones import find_backbone
from ..extract.backbones.text import TextTower
from ..extract.errors import InputError
from ..extract.files.decoding import key_of
from ..extract.files.vocabulary import DEFAULT_NAMES, general_names
from ..extract.files.writing import locked
from ..extract.stores.provenance import Provenance
from ..system import files
from ..system.places import cache_folder
from ..system.progress import progress_bar
from .carried import carried_backbone

SHIPPED = Path(__file__).parent  # scripts/embed_names.py puts the general names of the usual backbone here.
_SAVED_TOGETHER = 256  # So that an interruption loses little.


class TextCache:
    """The text side of the backbone behind `provenance`. Its weights are touched only for what the cache lacks."""

    def __init__(self, provenance: Provenance, device: torch.device, run: Path | None = None) -> None:
        self.provenance = provenance
        self.device = device
        self.run = run  # It may carry the backbone.
        self.folder = cache_folder() / "text" / provenance.weights[:16]

    @cached_property
    def _tower(self) -> TextTower:
        made = self.provenance
        weights = Path(made.weights_file) if made.weights_file else None
        backbone = carried_backbone(self.run, made) or find_backbone(made.backbone, weights, made.revision)
        if backbone.digest != made.weights:
            raise InputError(f"{made.backbone} has other weights here than those behind the features. Extract again.")
        return TextTower(backbone, self.device)

    def general_names(self) -> dict[str, float]:
        """The general vocabulary, with the rarity of each name."""
        file = self.folder / f"names-{DEFAULT_NAMES}.json"
        with locked(self.folder):
            if not file.exists():
                files.write_json(file, general_names(self._tower.pieces))
        return files.read_json(file)

    def image_projection(self) -> Tensor:
        file = self.folder / "projection.safetensors"
        with locked(self.folder):
            if not file.exists():
                files.write_tensors(file, {"projection": self._tower.image_projection()})
        return files.read_tensors(file)["projection"].to(self.device)

    def embed(self, prompts: Sequence[str]) -> Tensor:
        """(prompts, joint dimension), at unit length."""
        with locked(self.folder):
            known = self._stored()
            missing = [prompt for prompt in dict.fromkeys(prompts) if key_of(prompt) not in known]
            if missing:
                known |= self._compute(missing)
        embeddings = torch.stack([known[key_of(prompt)] for prompt in prompts])
        return normalize(embeddings.float(), dim=1).to(self.device)

    def _stored(self) -> dict[int, Tensor]:
        known: dict[int, Tensor] = {}
        shipped = SHIPPED.glob(f"{self.folder.name}.safetensors")
        for file in [*shipped, *sorted(self.folder.glob("prompts-*.safetensors"))]:
            with suppress(InputError):  # What cannot be read is made again.
                saved = files.read_tensors(file)
                known |= zip(saved["keys"].tolist(), saved["embeddings"], strict=True)
        return known

    def _compute(self, prompts: Sequence[str]) -> dict[int, Tensor]:
        made: dict[int, Tensor] = {}
        with progress_bar("Reading names", "names") as progress:
            for start in range(0, len(prompts), _SAVED_TOGETHER):
                part = prompts[start : start + _SAVED_TOGETHER]
                rows = list[Tensor]()
                for batch in self._tower.embed(part):
                    rows += batch.half()
                    progress(start + len(rows), len(prompts))
                keys = list(map(key_of, part))
                saved = {"keys": torch.tensor(keys), "embeddings": torch.stack(rows)}
                files.write_tensors(self.folder / f"prompts-{files.fingerprint(keys)}.safetensors", saved)
                made |= zip(keys, rows, strict=True)
        return made
