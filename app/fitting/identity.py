"""What identifies a run, and what run.json says of it before it trains."""

import hashlib
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata

import torch

from ..backbones.options import ImageOptions
from ..extract.files.archives import located
from ..extract.images import ImageSet, Origin
from ..extract.stores.provenance import Provenance
from ..heads.core.features import Checked
from ..heads.core.head import version_of
from ..methods.experiment import Experiment
from ..runs.migration.settings import hashed_settings
from ..runs.record import DomainRecord, RunRecord
from ..system import files
from ..system.version import __version__
from ..tasks.pair import DomainPair
from .tuned_backbone import trunk_views


def run_identity(experiment: Experiment, pair: DomainPair, provenance: Provenance | None, options: ImageOptions) -> str:
    """Equal for two runs exactly when they have the same settings, features, images and labels.

    A part that is only added where it differs from the usual leaves the identities of stored runs as they were.
    """
    settings = hashed_settings(experiment) | {"method": experiment.name, "end_to_end": experiment.end_to_end}
    version = version_of(experiment.method)
    if version != "1":
        settings["method version"] = version
    features = [provenance.weights, str(provenance.preprocessing), provenance.precision] if provenance else None
    domains = [[images.checksum, _views(images)] for images in (pair.source, pair.target)]
    table = pair.table
    attributes = [table.classes, table.attributes, table.values.tolist()] if table else None

    parts: list[object] = [settings, features, domains, attributes]
    if pair.checked:
        parts += [_checksum(pair.checked, pair.new_classes), pair.precision]
    if pair.wording:
        parts.append(pair.wording.checksum)
    if provenance and provenance.precision == "int8":
        parts.append(provenance.int8_version)
    if experiment.reads_middle and pair.has_middle:
        parts.append("middle")
    views = trunk_views(experiment, options)
    if views != trunk_views(experiment, ImageOptions()):
        parts.append(["trunk views", views])
    return files.fingerprint(parts)


def _checksum(checked: Checked, new_classes: Sequence[str]) -> str:
    text = "\0".join(new_classes)
    if checked.outdated is not None and checked.open_to is not None:
        later_classes = (row.nonzero()[:, 0].tolist() for row in checked.open_to)
        text += repr(dict(zip(checked.outdated.tolist(), later_classes, strict=True)))
    arrays = b"".join(values.numpy().astype("<i8").tobytes() for values in (checked.labels, checked.audited))
    return hashlib.sha256(arrays + text.encode()).hexdigest()[:16]


def _views(images: ImageSet) -> int | None:
    return images.views if images.origin.parts else None


def opening_record(
    experiment: Experiment,
    pair: DomainPair,
    split: str | None,
    provenance: Provenance | None,
    options: ImageOptions,
    device: torch.device,
) -> RunRecord:
    """What is known of a run before it trains."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return RunRecord(
        identity=run_identity(experiment, pair, provenance, options),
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


def folders_of(origins: Sequence[Origin]) -> list[str]:
    """The folders in which any new image would become part of a domain."""
    return [str(origin.root) for origin in origins if origin.root and origin.path.is_dir() and not origin.list_file]


def _describe(images: ImageSet) -> DomainRecord:
    origins = images.origins
    skipped = []
    account: list[str] = []
    for origin in origins:
        skipped += [{"path": entry["path"], "reason": entry["reason"]} for entry in origin.skipped]
        account += origin.account
    return DomainRecord(
        domains=[str(origin.path) for origin in origins],
        absolute=[str(located(origin.path)) for origin in origins],
        root=str(images.origin.root) if images.origin.root else None,
        folders=folders_of(origins),
        images=len(images),
        views=_views(images),
        skipped=skipped,
        account=account,
    )
