"""Earlier formats of run.json."""

from pathlib import Path
from typing import Any

from ...extract.errors import InputError
from ...extract.files.tables import has_header
from ...extract.stores.migration import migrated_provenance
from ...heads.auto.warnings import FAR_APART, LOOK_ALIKES, warnings_for
from ...heads.core.findings import Findings
from ...system import files
from ...system.run_files import (
    ATTRIBUTES,
    BACKBONE,
    FORMAT_VERSION,
    LABELS,
    MAP,
    METRICS,
    MODEL,
    PREDICTIONS,
    RECORD,
    read_saved,
)
from .. import integrity
from ..groups import blank_note
from ..predictions import looks_unedited
from ..record import RunRecord

_UNWRITTEN: dict[str, Any] = {"method_version": "1", "new_classes": [], "checked": None, "changes": None, "lineage": []}


def read_record(run: Path, finished: bool = True) -> RunRecord:
    saved = read_saved(run, finished)
    try:
        return RunRecord.from_json(saved if saved["format_version"] == FORMAT_VERSION else _migrated(run, saved))
    except (KeyError, TypeError):
        raise InputError(f"{run / RECORD} was not written by unida. Choose another folder.") from None


def _migrated(run: Path, saved: dict[str, Any]) -> dict[str, Any]:
    saved = _UNWRITTEN | saved
    saved["features"] = migrated_provenance(saved["features"])
    saved["source"], saved["target"] = _domain(saved["source"]), _domain(saved["target"])
    saved["groups"] = [blank_note(note["group"], note["images"]) | note for note in saved.get("groups", [])]
    for note in saved["groups"]:
        note.pop("hard_images_of", None)  # This hint was wrong more often than right.
    saved["unknown_score_quantiles"] = saved.get("unknown_score_quantiles") or []
    if saved.get("files") is None:
        saved["files"] = _first_files(run, saved) if saved["finished"] else {}
    # `unida name` once listed both checksums of a table while it replaced that.
    for name, checksum in (saved.get("replacing") or {}).items():
        if name == PREDICTIONS and (run / name).is_file() and files.checksum(run / name) == checksum:
            saved["files"][name] = checksum
    return saved


def fifth_findings(record: RunRecord) -> Findings:
    """What the head of a format 5 run found, as far as that can be told from what the run says."""
    findings = Findings(history=record.history)
    if record.unknown_range and not record.checked:
        findings.unknown_range = record.unknown_range[0], record.unknown_range[1]
    if record.method == "auto":
        said = " ".join(record.warnings)
        doubts = {FAR_APART: FAR_APART, str(FAR_APART.once_checked): FAR_APART, LOOK_ALIKES: LOOK_ALIKES}
        in_doubt = next((advice for text, advice in doubts.items() if text in said), None)
        findings.warnings = warnings_for(in_doubt, record.unknown_share, record.target.images)
    return findings


def _domain(saved: dict[str, Any]) -> dict[str, Any]:
    """Only the folders had whole paths, and format 1 only had the root."""
    typed = saved["domains"]
    folders = saved.get("folders")
    absolute = folders if folders and len(folders) == len(typed) else typed
    if folders is None:
        folders = [saved["root"]] if saved["root"] and not Path(typed[0]).is_file() else []
    return saved | {"folders": folders, "absolute": absolute}


def _first_files(run: Path, saved: dict[str, Any]) -> dict[str, str]:
    """Format 1 has no checksums. A file that looks as it was written gets the one that it has now."""

    def looks_whole(file: Path) -> bool:
        if file.suffix == ".safetensors":
            return files.opens(file)
        content = file.read_bytes()
        if file.name == METRICS:
            return b'"h_score"' in content[:100]
        if file.name == LABELS:
            return has_header(file, ["path", "label", "answer"])
        complete = content.endswith(b"\n") and content.count(b"\n") > saved["target"]["images"]
        if file.name == PREDICTIONS:
            return complete and looks_unedited(file)
        return complete and has_header(file, ["path", *saved["attributes"]])

    needed = [MODEL, MAP, PREDICTIONS]
    if saved["end_to_end"]:
        needed.append(BACKBONE)
    if saved["attributes"]:
        needed.append(ATTRIBUTES)
    whole = [name for name in (*needed, LABELS, METRICS) if (run / name).is_file() and looks_whole(run / name)]
    return dict.fromkeys(needed, "lost") | integrity.checksums(run, whole)
