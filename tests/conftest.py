import os
import shutil
import sys
from collections import Counter
from contextlib import redirect_stderr, suppress
from pathlib import Path

import pytest
import torch
from samples import write_backbone, write_images, write_store

from unida import adapt, load


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see the GPU; add -m gpu for those that need it")
    parser.addoption("--slow", action="store_true", help="also run the slowest tests and cases")


def pytest_configure(config):
    if not config.getoption("--gpu"):  # Many tests compare end-to-end runs bit for bit, which only a CPU repeats.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # absl, which TensorBoard brings, holds on to the stderr of its import, and closes it if a library sets logging up
    # while stderr is another. That must not be pytest's own file, or every later test in the process fails.
    with redirect_stderr(sys.__stderr__), suppress(ImportError):
        import absl.logging  # noqa: F401
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, as have the processes that it starts.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)  # These are slow, so they must not be last.
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device, and --gpu"))
    if not config.getoption("--slow"):
        skip_the_slow_cases(items)


def skip_the_slow_cases(items):
    cases = Counter()
    for item in items:
        if slow := item.get_closest_marker("slow"):
            cases[item.function] += 1
            if cases[item.function] > slow.kwargs.get("after", 0):
                item.add_marker(pytest.mark.skip(reason="needs --slow"))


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


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Gives a function that opens a file or an address in a new tab. A script's error or dialogue fails the test."""
    context, problems = browser.new_context(), []
    context.set_default_timeout(20_000)

    def opened(file, width=1280, height=900):
        page = context.new_page()
        page.on("dialog", problems.append)
        page.on("pageerror", problems.append)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(file if str(file).startswith("http") else Path(file).resolve().as_uri())
        return page

    yield opened
    context.close()
    assert not problems


@pytest.fixture
def on_images(folders, backbone):
    options = {"backbone": backbone, "precision": "fp32", "report": False}
    return lambda out, **more: adapt(*folders, out, **options | more)


@pytest.fixture
def truth(stores):
    """The right answer for each path of the target store."""
    labels = dict(zip(load(stores[1]).paths, load(stores[1]).labels, strict=True))
    return lambda path: labels[path] if len(labels[path]) == 2 else "unknown"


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
