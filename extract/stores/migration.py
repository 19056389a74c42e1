"""The manifests of earlier releases, turned into today's as they are read. Nothing else in `extract` knows of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..backbones.backbones import find_backbone
from ..backbones.building import RESNETS
from ..errors import InputError, counted
from .provenance import INT8_VERSION, Provenance


def migrated_manifest(saved: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, a store had no middle features, and some scientific TIFFs were decoded wrongly."""
    misread_tiffs = saved["format_version"] < 3 and saved["recipe"] is not None
    derived = {
        "recipe": migrated_provenance(saved["recipe"]),
        "stale_suffixes": (".tif", ".tiff") if misread_tiffs else (),
    }
    return {"middle": 0, "list": None, "numbers": {}} | saved | derived


def migrated_provenance(saved: dict[str, Any] | None) -> dict[str, Any] | None:
    """The first int8 had no version."""
    if saved is None or saved["precision"] != "int8":
        return saved
    return {"int8_version": 1} | saved | {"parts": list(map(migrated_provenance, saved.get("parts", ())))}


def shortcomings(manifest: Mapping[str, Any], paths: Sequence[str]) -> list[str]:
    """How a store falls short of a new one, in words."""
    provenance = Provenance.from_json(manifest["recipe"])
    if provenance is None:
        return []
    faults = []
    if not manifest["middle"] and any(map(_may_have_middle, provenance.plain_parts)):
        faults.append("lacks a ResNet's middle features, which make `auto` more accurate")
    if stale := sum(path.lower().endswith(manifest["stale_suffixes"]) for path in paths):
        faults.append(f"has {counted(stale, 'TIFF')} that may have been misread")
    if provenance.int8_version < INT8_VERSION:
        faults.append("has rougher int8 features than a new store would")
    return faults


def _may_have_middle(provenance: Provenance) -> bool:
    """Judged without the network, since a store may be used where there is none."""
    if not provenance.backbone.startswith((".", "/")):
        return any(name in provenance.backbone for name in RESNETS)
    try:
        return find_backbone(provenance.backbone).has_middle
    except InputError:
        return True
