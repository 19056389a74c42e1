"""The named arrays in a file of features, and the columns in a table of them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, from_extra, some
from ..files.archives import parquet_file
from ..files.file_kinds import refuse_pointer
from ..files.tables import column_key
from ..files.tensor_files import as_array, read_tensor_file
from .class_names import LABEL_COLUMNS, PATH_COLUMNS
from .kinds import FEATURE_SUFFIXES
from .number_tables import read_columns

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LABEL_KEYS = ("labels", *LABEL_COLUMNS)
PATH_KEYS = ("paths", "imagefiles", "filenames", *PATH_COLUMNS)
_FEATURE_KEYS = ("features", "feature", "embeddings", "embedding")


@dataclass(frozen=True)
class Arrays:
    """In a table, each array is a column, and the features are all the columns that are nothing else."""

    file: Path
    names: Sequence[str]
    reader: Callable[[str], Any]
    is_table: bool = False

    @property
    def may_be_in_columns(self) -> bool:
        return self.file.suffix.lower() == ".mat"

    def load(self, name: str) -> np.ndarray:
        with _reading(self.file):
            return np.asarray(self.reader(name))

    def find(self, key: str | None, usual: Sequence[str], option: str) -> str | None:
        """The array called `key`, or in a table with that number. Without a key, one with a usual name, or None."""
        if key in self.names:
            return key
        spelt = {column_key(name): name for name in reversed(self.names)}
        if key is None:
            return next((spelt[name] for name in usual if name in spelt), None)
        if self.is_table and key.removeprefix("-").isdecimal() and -len(self.names) <= int(key) < len(self.names):
            return self.names[int(key)]
        if column_key(key) not in spelt:
            raise InputError(f"{self.file} has no '{key}', only {some(list(self.names), 10)}. Name one with {option}.")
        return spelt[column_key(key)]

    def only(self, what: str, option: str, taken: Collection[str | None] = ()) -> str:
        names = [name for name in self.names if name not in taken]
        if len(names) != 1:
            raise InputError(f"{self.file} has no '{what}', only {some(list(self.names), 10)}. Name one with {option}.")
        return names[0]

    def features(self, key: str | None, taken: Collection[str | None]) -> tuple[str, np.ndarray]:
        """The features' name, and their array."""
        name = self.find(key, _FEATURE_KEYS, "`features_key=`")
        columns = [other for other in self.names if other not in taken]
        if name is not None or not self.is_table or len(columns) < 2:
            name = self.only("features", "`features_key=`", taken) if name is None else name
            return name, self.load(name)
        values = [self.load(column) for column in columns]
        for column, cells in zip(columns, values, strict=True):
            if cells.dtype.kind not in "fiub" or cells.ndim != 1:
                raise InputError(
                    f"The column {column} of {self.file} does not hold one number in each row. Name it with "
                    "`labels_key=`, `paths_key=` or `features_key=`, or remove it."
                )
        return "", np.stack(values, axis=1, dtype=np.float32)

    def like_labels(self, taken: Collection[str | None], rows: int) -> list[str]:
        """The arrays, or a table's outer columns, that have a name or a whole number for each row."""
        names = [name for name in self.names if name not in taken]
        arrays = {name: self.load(name) for name in (names[-1:] + names[:1] if self.is_table else names[:20])}
        return [
            name
            for name, values in arrays.items()
            if values.size == rows and (values.dtype.kind != "f" or (values == values.round()).all())
        ]


def open_arrays(file: Path) -> Arrays:
    suffix = file.suffix.lower()
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    if suffix not in FEATURE_SUFFIXES + TABLE_SUFFIXES:
        kinds = ", ".join(FEATURE_SUFFIXES + TABLE_SUFFIXES)
        raise InputError(f"{file} is not a kind of file that can be imported. Use {kinds}.")
    refuse_pointer(file)
    arrays: Mapping[str, Any]
    with _reading(file):
        if suffix in TABLE_SUFFIXES:
            arrays = read_columns(file)
        elif suffix == ".parquet":
            arrays = _from_parquet(file)
        elif suffix in (".h5", ".hdf5"):
            return _from_hdf5(file)
        elif suffix == ".mat":
            from scipy.io import loadmat, matlab

            if matlab.matfile_version(str(file))[0] == 2:  # MATLAB 7.3 writes HDF5, with the axes reversed.
                return _from_hdf5(file, reverse=True)
            arrays = {name: _from_matlab(value) for name, value in loadmat(file).items() if not name.startswith("__")}
        elif suffix in (".npz", ".npy"):
            loaded = np.load(file, mmap_mode="r", allow_pickle=False)
            arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else loaded
        else:
            arrays = {name or "features": as_array(value) for name, value in read_tensor_file(file).items()}
        if not arrays:
            raise ValueError
    return Arrays(file, list(arrays), arrays.__getitem__, suffix in (*TABLE_SUFFIXES, ".parquet"))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{file} is damaged, is not a {file.suffix} file, or holds pickled Python objects, which are never loaded. "
            "Save plain arrays or tensors in it, with names as np.array(names, dtype=str)."
        ) from None


def _from_parquet(file: Path) -> dict[str, np.ndarray]:
    table = parquet_file(file).read()
    columns = {}
    for name in table.column_names:
        if not name.startswith("__index_level_"):  # pandas's row numbers.
            cells = table[name].to_numpy()
            columns[name] = np.stack(cells) if len(cells) and isinstance(cells[0], np.ndarray) else cells
    return columns


def _from_hdf5(file: Path, reverse: bool = False) -> Arrays:
    h5py = from_extra("hdf5", f"Reading {file}", "h5py")
    names = list[str]()
    with h5py.File(file) as root:
        root.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)

    def read(name: str) -> np.ndarray:
        with h5py.File(file) as root:
            values = root[name][()]
            if h5py.check_ref_dtype(root[name].dtype):  # A MATLAB cell array of names.
                return np.array([root[cell][()].astype("<u2").tobytes().decode("utf-16-le") for cell in values.ravel()])
        return values.T if reverse else values

    return Arrays(file, [name for name in names if not name.startswith("#")], read)


def _from_matlab(value: np.ndarray) -> np.ndarray:
    if hasattr(value, "toarray"):
        return value.toarray()
    if value.dtype == object:  # A cell array: each name sits in an array of its own.
        return np.array([" ".join(map(as_name, np.ravel(cell).tolist())) for cell in value.ravel()])
    return value


def as_name(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        if float(value).is_integer():
            return str(int(value))
    return str(value).strip()
