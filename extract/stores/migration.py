"""The manifests of earlier releases, turned into today's as they are read. Nothing else in `extract` knows of them."""

from typing import Any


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
