"""Writes features that were made elsewhere to a store."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, log, some
from ..files.decoding import digest_of
from ..files.writing import locked
from ..images import digest_array
from ..stores import replacement
from ..stores.store import Store, index_checksum, is_store, read_manifest
from .array_files import Arrays, open_arrays
from .class_names import NO_LABEL, as_name
from .column_names import LABEL_COLUMNS, PATH_COLUMNS

_FEATURE_KEYS = ("features", "feature", "embeddings", "embedding")
_LABEL_KEYS = ("labels", *LABEL_COLUMNS)
_PATH_KEYS = ("paths", "imagefiles", "filenames", *PATH_COLUMNS)
_NUMERIC = "fiub"  # NumPy's kinds for floats, integers with and without a sign, and booleans.
_BLOCK_BYTES = 4 << 20  # Features are converted and written a block at a time, since they may not fit in memory.
_MOST_ARRAYS_TO_INSPECT = 20  # Each is read whole, only for a hint.


def import_file(
    file: Path,
    out: Path,
    features_key: str | None = None,
    labels_key: str | None = None,
    paths_key: str | None = None,
    labels_file: Path | None = None,
    overwrite: bool = False,
) -> Store:
    """Make a store of the arrays in a file. A key left as None means a usual name, and may then be absent."""
    arrays = open_arrays(file)
    label_arrays = open_arrays(labels_file) if labels_file else arrays
    labels_name = label_arrays.find(labels_key, _LABEL_KEYS, "`labels_key=`")
    if labels_file and labels_name is None:
        labels_name = label_arrays.only("labels", "`labels_key=`")
    paths_name = arrays.find(paths_key, _PATH_KEYS, "`paths_key=`")
    taken = {paths_name} if labels_file else {paths_name, labels_name}

    features_name, features = _load_features(arrays, features_key, taken)
    features = _with_views_axis(features, file)
    label_values = None if labels_name is None else label_arrays.load(labels_name)
    path_values = None if paths_name is None else arrays.load(paths_name)
    if file.suffix.lower() == ".mat" and _has_images_in_columns(features, [label_values, path_values]):
        features = features.transpose(2, 1, 0)
    rows = len(features)

    if label_values is None:
        labels = None
        _warn_of_unused_labels(arrays, taken | {features_name}, rows)
    else:
        names = _one_name_per_row(label_values, rows, "labels", labels_file or file)
        labels = ["" if name.lower() in NO_LABEL else name for name in names]
    paths = None if path_values is None else _one_name_per_row(path_values, rows, "paths", file)
    return write_features(out, features, labels, paths, file, features_name, overwrite)


def write_features(
    out: Path,
    features: np.ndarray,
    labels: list[str] | None,
    paths: list[str] | None,
    origin: Path,
    key: str = "",
    overwrite: bool = False,
) -> Store:
    """Write (rows, views, dimension) features as a store with no provenance. `features` may be a memory map.

    A store there is only replaced by the same features, from the same array `key` of the same file, or on request.
    """
    rows, views, dimension = features.shape
    labels = labels or [""] * rows
    paths = paths or [str(row) for row in range(rows)]
    row_bytes = 4 * dimension
    block_rows = min(rows, max(1, _BLOCK_BYTES // row_bytes))
    digests = _digests_of_finite_rows(features, block_rows, paths, origin)
    source = [str(origin.resolve()), key]

    def create(path: Path) -> None:
        manifest: dict[str, Any] = {"recipe": None, "root": None, "skipped": [], "file": origin.name, "origin": source}
        store = Store.create(path, paths, labels, digests, views, dimension, block_rows, **manifest)
        for block in range(store.block_count):
            store.write_block(block, features[store.span(block)].astype(np.float32))

    out = out.resolve()
    with locked(out):
        replacement.recover(out, overwrite)
        if is_store(out):
            held = read_manifest(out)
            may_replace = overwrite or held.get("origin") == source
            if not may_replace and held["index"] != index_checksum(paths, labels, digests):
                raise InputError(f"{out} already holds other features. Choose another `out=`, or add `overwrite=True`.")
        store = replacement.swap_in(out, create)
        replacement.finish(store)
    return store


def _digests_of_finite_rows(features: np.ndarray, block_rows: int, paths: Sequence[str], origin: Path) -> np.ndarray:
    """The digest of each row as float32. Rows that are not finite are refused."""
    digests = []
    bad_rows = []
    for start in range(0, features.shape[0], block_rows):
        with np.errstate(over="ignore"):
            block = features[start : start + block_rows].astype(np.float32)
        is_finite = np.isfinite(block).all(axis=(1, 2))
        bad_rows += (start + np.flatnonzero(~is_finite)).tolist()
        digests += [digest_of(row.tobytes()) for row in block]

    if bad_rows:
        names = [f"row {row}" if paths[row] == str(row) else f"row {row} ({paths[row]})" for row in bad_rows]
        raise InputError(
            f"{origin} has NaN or infinite features in {some(names)}, counting from 0. Remove or fix them."
        )
    return digest_array(digests)


def _load_features(arrays: Arrays, key: str | None, taken: Collection[str | None]) -> tuple[str, np.ndarray]:
    """The features' name and their array. In a table they may be all the columns that are not `taken`, named ""."""
    name = arrays.find(key, _FEATURE_KEYS, "`features_key=`")
    if name is None:
        others = arrays.names_besides(taken)
        if arrays.is_table and len(others) > 1:
            return "", _stacked_columns(arrays, others)
        name = arrays.only("features", "`features_key=`", taken)
    return name, arrays.load(name)


