"""Opens the named arrays in a file of features, or the columns in a table of them."""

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
from .class_names import as_name
from .kinds import FEATURE_SUFFIXES
from .number_tables import read_columns

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SUFFIXES = FEATURE_SUFFIXES + _TEXT_SUFFIXES


@dataclass(frozen=True)
class Arrays:
    """The arrays in a file, each of which is only read when it is loaded. In a table, each is a column."""

    file: Path
    names: Sequence[str]
    reader: Callable[[str], Any]
    is_table: bool = False

    def load(self, name: str) -> np.ndarray:
        with _refusing_damage(self.file):
            return np.asarray(self.reader(name))

    def names_besides(self, taken: Collection[str | None]) -> list[str]:
        return [name for name in self.names if name not in taken]

    def find(self, key: str | None, usual: Sequence[str], option: str) -> str | None:
        """The name of the array called `key`, or in a table of the column with that number.

        Without a key, it is the first of the `usual` names that the file has, or None. Errors point to the `option`.
        """
        if key in self.names:
            return key
        name_of = {column_key(name): name for name in reversed(self.names)}
        if key is None:
            return next((name_of[name] for name in usual if name in name_of), None)

        is_a_number = key.removeprefix("-").isdecimal()
        if self.is_table and is_a_number and -len(self.names) <= int(key) < len(self.names):
            return self.names[int(key)]
        if column_key(key) not in name_of:
            raise self._lacking(key, option)
        return name_of[column_key(key)]

    def only(self, what: str, option: str, taken: Collection[str | None] = ()) -> str:
        """The name of the one array that is not `taken`, which must then hold `what` is looked for."""
        names = self.names_besides(taken)
        if len(names) != 1:
            raise self._lacking(what, option)
        return names[0]

    def _lacking(self, what: str, option: str) -> InputError:
        return InputError(f"{self.file} has no '{what}', only {some(list(self.names), 10)}. Name one with {option}.")


def open_arrays(file: Path) -> Arrays:
    suffix = file.suffix.lower()
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    if suffix not in _SUFFIXES:
        raise InputError(f"{file} is not a kind of file that can be imported. Use {', '.join(_SUFFIXES)}.")
    refuse_pointer(file)

    with _refusing_damage(file):
        if suffix in _TEXT_SUFFIXES:
            return _of_mapping(file, read_columns(file), is_table=True)
        if suffix == ".parquet":
            return _open_parquet(file)
        if suffix in (".h5", ".hdf5"):
            return _open_hdf5(file)
        if suffix == ".mat":
            return _open_matlab(file)
        if suffix in (".npz", ".npy"):
            return _open_numpy(file)
        return _open_tensors(file)


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{file} is damaged, is not a {file.suffix} file, or holds pickled Python objects, which are never loaded. "
            "Save plain arrays or tensors in it, with names as np.array(names, dtype=str)."
        ) from None


def _of_mapping(file: Path, arrays: Mapping[str, Any], is_table: bool = False) -> Arrays:
    if not arrays:
        raise ValueError("no arrays")
    return Arrays(file, list(arrays), arrays.__getitem__, is_table)


def _open_numpy(file: Path) -> Arrays:
    loaded = np.load(file, mmap_mode="r", allow_pickle=False)
    arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else loaded
    return _of_mapping(file, arrays)


def _open_tensors(file: Path) -> Arrays:
    arrays = {name or "features": as_array(tensor) for name, tensor in read_tensor_file(file).items()}
    return _of_mapping(file, arrays)


def _open_parquet(file: Path) -> Arrays:
    table = parquet_file(file).read()
    columns = {}
    for name in table.column_names:
        if name.startswith("__index_level_"):  # pandas's row numbers.
            continue
        cells = table[name].to_numpy()
        holds_vectors = len(cells) > 0 and isinstance(cells[0], np.ndarray)
        columns[name] = np.stack(cells) if holds_vectors else cells
    return _of_mapping(file, columns, is_table=True)


def _open_hdf5(file: Path, reverse_axes: bool = False) -> Arrays:
    h5py = from_extra("hdf5", f"Reading {file}", "h5py")
    names = []

    def add_name(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):  # MATLAB keeps its own under #refs#.
            names.append(name)

    def read(name: str) -> np.ndarray:
        with h5py.File(file) as root:
            values = root[name][()]
            if h5py.check_ref_dtype(root[name].dtype):  # A MATLAB cell array of names.
                return np.array([_matlab_text(root[reference][()]) for reference in values.ravel()])
        return values.T if reverse_axes else values

    with h5py.File(file) as root:
        root.visititems(add_name)
    return Arrays(file, names, read)


def _matlab_text(characters: np.ndarray) -> str:
    return characters.astype("<u2").tobytes().decode("utf-16-le")


def _open_matlab(file: Path) -> Arrays:
    from scipy.io import loadmat, matlab

    major_version, _ = matlab.matfile_version(str(file))
    if major_version == 2:  # MATLAB 7.3 writes HDF5, with the axes reversed.
        return _open_hdf5(file, reverse_axes=True)
    arrays = {name: _plain_array(value) for name, value in loadmat(file).items() if not name.startswith("__")}
    return _of_mapping(file, arrays)


def _plain_array(value: np.ndarray) -> np.ndarray:
    """A sparse matrix of MATLAB's as a dense one, and a cell array as one of names."""
    if hasattr(value, "toarray"):
        return value.toarray()
    if value.dtype != object:
        return value
    names = []
    for cell in value.ravel():  # Each name sits in an array of its own.
        words = np.ravel(cell).tolist()
        names.append(" ".join(map(as_name, words)))
    return np.array(names)
