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
from ..system.run_files import CARRIED

_NOTE = "backbone.json"
_TOKENISER = "tokenizer.json"


def carried_backbone(run: Path | None, features: Provenance) -> Backbone | None:
    """The backbone behind these features, if the run carries it."""
    if run is None:
        return None
    folder = _folder_for(run, features)
    if not (folder / _NOTE).is_file():
        return None
    note = read_json(folder / _NOTE)
    weights = folder / Path(note["weights"]).name
    if not weights.is_file():
        raise InputError(f"{folder} has lost its {weights.name}. Restore that file, or remove the folder.")
    return Backbone(str(folder.resolve()), note["architecture"], weights, features.preprocessing)


def carry(run: Path, extractor: Extractor) -> None:
    """The weights are copied byte for byte, since a run knows them by their digest. The note is written last."""
    for part in extractor.each_part:
        folder = _folder_for(run, part.provenance)
        if (folder / _NOTE).exists():
            continue
        backbone = part.backbone
        files = {backbone.weights, *weights_parts(backbone.weights)}
        if reads_text(part.provenance.backbone):
            files.add(backbone.file(_TOKENISER))
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, folder / file.name)
        write_json(folder / _NOTE, {"architecture": backbone.architecture, "weights": backbone.weights.name})


def drop_unused_backbones(run: Path, features: Provenance | None) -> None:
    """Remove those that an earlier run in this folder carried, unless they are behind these features too."""
    parts = features.plain_parts if features else []
    used = {_folder_for(run, part) for part in parts}
    for note in (run / CARRIED).glob(f"*/{_NOTE}"):
        if note.parent not in used:
            shutil.rmtree(note.parent)


def _folder_for(run: Path, features: Provenance) -> Path:
    return run / CARRIED / features.weights[:16]
