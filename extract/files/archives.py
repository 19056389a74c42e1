"""Files inside a zip, a tar or a Parquet file, which are named as if that were a folder and are read in place."""

import errno
import os
import posixpath
import re
import tarfile
import tempfile
import threading
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from ..errors import InputError, from_extra
from .file_kinds import refuse_pointer

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
READ_IN_PLACE = (".zip", *TAR_SUFFIXES)
MOST_GROWTH, ANY_GROWTH_BELOW = 100, 256 << 20  # An archive may expand so many times, or to so many bytes.
MOST_MEMBERS = 20_000_000
_HELD_GROUPS = 1024
_HELD_BYTES = 1 << 30
_TAR_ENDING = tarfile.RECORDSIZE + 2 * tarfile.BLOCKSIZE  # The most zeros that end a tar.
_HELD: dict[tuple["Archive", int], Any] = {}
_OPENING = threading.Lock()
_HOLDING = threading.Lock()


class Archive(ABC):
    """`sizes` has the bytes of each file, by its `/`-separated name. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sizes = dict[str, int]()
        self._lock = threading.Lock()
        self.repeated = Counter[str]()
        self._room = max(ANY_GROWTH_BELOW, MOST_GROWTH * path.stat().st_size)

    def read(self, name: str) -> bytes:
        if name not in self.sizes:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive", str(self.path / name))
        try:
            with self._lock:
                return self._read(name)
        except MemoryError:
            raise
        except Exception as error:  # Each library has its own errors for a broken file.
            raise OSError(errno.EIO, f"damaged in the archive: {error}", str(self.path / name)) from None

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    def _inside(self, name: str) -> str:
        plain = posixpath.normpath(name.replace("\\", "/"))
        if _leads_outside(plain):
            raise InputError(
                f"{self.path} names {name!r}, which is outside itself. Pack it again, with relative paths."
            )
        return plain

    def _apart(self, name: str) -> str:
        """A name for the earlier of two files that have the same one."""
        stem, suffix = posixpath.splitext(name)
        self.repeated[name] += 1
        return f"{stem} ({self.repeated[name]}){suffix}"

    def _count(self, size: int) -> None:
        self._room -= size
        if self._room < 0 or len(self.sizes) > MOST_MEMBERS:
            raise InputError(
                f"{self.path} expands past the limit, which is {MOST_GROWTH} times its size and {MOST_MEMBERS:,} "
                "files. If you trust it, unpack it and give the folder."
            )


def _leads_outside(name: str) -> bool:
    return bool(re.match(r"/|\.\.(/|$)|[A-Za-z]:/", name))


class _Zip(Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:  # macOS writes UTF-8 names and does not say so.
            self._file = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            self._file = zipfile.ZipFile(path)
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in self._file.infolist():
            name = self._inside(member.filename)
            if member.flag_bits & 1:
                raise InputError(f"{path} has a password. Unpack it, and give the folder.")
            if not member.filename.endswith(("/", "\\")):
                self._count(member.file_size)
                if name in self.sizes:
                    other = self._apart(name)
                    self._members[other], self.sizes[other] = self._members[name], self.sizes[name]
                self._members[name] = member
                self.sizes[name] = member.file_size

    def _read(self, name: str) -> bytes:
        return self._file.read(self._members[name])


class _Tar(Archive):
    """A compressed one can only be read from its start, so its files are copied into one temporary file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._starts = dict[str, int]()
        links = dict[str, str]()
        self._copy: IO[bytes] | None = None
        with tarfile.open(path) as tar:
            if not hasattr(tar.fileobj, "raw"):
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
            for member in tar:
                name = self._inside(member.name)
                if member.issym() or member.islnk():
                    beside = posixpath.dirname(name) if member.issym() else ""
                    links[name] = self._inside(posixpath.join(beside, member.linkname))
                self._count(member.size)
                if member.isfile() and not member.issparse():
                    if name in self.sizes:
                        other = self._apart(name)
                        self._starts[other], self.sizes[other] = self._starts[name], self.sizes[name]
                    self.sizes[name] = member.size
                    self._starts[name] = self._copy.tell() if self._copy else member.offset_data
                    content = tar.extractfile(member) if self._copy else None
                    while self._copy and content and (part := content.read(1 << 20)):
                        self._copy.write(part)
            self._require_its_ending(tar)
        for name, linked in links.items():
            if linked in self.sizes:
                self._starts[name], self.sizes[name] = self._starts[linked], self.sizes[linked]

    def _require_its_ending(self, tar: Any) -> None:
        """Python takes a block of zeros or a damaged header for the end, whatever follows."""
        tar.fileobj.seek(tar.offset)
        rest = tar.fileobj.read(_TAR_ENDING + 1)
        if len(rest) > _TAR_ENDING or any(rest):
            raise InputError(
                f"{self.path} is damaged after its first {len(self.sizes)} files, or is several tars in one. Copy it "
                "again, or unpack it and give the folder."
            )

    def _read(self, name: str) -> bytes:
        if self._copy:
            self._copy.seek(self._starts[name])
            return self._copy.read(self.sizes[name])
        with self.path.open("rb") as file:
            file.seek(self._starts[name])
            return file.read(self.sizes[name])


