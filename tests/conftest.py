import os
import sys

import pytest
import torch
from samples import write_backbone, write_images, write_store


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, as have the processes that it starts.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def own_cache_and_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone") / "tiny")


@pytest.fixture
def folders(tmp_path):
    """A source and a target that share red, green and blue."""
    source = write_images(tmp_path / "source", ["red", "green", "blue", "black"], 8)
    return source, write_images(tmp_path / "target", ["red", "green", "blue", "yellow"], 8, seed=1)


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """A source with c0 to c5, and a target with c0 to c3 and c10 to c12."""
    folder = tmp_path_factory.mktemp("stores")
    return write_store(folder / "a.zarr", range(6), 1), write_store(folder / "b.zarr", [0, 1, 2, 3, 10, 11, 12], 2, 0.4)


@pytest.fixture
def own_modules(tmp_path, monkeypatch):
    """Gives a function that forgets the modules that a test wrote, as a new process would. It is called at the end."""

    def forget():
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield forget
    forget()
