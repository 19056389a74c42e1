"""Features made elsewhere, into a store: .npz, .npy, .safetensors and MATLAB .mat."""

import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import replacement
from .errors import InputError, some
from .locking import locked
from .store import Index, Store, is_store

FEATURE_SUFFIXES = (".npz", ".npy", ".safetensors", ".mat")
_BLOCK_BYTES = 4 << 20


def import_file(
    file: Path, out: Path, features_key: str | None, labels_key: str | None, paths_key: str | None
) -> Store:
    """A key left as None means `features`, `labels` or `paths`; the last two may then be absent."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    names, load = _open(file)

    def array(key: str | None, default: str, option: str) -> np.ndarray | None:
        matches = [name for name in names if name == key] or [n for n in names if n.lower() == (key or default).lower()]
        if not matches and key is None and default == "features" and len(names) == 1:
            matches = names
        if not matches:
            if key is None and default != "features":
                return None
            raise InputError(f"{file} has no array '{key or default}', only {some(names, 10)}. Name one with {option}.")
        try:
            return load(matches[0])
        except (ValueError, zipfile.BadZipFile, EOFError):
            raise InputError(
                f"'{matches[0]}' in {file} is damaged or holds pickled Python objects, which are never loaded. "
                "Save it as a plain array of numbers or strings, such as np.array(values, dtype=str)."
            ) from None

    features = array(features_key, "features", "--features-key")
    assert features is not None
    features = _checked_features(features, file)
    labels = _names(array(labels_key, "labels", "--labels-key"), len(features), "labels", file)
    paths = _names(array(paths_key, "paths", "--paths-key"), len(features), "paths", file)
    return write_features(out, features, labels, paths, origin=file)


def write_features(
    out: Path, features: np.ndarray, labels: list[str] | None, paths: list[str] | None, origin: Path
) -> Store:
    """Write (rows, views, dimension) features as a store with no provenance. `features` may be a memory map."""
    rows, views, dimension = features.shape
    paths = paths or [str(row) for row in range(rows)]
    step = min(rows, max(1, _BLOCK_BYTES // (4 * dimension)))
    digests, bad = [], []
    for start in range(0, rows, step):
        with np.errstate(over="ignore"):
            block = features[start : start + step].astype(np.float32)
        bad += (start + np.flatnonzero(~np.isfinite(block).all(axis=(1, 2)))).tolist()
        digests += [hashlib.sha256(row.tobytes()).digest()[:16] for row in block]
    if bad:
        named = [f"row {row}" + ("" if paths[row] == str(row) else f" ({paths[row]})") for row in bad]
        raise InputError(
            f"{origin} has NaN or infinite features in {some(named)}, counting from 0. Remove or fix them."
        )
    index = Index(paths, labels or [""] * rows, np.frombuffer(b"".join(digests), np.uint8).reshape(rows, 16))

    def create(path: Path) -> None:
        store = Store.create(path, index, views, dimension, step, recipe=None, root=None, skipped=[], file=origin.name)
        for block in range(store.block_count):
            store.write_block(block, features[store.span(block)].astype(np.float32))

    out = out.resolve()
    with locked(out):
        replacement.recover(out)
        if is_store(out) and Store(out).manifest.get("file") != origin.name:
            raise InputError(f"{out} already holds other features. Choose another --out, or remove it.")
        store = replacement.swap_in(out, create)
        replacement.finish(store)
    return store


def _open(file: Path) -> tuple[list[str], Callable[[str], np.ndarray]]:
    suffix = file.suffix.lower()
    if suffix not in FEATURE_SUFFIXES:
        raise InputError(f"{file} is not a kind of file that can be imported. Use {', '.join(FEATURE_SUFFIXES)}.")
    try:
        if suffix == ".safetensors":
            from safetensors.torch import load_file

            tensors = load_file(file)
            arrays = {name: (t.float() if t.is_floating_point() else t).numpy() for name, t in tensors.items()}
        elif suffix == ".mat":
            from scipy.io import loadmat

            arrays = {name: _from_matlab(value) for name, value in loadmat(file).items() if not name.startswith("__")}
        elif isinstance(loaded := np.load(file, mmap_mode="r", allow_pickle=False), np.ndarray):
            arrays = {"features": loaded}
        else:
            return list(loaded.files), loaded.__getitem__
    except NotImplementedError:
        raise InputError(f"{file} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from None
    except (MemoryError, PermissionError):
        raise
    except Exception:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{file} is damaged, is not a {suffix} file, or holds pickled objects. Save plain arrays in it again."
        ) from None
    return list(arrays), arrays.__getitem__


def _from_matlab(value: np.ndarray) -> np.ndarray:
    if hasattr(value, "toarray"):
        return value.toarray()
    if value.dtype == object:  # A cell array: each name sits in an array of its own.
        return np.array([" ".join(map(_as_name, np.ravel(cell).tolist())) for cell in value.ravel()])
    return value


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
    if values.size != rows or rows not in (*values.shape, 1):
        raise InputError(
            f"{file} has {rows} rows of features but {what} of shape {values.shape}. "
            "There must be one for each row; if the images are in columns, transpose the features."
        )
    return [_as_name(value) for value in values.ravel()]


def _as_name(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    return str(value).strip()