def parquet_file(path: Path) -> Any:
    return from_extra("parquet", f"Reading {path}", "pyarrow.parquet").ParquetFile(path)


class Parquet(Archive):
    """A table whose `column` holds images, as Hugging Face writes it. Without one, it has no files."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file = parquet_file(path)
        self._places: dict[str, tuple[int, int]] = {}
        self.column = next((field.name for field in self.file.schema_arrow if _holds_images(field)), None)
        if self.column is None:
            return
        groups = [self.file.metadata.row_group(number) for number in range(self.file.num_row_groups)]
        self._count(sum(group.total_byte_size for group in groups))
        places = [(number, row) for number, group in enumerate(groups) for row in range(group.num_rows)]
        names = self._names(len(places))
        if len(set(names)) < len(names) or not all(names):
            names = [f"{row}/{posixpath.basename(name)}".rstrip("/") for row, name in enumerate(names)]
        self._places = dict(zip(names, places, strict=True))
        self.sizes = dict.fromkeys(names, 0)

    def _names(self, rows: int) -> list[str]:
        if "path" not in getattr(self.file.schema_arrow.field(self.column).type, "names", ()):
            return [""] * rows
        images = self.file.read([f"{self.column}.path"]).column(0).to_pylist()
        names = (posixpath.normpath(((image or {}).get("path") or "").replace("\\", "/")) for image in images)
        return [(posixpath.basename(name) if _leads_outside(name) else name).strip(".") for name in names]

    def _read(self, name: str) -> bytes:
        group, row = self._places[name]
        image = _row_group(self, group)[row].as_py()
        return (image["bytes"] if isinstance(image, dict) else image) or b""


def _holds_images(field: Any) -> bool:
    named = field.name.lower() in ("image", "img", "bytes", "jpg", "png")
    return "bytes" in getattr(field.type, "names", ()) or (named and str(field.type).endswith("binary"))


def _row_group(table: Parquet, number: int) -> Any:
    """A group can only be read whole, so the latest are held: enough for each thread's, within a bound on bytes."""
    with _HOLDING:
        group = _HELD.pop((table, number), None) or table.file.read_row_group(number, [table.column]).column(0)
        while _HELD and (len(_HELD) >= _HELD_GROUPS or sum(one.nbytes for one in _HELD.values()) > _HELD_BYTES):
            del _HELD[next(iter(_HELD))]
        return _HELD.setdefault((table, number), group)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a broken file.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path} is cut off, damaged, or not what its name says. Make or copy it again.") from None


def located(path: Path) -> Path:
    """The whole path. A link to a file with another suffix keeps its name, as those in Hugging Face's cache must."""
    real = path.resolve()
    return path.parent.resolve() / path.name if real.suffix != path.suffix and real.is_file() else real


def open_archive(path: Path) -> Archive:
    status = path.stat()
    with _OPENING:
        return _opened(located(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(256)
def _opened(path: Path, *stamp: int) -> Archive:
    refuse_pointer(path)
    with _reading(path):
        return {".zip": _Zip, ".parquet": Parquet}.get(path.suffix.lower(), _Tar)(path)


def archive_of(path: Path) -> tuple[Archive, str] | None:
    """The archive that a path leads into, and the rest of the path."""
    for above in path.parents:
        if above.name.lower().endswith((*READ_IN_PLACE, ".parquet")) and os.path.isfile(above):
            return open_archive(above), path.relative_to(above).as_posix()
    return None


def bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (NotADirectoryError, FileNotFoundError):
        if not (inside := archive_of(path)):
            raise
    return inside[0].read(inside[1])


def status_of(path: Path) -> tuple[os.stat_result, int]:
    """The status of the file on disk that holds this one, and the size of this one."""
    try:
        status = os.stat(path)
    except (NotADirectoryError, FileNotFoundError):
        inside = archive_of(path)
        if not inside or inside[1] not in inside[0].sizes:
            raise
        return inside[0].path.stat(), inside[0].sizes[inside[1]]
    return status, status.st_size
