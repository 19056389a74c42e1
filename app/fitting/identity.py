"""What identifies a run, and what run.json says of it before it trains."""

import platform
from dataclasses import asdict
from importlib import metadata

import torch

from ..extract.stores.provenance import Provenance
from ..formats import files
from ..formats.run_record import DomainRecord, RunRecord
from ..heads.core.versions import version_of
from ..methods.experiment import Experiment
from ..tasks.pair import DomainPair
from ..tasks.selection import SelectedImages
from ..version import __version__


def run_identity(experiment: Experiment, pair: DomainPair, provenance: Provenance | None) -> str:
    """Equal for two runs exactly when they have the same settings, features, images and labels."""
    table, checked = pair.table, pair.checked
    return files.fingerprint(
        [
            experiment.identity(),
            provenance and [provenance.weights, str(provenance.preprocessing), provenance.precision],
            [[images.checksum, _views(images)] for images in (pair.source, pair.target)],
            table and [table.classes, table.attributes, table.values.tolist()],
            *([checked.checksum, checked.precision] if checked else []),
            *([pair.wording.checksum] if pair.wording else []),
            *([provenance.int8_version] if provenance and "int8_version" in provenance.to_json() else []),
            *(["middle"] if experiment.reads_middle and pair.has_middle else []),
        ]
    )


def _views(images: SelectedImages) -> int | None:
    return min((domain.store.views for domain in images.domains if domain.store), default=None)


def opening_record(
    experiment: Experiment, pair: DomainPair, split: str | None, provenance: Provenance | None, device: torch.device
) -> RunRecord:
    """What is known of a run before it trains."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return RunRecord(
        identity=run_identity(experiment, pair, provenance),
        method=experiment.name,
        method_version=version_of(experiment.method),
        recipe=experiment.recipe,
        end_to_end=experiment.end_to_end,
        settings=asdict(experiment.settings),
        split=split,
        classes=pair.classes,
        new_classes=pair.new_classes,
        attributes=pair.table.attributes if pair.table else None,
        source=_describe(pair.source),
        target=_describe(pair.target),
        features=provenance,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        versions={"unida": __version__, "python": platform.python_version(), **libraries},
    )


def _describe(images: SelectedImages) -> DomainRecord:
    first = images.domains[0]
    skipped = [entry for domain in images.domains for entry in domain.skipped]
    return DomainRecord(
        domains=[str(domain.path) for domain in images.domains],
        root=str(first.root) if first.root else None,
        folders=[str(domain.folder) for domain in images.domains if domain.folder],
        images=len(images),
        views=_views(images),
        skipped=[{"path": entry["path"], "reason": entry["reason"]} for entry in skipped],
    )