def _stacked_columns(table: Arrays, names: Sequence[str]) -> np.ndarray:
    columns = [table.load(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.dtype.kind not in _NUMERIC or column.ndim != 1:
            raise InputError(
                f"The column {name} of {table.file} does not hold one number in each row. Name it with "
                "`labels_key=`, `paths_key=` or `features_key=`, or remove it."
            )
    return np.stack(columns, axis=1, dtype=np.float32)


def _with_views_axis(features: np.ndarray, file: Path) -> np.ndarray:
    """The features as (rows, views, dimension)."""
    while features.ndim > 2 and features.shape[-1] == 1:  # Pooled maps are often saved as (rows, dimension, 1, 1).
        features = features[..., 0]
    if features.dtype.kind not in _NUMERIC or features.ndim not in (2, 3) or not features.size:
        raise InputError(
            f"The features in {file} are {features.dtype} of shape {features.shape}. "
            "They must be numbers, as images × dimension or images × views × dimension."
        )
    return features[:, None] if features.ndim == 2 else features


def _has_images_in_columns(features: np.ndarray, per_image: Sequence[np.ndarray | None]) -> bool:
    """Whether there are as many labels and paths as columns, and not as rows. MATLAB's users often save it so."""
    rows, views, columns = features.shape
    counts = {values.size for values in per_image if values is not None}
    return views == 1 and columns != rows and counts == {columns}


def _warn_of_unused_labels(arrays: Arrays, taken: Collection[str | None], rows: int) -> None:
    """Name the arrays, or a table's outer columns, that have a name or a whole number for each row."""
    unused = arrays.names_besides(taken)
    last_and_first = unused[-1:] + unused[:1]
    suspects = last_and_first if arrays.is_table else unused[:_MOST_ARRAYS_TO_INSPECT]

    like_labels = [name for name in dict.fromkeys(suspects) if _may_be_labels(arrays.load(name), rows)]
    if like_labels:
        names = " or ".join(like_labels[:3])
        log.warning("%s is imported without classes. If they are in %s, add `labels_key=`.", arrays.file, names)


def _may_be_labels(values: np.ndarray, rows: int) -> bool:
    if values.size != rows:
        return False
    return values.dtype.kind != "f" or bool((values == values.round()).all())


def _one_name_per_row(values: np.ndarray, rows: int, what: str, file: Path) -> list[str]:
    if _is_one_hot(values, rows):
        values = values.argmax(1)
    is_a_vector = rows == 1 or rows in values.shape
    if values.size != rows or not is_a_vector:
        raise InputError(
            f"{file} has {rows} rows of features but {what} of shape {values.shape}. "
            "There must be one for each row; if the images are in columns, transpose the features."
        )
    return [as_name(value) for value in values.ravel()]


def _is_one_hot(values: np.ndarray, rows: int) -> bool:
    has_several_columns = values.ndim == 2 and len(values) == rows and values.shape[1] > 1
    if not has_several_columns or values.dtype.kind not in _NUMERIC:
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())
