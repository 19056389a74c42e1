"""Files inside a zip, a tar or a Parquet file, which are named as if that were a folder and are read in place."""

import errno
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError, from_extra
from .file_kinds import refuse_pointer

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
READ_IN_PLACE = (".zip", *TAR_SUFFIXES)

# Limits that keep a small file from filling the disk or the memory. Images hardly compress, so they stay far below.
MOST_GROWTH = 100  # An archive may expand to this many times its size,
ANY_GROWTH_BELOW = 256 << 20  # or to this many bytes.
MOST_MEMBERS = 20_000_000

_ZIP_ENCRYPTED = 1  # The bit of a member's flags that says so.
_TAR_ENDING = tarfile.RECORDSIZE + 2 * tarfile.BLOCKSIZE  # The most zeros that end a tar.
_IMAGE_COLUMNS = ("image", "img", "bytes", "jpg", "png")
_OPENING = threading.Lock()


class Archive(ABC):
    """An open archive, which threads may share.

    `sizes` has the bytes of each file, by its `/`-separated name. `repeated` counts the files that had to be given
    another name, because a later file has theirs.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sizes = dict[str, int]()
        self.repeated = Counter[str]()
        self._lock = threading.Lock()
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

    def _checked_name(self, name: str) -> str:
        plain = _normalised(name)
        if _leads_outside(plain):
            raise InputError(
                f"{self.path} names {name!r}, which is outside itself. Pack it again, with relative paths."
            )
        return plain

    def _spare_name(self, name: str) -> str:
        """A name for the earlier of two files that have the same one."""
        stem, suffix = posixpath.splitext(name)
        self.repeated[name] += 1
        return f"{stem} ({self.repeated[name]}){suffix}"

    def _require_room_for(self, size: int) -> None:
        """Count so many more bytes against the limit."""
        self._room -= size
        if self._room < 0 or len(self.sizes) > MOST_MEMBERS:
            raise InputError(
                f"{self.path} expands past the limit, which is {MOST_GROWTH} times its size and {MOST_MEMBERS:,} "
                "files. If you trust it, unpack it and give the folder."
            )


def _normalised(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _leads_outside(name: str) -> bool:
    """Whether a normalised name starts at the root, at a parent or at a drive."""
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
            name = self._checked_name(member.filename)
            if member.flag_bits & _ZIP_ENCRYPTED:
                raise InputError(f"{path} has a password. Unpack it, and give the folder.")
            is_folder = member.filename.endswith(("/", "\\"))
            if is_folder:
                continue
            self._require_room_for(member.file_size)
            if name in self.sizes:
                self._add(self._spare_name(name), self._members[name])
            self._add(name, member)

    def _add(self, name: str, member: zipfile.ZipInfo) -> None:
        self._members[name] = member
        self.sizes[name] = member.file_size

    def _read(self, name: str) -> bytes:
        return self._file.read(self._members[name])


class _Tar(Archive):
    """A compressed tar can only be read from its start, so its files are copied into one temporary file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._starts = dict[str, int]()  # Where each file begins, in the copy if there is one.
        self._copy: IO[bytes] | None = None
        links = dict[str, str]()
        with tarfile.open(path) as tar:
            is_compressed = not hasattr(tar.fileobj, "raw")
            if is_compressed:
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
            for member in tar:
                name = self._checked_name(member.name)
                if member.issym() or member.islnk():
                    # A symbolic link starts from its own folder, and a hard link from the root.
                    folder = posixpath.dirname(name) if member.issym() else ""
                    links[name] = self._checked_name(posixpath.join(folder, member.linkname))
                self._require_room_for(member.size)
                if member.isfile() and not member.issparse():
                    self._add(name, member, tar)
            self._require_its_ending(tar)

        for name, linked in links.items():
            if linked in self.sizes:
                self._link(name, linked)

    def _add(self, name: str, member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
        if name in self.sizes:
            self._link(self._spare_name(name), name)
        self.sizes[name] = member.size
        if not self._copy:
            self._starts[name] = member.offset_data
            return
        self._starts[name] = self._copy.tell()
        if content := tar.extractfile(member):
            shutil.copyfileobj(content, self._copy, 1 << 20)

    def _link(self, name: str, existing: str) -> None:
        self._starts[name] = self._starts[existing]
        self.sizes[name] = self.sizes[existing]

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
        self._places: dict[str, tuple[int, int]] = {}  # Each file's row group, and its row within that.
        self.column = next((field.name for field in self.file.schema_arrow if _holds_images(field)), None)
        if self.column is None:
            return

        groups = [self.file.metadata.row_group(number) for number in range(self.file.num_row_groups)]
        self._require_room_for(sum(group.total_byte_size for group in groups))
        places = [(number, row) for number, group in enumerate(groups) for row in range(group.num_rows)]
        names = self._names(len(places))
        each_has_its_own_name = all(names) and len(set(names)) == len(names)
        if not each_has_its_own_name:
            names = [f"{row}/{posixpath.basename(name)}".rstrip("/") for row, name in enumerate(names)]
        self._places = dict(zip(names, places, strict=True))
        self.sizes = dict.fromkeys(names, 0)

    def _names(self, rows: int) -> list[str]:
        """The name that each row gives its image, or "" if it gives none."""
        if "path" not in _subfields(self.file.schema_arrow.field(self.column)):
            return [""] * rows
        names = []
        for image in self.file.read([f"{self.column}.path"]).column(0).to_pylist():
            path = image.get("path") if image else None
            name = _normalised(path or "")
            if _leads_outside(name):
                name = posixpath.basename(name)
            names.append(name.strip("."))
        return names

    def _read(self, name: str) -> bytes:
        group, row = self._places[name]
        image = _ROW_GROUPS.get(self, group)[row].as_py()
        content = image["bytes"] if isinstance(image, dict) else image
        return content or b""


def _subfields(field: Any) -> Sequence[str]:
    """The names within a column of records. Any other column has none."""
    return getattr(field.type, "names", ())


def _holds_images(field: Any) -> bool:
    if "bytes" in _subfields(field):
        return True
    return field.name.lower() in _IMAGE_COLUMNS and str(field.type).endswith("binary")


class _RecentRowGroups:
    """A row group can only be read whole, so the latest are kept: enough for each thread's, within a bound on bytes."""

    MOST_GROUPS = 1024
    MOST_BYTES = 1 << 30

    def __init__(self) -> None:
        self._groups: dict[tuple[Parquet, int], Any] = {}  # The one that was used longest ago comes first.
        self._lock = threading.Lock()

    def get(self, table: Parquet, number: int) -> Any:
        """The images of one of the table's row groups."""
        with self._lock:
            group = self._groups.pop((table, number), None)
            if not group:
                group = table.file.read_row_group(number, [table.column]).column(0)
            while self._is_full():
                del self._groups[next(iter(self._groups))]
            self._groups[table, number] = group
            return group

    def _is_full(self) -> bool:
        if len(self._groups) >= self.MOST_GROUPS:
            return True
        return sum(group.nbytes for group in self._groups.values()) > self.MOST_BYTES


_ROW_GROUPS = _RecentRowGroups()


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a broken file.
        if isinstance(error, OSError) and error.errno:  # The system's own error, for which the content is not to blame.
            raise
        raise InputError(f"{path} is cut off, damaged, or not what its name says. Make or copy it again.") from None


def located(path: Path) -> Path:
    """The whole path. A link to a file with another suffix keeps its name, as those in Hugging Face's cache must."""
    real = path.resolve()
    if real.suffix != path.suffix and real.is_file():
        return path.parent.resolve() / path.name
    return real


def open_archive(path: Path) -> Archive:
    status = path.stat()
    with _OPENING:
        return _opened(located(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(256)
def _opened(path: Path, *version: int) -> Archive:
    """`version` is only part of the cache's key, so that a file which has changed is opened again."""
    refuse_pointer(path)
    suffix = path.suffix.lower()
    with _reporting_damage(path):
        if suffix == ".zip":
            return _Zip(path)
        if suffix == ".parquet":
            return Parquet(path)
        return _Tar(path)


class Member(NamedTuple):
    archive: Archive
    name: str


def member_at(path: Path) -> Member | None:
    """The archive that a path leads into and the rest of the path, or None if it leads into none."""
    for parent in path.parents:
        if parent.name.lower().endswith((*READ_IN_PLACE, ".parquet")) and os.path.isfile(parent):
            return Member(open_archive(parent), path.relative_to(parent).as_posix())
    return None


def bytes_of(path: Path) -> bytes:
    """The content of a file, on disk or in an archive."""
    try:
        return path.read_bytes()
    except (NotADirectoryError, FileNotFoundError):
        member = member_at(path)
        if member is None:
            raise
    return member.archive.read(member.name)


class Status(NamedTuple):
    on_disk: os.stat_result  # That of the file itself, or of the archive that holds it.
    size: int  # Always the file's own.


def status_of(path: Path) -> Status:
    try:
        on_disk = os.stat(path)
    except (NotADirectoryError, FileNotFoundError):
        member = member_at(path)
        if member is None or member.name not in member.archive.sizes:
            raise
        return Status(member.archive.path.stat(), member.archive.sizes[member.name])
    return Status(on_disk, on_disk.st_size)
