"""The manifests of earlier releases, turned into today's as they are read. Nothing else in `extract` knows of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..backbones.backbones import find_backbone
from ..backbones.building import RESNETS
from ..errors import InputError, counted
from .provenance import INT8_VERSION, Provenance


def migrated_manifest(saved: dict[str, Any]) -> dict[str, Any]:
    """Today's form of a manifest. Its `stale_suffixes` are those of the files whose features cannot be trusted.

    Before format 3, a store had no middle features, and some scientific TIFFs were decoded wrongly.
    """
    misread_tiffs = saved["format_version"] < 3 and saved["recipe"] is not None
    manifest: dict[str, Any] = {"middle": 0, "list": None, "numbers": {}} | saved
    manifest["recipe"] = migrated_provenance(saved["recipe"])
    manifest["stale_suffixes"] = (".tif", ".tiff") if misread_tiffs else ()
    return manifest


def migrated_provenance(saved: dict[str, Any] | None) -> dict[str, Any] | None:
    """Today's form of a provenance. The first int8 had no version."""
    if saved is None or saved["precision"] != "int8":
        return saved
    parts = [migrated_provenance(part) for part in saved.get("parts", ())]
    return {"int8_version": 1} | saved | {"parts": parts}


def shortcomings(manifest: Mapping[str, Any], paths: Sequence[str]) -> list[str]:
    """How a store falls short of a new one, in words."""
    provenance = Provenance.from_json(manifest["recipe"])
    if provenance is None:
        return []
    faults = []
    if not manifest["middle"] and any(map(_may_have_middle, provenance.plain_parts)):
        faults.append("lacks a ResNet's middle features, which make `auto` more accurate")
    stale = sum(path.lower().endswith(manifest["stale_suffixes"]) for path in paths)
    if stale:
        faults.append(f"has {counted(stale, 'TIFF')} that may have been misread")
    if provenance.int8_version < INT8_VERSION:
        faults.append("has rougher int8 features than a new store would")
    return faults


def _may_have_middle(provenance: Provenance) -> bool:
    """Whether the backbone may be a ResNet. Nothing is downloaded, since a store may be used offline."""
    is_local = provenance.backbone.startswith((".", "/"))
    if not is_local:
        return any(name in provenance.backbone for name in RESNETS)
    try:
        return find_backbone(provenance.backbone).has_middle
    except InputError:
        return True
