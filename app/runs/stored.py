"""A finished run's backbone and model, made ready on this machine."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backbones.carried import carry
from ..backbones.options import ImageOptions, tuned_backbone
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.stores.provenance import Provenance, require_compatible
from ..formats import files, run_files
from ..formats.run_record import RunRecord, read_record
from ..heads.core.head import Head
from ..heads.core.versions import version_of
from ..heads.model.model import Model
from ..methods.finding import stored_method
from . import integrity

log = logging.getLogger("unida")

Method = str | type[Head] | None


@dataclass(frozen=True)
class StoredRun:
    path: Path
    record: RunRecord

    @classmethod
    def open(cls, path: Path) -> "StoredRun":
        return cls(path, read_record(path))

    def options(self, **given: Any) -> ImageOptions:
        return ImageOptions(carried=self.path / run_files.CARRIED, **given)

    def provenance(self) -> Provenance | None:
        provenance = self.record.features
        if provenance and self.record.end_to_end:
            integrity.require_whole(self.path, self.record, run_files.BACKBONE)
            tuned = tuned_backbone(self.path)
            return replace(provenance, backbone=tuned.name, weights=tuned.digest, weights_file=None)
        return provenance

    def extractor(self, options: ImageOptions) -> Extractor:
        if (provenance := self.provenance()) is None:
            raise InputError(f"{self.path} was made from imported features, so it has no backbone. Adapt on images.")
        extractor = options.extractor(provenance)
        require_compatible(str(self.path), provenance, "the backbone on this machine", extractor.provenance)
        return extractor

    def model(self, options: ImageOptions, given: Method) -> Model:
        name = self.record.method
        method = stored_method(name, given, self.path)
        if "+" in (version := version_of(method)) and version != self.record.method_version:
            log.warning("The code of %s has changed since %s was made, so its predictions may too.", name, self.path)
        head = method(method.Settings.build(name, method.Settings.past() | self.record.settings), options.torch_device)
        state = files.read_tensors(integrity.require_whole(self.path, self.record, run_files.MODEL))
        return replace(Model.from_state(head, state), classes=len(self.record.classes))

    def carry_backbones(self) -> None:
        carry(self.path / run_files.CARRIED, self.extractor(self.options(device="cpu")))
