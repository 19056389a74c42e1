"""Where the commands that use a finished run may write."""

from pathlib import Path

from ..extract.errors import InputError
from ..extract.files.tables import has_header
from ..system import run_files
from .predictions import looks_unedited
from .record import RunRecord


def outside(record: RunRecord, out: str | Path) -> Path:
    """Refuse a place for images where they would become part of a domain."""
    path = Path(out).expanduser()
    for role, domain in (("source", record.source), ("target", record.target)):
        for folder in domain.folders:
            if path.resolve().is_relative_to(Path(folder).resolve()):
                raise InputError(
                    f"{path} lies among the {role}'s images, and would become part of them. Choose another `out=`."
                )
    return path


def table_file(record: RunRecord, out: str | Path) -> Path:
    """Only a table that `predict` wrote may be written over, and not one that was edited, nor a run's own."""
    path = Path(out).expanduser()
    if path.exists() and path.stat().st_size:
        of_a_run = run_files.is_run(path.parent) and path.name in run_files.RESULTS
        of_attributes = record.attributes and has_header(path, ["path", *record.attributes])
        may_be_replaced = not of_a_run and (of_attributes or looks_unedited(path))
        if not may_be_replaced:
            raise InputError(f"{path} holds edits or something else, which would be lost. Choose another file name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
