"""Reading run.json, in today's format or in any earlier one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...extract.errors import InputError
from ...extract.files.tables import has_header
from ...extract.stores.migration import migrated_provenance
from ...heads.auto.warnings import FAR_APART, LOOK_ALIKES, warnings_for
from ...heads.core.findings import Findings
from ...system import files, run_files
from .. import integrity
from ..groups import blank_note
from ..predictions import looks_unedited
from ..record import RunRecord


def read_record(run: Path, finished: bool = True) -> RunRecord:
    """An unfinished run is refused, unless `finished` is false."""
    saved = run_files.read_saved(run, finished)
    try:
        if saved["format_version"] < run_files.FORMAT_VERSION:
            saved = _migrated(run, saved)
        record = RunRecord.from_json(saved)
    except (KeyError, TypeError):
        raise InputError(f"{run / run_files.RECORD} was not written by unida. Choose another folder.") from None
    if record.format_version == 5:
        return replace(record, head_findings=_head_findings(record).to_json())
    return record


def _migrated(run: Path, saved: dict[str, Any]) -> dict[str, Any]:
    saved = {"method_version": "1", "new_classes": [], "checked": None, "changes": None, "lineage": []} | saved
    saved["features"] = migrated_provenance(saved["features"])
    saved["source"] = _migrated_domain(saved["source"])
    saved["target"] = _migrated_domain(saved["target"])
    saved["groups"] = [blank_note(note["group"], note["images"]) | note for note in saved.get("groups", [])]
    for note in saved["groups"]:
        note.pop("hard_images_of", None)  # This hint was wrong more often than right.
    saved["unknown_score_quantiles"] = saved.get("unknown_score_quantiles") or []
    if saved.get("files") is None:
        saved["files"] = _checksums_of_format_1(run, saved) if saved["finished"] else {}

    # `unida name` once listed both checksums of the table while it replaced that.
    table = run / run_files.PREDICTIONS
    newer = (saved.get("replacing") or {}).get(table.name)
    if newer and table.is_file() and files.checksum(table) == newer:
        saved["files"][table.name] = newer
    return saved


def _migrated_domain(saved: dict[str, Any]) -> dict[str, Any]:
    """Only the folders had whole paths, and format 1 only had the root."""
    typed = saved["domains"]
    folders = saved.get("folders")
    absolute = folders if folders and len(folders) == len(typed) else typed
    if folders is None:
        is_a_folder = saved["root"] and not Path(typed[0]).is_file()
        folders = [saved["root"]] if is_a_folder else []
    return saved | {"folders": folders, "absolute": absolute}


def _head_findings(record: RunRecord) -> Findings:
    """What the head of a format 5 run found, as far as that can be told from what the run says."""
    findings = Findings()
    if record.unknown_range and not record.checked:
        low, high = record.unknown_range
        findings.unknown_range = low, high
    if record.method == "auto":
        said = " ".join(record.warnings)
        doubts = {FAR_APART: FAR_APART, str(FAR_APART.once_checked): FAR_APART, LOOK_ALIKES: LOOK_ALIKES}
        in_doubt = next((advice for text, advice in doubts.items() if text in said), None)
        findings.warnings = warnings_for(in_doubt, record.unknown_share, record.target.images)
    return findings


def _checksums_of_format_1(run: Path, saved: dict[str, Any]) -> dict[str, str]:
    """Format 1 has none. A file that looks as it was written gets the one that it has now."""
    needed = [run_files.MODEL, run_files.MAP, run_files.PREDICTIONS]
    if saved["end_to_end"]:
        needed.append(run_files.BACKBONE)
    if saved["attributes"]:
        needed.append(run_files.ATTRIBUTES)
    whole = [name for name in (*needed, run_files.LABELS, run_files.METRICS) if _looks_whole(run / name, saved)]
    return dict.fromkeys(needed, "lost") | integrity.checksums(run, whole)


def _looks_whole(file: Path, saved: dict[str, Any]) -> bool:
    if not file.is_file():
        return False
    if file.suffix == ".safetensors":
        return files.opens(file)
    if file.name == run_files.LABELS:
        return has_header(file, ["path", "label", "answer"])
    content = file.read_bytes()
    if file.name == run_files.METRICS:
        return b'"h_score"' in content[:100]
    has_every_row = content.endswith(b"\n") and content.count(b"\n") > saved["target"]["images"]
    if file.name == run_files.PREDICTIONS:
        return has_every_row and looks_unedited(file)
    return has_every_row and has_header(file, ["path", *saved["attributes"]])
