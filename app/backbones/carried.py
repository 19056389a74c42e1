"""Backbones that a run carries in its own folder, so that it works on a machine without the network."""

import shutil
from pathlib import Path

from ..extract.backbones.building import Backbone
from ..extract.backbones.text import reads_text
from ..extract.backbones.weights import weights_parts
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.stores.provenance import Provenance
from ..system.files import read_json, write_json

_NOTE = "backbone.json"
_TOKENISER = "tokenizer.json"


def carried_backbone(folder: Path | None, made: Provenance) -> Backbone | None:
    subfolder = folder / made.weights[:16] if folder else None
    if not (subfolder and (subfolder / _NOTE).is_file()):
        return None
    note = read_json(subfolder / _NOTE)
    weights = subfolder / Path(note["weights"]).name
    if not weights.is_file():
        raise InputError(f"{subfolder} has lost its {weights.name}. Restore that file, or remove the folder.")
    return Backbone(str(subfolder.resolve()), note["architecture"], weights, made.preprocessing)


def carry(folder: Path, extractor: Extractor) -> None:
    """The weights are copied byte for byte, since a run knows them by their digest. The note is written last."""
    for part in extractor.parts or [extractor]:
        backbone = part.backbone
        subfolder = folder / part.provenance.weights[:16]
        if not (subfolder / _NOTE).exists():
            subfolder.mkdir(parents=True, exist_ok=True)
            text = [backbone.file(_TOKENISER)] if reads_text(part.provenance.backbone) else []
            for file in {backbone.weights, *weights_parts(backbone.weights), *text}:
                shutil.copyfile(file, subfolder / file.name)
            write_json(subfolder / _NOTE, {"architecture": backbone.architecture, "weights": backbone.weights.name})
