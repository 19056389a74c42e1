from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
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
        ("a.mat", lambda file, arrays: savemat(file, {name: array.T for name, array in arrays.items()})),
        ("a.pt", lambda file, arrays: torch.save({name: torch.tensor(array) for name, array in arrays.items()}, file)),
        ("a.h5", lambda file, arrays: h5py.File(file, "w").update(arrays)),
        ("a.safetensors", lambda file, arrays: save_file(arrays, file)),
    ],
)
def test_named_arrays_with_numeric_labels(name, save):
    save(name, {"fts": FEATURES, "y": np.array([1.0, 10.0, 1.0])})
    assert "--features-key" in refusal("import", name, "--out", "s.zarr")
    unida("import", name, "--out", "s.zarr", "--features-key", "fts", "--labels-key", "y")
    assert load("s.zarr").labels == ["1", "10", "1"]
    assert (load("s.zarr").features[:, 0] == FEATURES).all()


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


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0.0,1,2,3,1.0\n4,5,6,7,10.0\n8,9,10,11,1.0\n", ["--labels-key", "-1"]),
        ("1 0 1 2 3\n10 4 5 6 7\n1 8 9 10 11\n", ["--labels-key", "0"]),
        ("Features\n\nLabel;a;b;c;d;\n1;0,0;1;2;3;\n10;4,0;5;6;7;\n;;;;;\n1;8,0;9;10;11;\n", []),
        (",0,1,2,3,y\n0,0,1,2,3,1\n1,4,5,6,7,10\n2,8,9,10,11,1\n", ["--labels-key", "y"]),
        ("path\t0\t1\t2\t3\tclass\na\t0\t1\t2\t3\t1\nb\t4\t5\t6\t7\t10\nc\t8\t9\t10\t11\t1", []),
        ("0,1,2,3\n0,1,2,3\n4,5,6,7\n8,9,10,11\n", ["--labels", "labels.txt"]),
    ],
)
def test_tables_of_features(text, options):
    Path("a.csv").write_text(text)
    Path("labels.txt").write_text("1\n10\n1\n")
    unida("import", "a.csv", "--out", "s.zarr", *options)
    assert load("s.zarr").labels == ["1", "10", "1"]
    assert (load("s.zarr").features[:, 0] == FEATURES).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1,2,3\n4,5\n", "line 2"), ("1.5,2,3\n4,5,6\n7,x,9\n", "line 3: 'x'"), ("1,2,cat\n4,5,dog\n", "--labels-key")],
)
def test_a_bad_table_of_features_names_the_cause(text, cause):
    Path("a.csv").write_text(text)
    assert cause in refusal("import", "a.csv", "--out", "s.zarr")


@pytest.mark.parametrize("columns", [{"emb": list(FEATURES)}, dict(zip("abcd", FEATURES.T, strict=True))])
def test_parquet_with_one_column_of_vectors_or_many_of_numbers(columns):
    pyarrow.parquet.write_table(pyarrow.table(columns | {"label": ["cat", None, "dog"]}), "a.parquet")
    unida("import", "a.parquet", "--out", "s.zarr")
    assert load("s.zarr").labels == ["cat", "", "dog"]
    assert (load("s.zarr").features[:, 0] == FEATURES).all()


def test_labels_in_a_second_file():
    torch.save(torch.tensor(FEATURES), "a.pth")
    torch.save(torch.tensor([2, 0, 2]), "y.pth")
    unida("import", "a.pth", "--labels", "y.pth", "--out", "s.zarr")
    assert load("s.zarr").labels == ["2", "0", "2"]


def test_an_array_that_may_hold_the_labels_is_named():
    np.savez("b.npz", features=FEATURES, gnd=[2, 0, 2])
    assert "in gnd, add --labels-key" in unida("import", "b.npz", "--out", "t.zarr").stderr
