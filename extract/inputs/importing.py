"""Features made elsewhere, into a store."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, log, some
from ..files.decoding import digest_of
from ..files.writing import locked
from ..images import digest_array
from ..stores import replacement
from ..stores.store import Store, index_checksum, is_store, read_manifest
from .array_files import LABEL_KEYS, PATH_KEYS, as_name, open_arrays
from .class_names import NO_LABEL

_BLOCK_BYTES = 4 << 20


def import_file(
    file: Path,
    out: Path,
    features_key: str | None = None,
    labels_key: str | None = None,
    paths_key: str | None = None,
    labels_file: Path | None = None,
    overwrite: bool = False,
) -> Store:
    """A key left as None means one of the usual names. Labels and paths may then be absent."""
    arrays = open_arrays(file)
    label_arrays = open_arrays(labels_file) if labels_file else arrays
    labelled = label_arrays.find(labels_key, LABEL_KEYS, "`labels_key=`")
    if labels_file and labelled is None:
        labelled = label_arrays.only("labels", "`labels_key=`")
    named = arrays.find(paths_key, PATH_KEYS, "`paths_key=`")
    taken = {named, None if labels_file else labelled}
    key, features = arrays.features(features_key, taken)
    features = _checked_features(features, file)
    labels, paths = (None if k is None else a.load(k) for a, k in ((label_arrays, labelled), (arrays, named)))
    counts = {values.size for values in (labels, paths) if values is not None}
    if arrays.may_be_in_columns and features.shape[1] == 1 and counts == {features.shape[2]} - {len(features)} != set():
        features = features.transpose(2, 1, 0)
    if labels is None and (spare := arrays.like_labels(taken | {key}, len(features))):
        log.warning(
            "%s is imported without classes. If they are in %s, add `labels_key=`.", file, " or ".join(spare[:3])
        )
    rows = len(features)
    labels_ = _names(labels, rows, "labels", labels_file or file)
    paths_ = _names(paths, rows, "paths", file)
    labels_ = labels_ and ["" if label.lower() in NO_LABEL else label for label in labels_]
    return write_features(out, features, labels_, paths_, file, key, overwrite)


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
    paths = paths or [str(row) for row in range(rows)]
    step = min(rows, max(1, _BLOCK_BYTES // (4 * dimension)))
    digests = []
    bad = []
    for start in range(0, rows, step):
        with np.errstate(over="ignore"):
            block = features[start : start + step].astype(np.float32)
        bad += (start + np.flatnonzero(~np.isfinite(block).all(axis=(1, 2)))).tolist()
        digests += [digest_of(row.tobytes()) for row in block]
    if bad:
        named = [f"row {row}" + ("" if paths[row] == str(row) else f" ({paths[row]})") for row in bad]
        raise InputError(
            f"{origin} has NaN or infinite features in {some(named)}, counting from 0. Remove or fix them."
        )
    index = paths, labels or [""] * rows, digest_array(digests)
    source = [str(origin.resolve()), key]

    def create(path: Path) -> None:
        manifest: dict[str, Any] = {"recipe": None, "root": None, "skipped": [], "file": origin.name, "origin": source}
        store = Store.create(path, *index, views, dimension, step, **manifest)
        for block in range(store.block_count):
            store.write_block(block, features[store.span(block)].astype(np.float32))

    out = out.resolve()
    with locked(out):
        replacement.recover(out, overwrite)
        if is_store(out):
            held = read_manifest(out)
            if not (overwrite or held.get("origin") == source or held["index"] == index_checksum(*index)):
                raise InputError(f"{out} already holds other features. Choose another `out=`, or add `overwrite=True`.")
        store = replacement.swap_in(out, create)
        replacement.finish(store)
    return store


def _checked_features(features: np.ndarray, file: Path) -> np.ndarray:
    while features.ndim > 2 and features.shape[-1] == 1:  # Pooled maps are often saved as (rows, dimension, 1, 1).
        features = features[..., 0]
    if features.dtype.kind not in "fiub" or features.ndim not in (2, 3) or not features.size:
        raise InputError(
            f"The features in {file} are {features.dtype} of shape {features.shape}. "
            "They must be numbers, as images × dimension or images × views × dimension."
        )
    return features[:, None] if features.ndim == 2 else features


def _names(values: np.ndarray | None, rows: int, what: str, file: Path) -> list[str] | None:
    if values is None:
        return None
    several_columns = values.ndim == 2 and len(values) == rows < values.size and values.dtype.kind in "fiub"
    if several_columns and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)  # One-hot labels.
    if values.size != rows or rows not in (*values.shape, 1):
        raise InputError(
            f"{file} has {rows} rows of features but {what} of shape {values.shape}. "
            "There must be one for each row; if the images are in columns, transpose the features."
        )
    return [as_name(value) for value in values.ravel()]
