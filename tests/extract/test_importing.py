import numpy as np
import pytest
from safetensors.numpy import save_file
from samples import refusal, unida
from scipy.io import savemat

from unida import load

FEATURES = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda file, arrays: np.savez(file, **arrays)),
        ("a.mat", savemat),
        ("a.safetensors", lambda file, arrays: save_file(arrays, file)),
    ],
)
def test_named_arrays_with_numeric_labels(name, save):
    save(name, {"fts": FEATURES, "y": np.array([1.0, 10.0, 1.0])})
    assert "--features-key" in refusal("import", name, "--out", "s.zarr")
    unida("import", name, "--out", "s.zarr", "--features-key", "fts", "--labels-key", "y")
    assert load("s.zarr").labels == ["1", "10", "1"] and (load("s.zarr").features[:, 0] == FEATURES).all()


def test_a_bare_array_with_views():
    np.save("a.npy", np.stack([FEATURES, -FEATURES], axis=1))
    assert "3 images × 2 views × 4" in unida("import", "a.npy", "--out", "s.zarr").stdout


def test_a_matlab_cell_array_of_names():
    savemat("a.mat", {"features": FEATURES, "labels": np.array(["cat", "sea lion", "cat"], dtype=object)})
    unida("import", "a.mat", "--out", "s.zarr")
    assert load("s.zarr").labels == ["cat", "sea lion", "cat"]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": np.where(FEATURES == 5, np.nan, FEATURES), "paths": ["a", "b", "c"]}, "row 1 (b)"),
        ({"features": FEATURES, "labels": [1, 2]}, "3 rows of features but labels of shape (2,)"),
        ({"features": FEATURES, "labels": np.array([{}, {}, {}])}, "pickled"),
        ({"features": FEATURES[0]}, "shape (4,)"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, arrays, cause):
    np.savez("a.npz", **arrays)
    assert cause in refusal("import", "a.npz", "--out", "s.zarr")
    assert not (tmp_path / "s.zarr").exists()


def test_stores_of_different_dimensions_are_not_paired(stores):
    np.save("a.npy", FEATURES)
    unida("import", "a.npy", "--out", "s.zarr")
    assert "dimension 48" in refusal("adapt", stores[0], "s.zarr", "--out", "run")
