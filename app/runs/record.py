"""What identifies a run, and what run.json says of it before it trains."""

import platform
from importlib import metadata
from typing import Any

import torch

from ..data.pairing import DomainPair
from ..data.selection import SelectedImages
from ..extract.provenance import Provenance
from ..storage import files, run_format
from ..version import __version__
from .experiment import Experiment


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
            *(["middle"] if experiment.reads_middle and pair.has_middle else []),
        ]
    )


def _views(images: SelectedImages) -> int | None:
    return min((domain.store.views for domain in images.domains if domain.store), default=None)


def opening_record(
    experiment: Experiment, pair: DomainPair, split: str | None, provenance: Provenance | None, device: torch.device
) -> dict[str, Any]:
    """What is known of a run before it trains. It holds no times, so that equal runs give equal files."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return {
        "format_version": run_format.FORMAT_VERSION,
        "identity": run_identity(experiment, pair, provenance),
        **experiment.to_json(),
        "split": split,
        "classes": pair.classes,
        "new_classes": pair.new_classes,
        "attributes": pair.table.attributes if pair.table else None,
        "source": _describe(pair.source),
        "target": _describe(pair.target),
        "features": provenance.to_json() if provenance else None,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "versions": {"unida": __version__, "python": platform.python_version(), **libraries},
    }


def _describe(images: SelectedImages) -> dict[str, Any]:
    first = images.domains[0]
    skipped = [entry for domain in images.domains for entry in domain.skipped]
    return {
        "domains": [str(domain.path) for domain in images.domains],
        "root": str(first.root) if first.root else None,
        "folders": [str(domain.folder) for domain in images.domains if domain.folder],
        "images": len(images),
        "views": _views(images),
        "skipped": [{"path": entry["path"], "reason": entry["reason"]} for entry in skipped],
    }
