"""Where the commands that use a finished run may write."""

from pathlib import Path

from ..extract.errors import InputError
from ..formats import run_files
from ..formats.run_record import RunRecord
from .predictions import BOX_COLUMN, COLUMNS, FIRST_COLUMNS


def outside(record: RunRecord, given: str | Path) -> Path:
    """A place for images where they do not become part of a domain."""
    path = Path(given).expanduser()
    for role, domain in (("source", record.source), ("target", record.target)):
        root = [domain.root] if domain.root and not Path(domain.domains[0]).is_file() else []
        for folder in root if domain.folders is None else domain.folders:
            if path.resolve().is_relative_to(Path(folder).resolve()):
                raise InputError(
                    f"{path} lies among the {role}'s images, and would become part of them. Choose another `out=`."
                )
    return path


def table_file(record: RunRecord, given: str | Path) -> Path:
    """Only an earlier table of predictions may be written over, and never a run's own."""
    path = Path(given).expanduser()
    if path.exists():
        with path.open("rb") as file:
            start = file.read(1 << 16).split(b"\n")[0].strip()
        headers = map(",".join, (COLUMNS, (*COLUMNS, BOX_COLUMN), FIRST_COLUMNS, ["path", *(record.attributes or [])]))
        if (run_files.is_run(path.parent) and path.name in run_files.RESULTS) or start not in [
            b"",
            *map(str.encode, headers),
        ]:
            raise InputError(f"{path} holds something else, which would be lost. Choose another file name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
