"""The folders stay small, and what has moved can still be imported from where it was."""

import importlib
import subprocess
import sys
from collections import Counter

import pytest
from samples import ROOT


def test_no_folder_has_more_than_fifteen_modules():
    tops = ("app", "extract", "heads", "retrieval", "scripts", "tests")
    sizes = Counter(file.parent for top in tops for file in (ROOT / top).rglob("[!_]*.py"))
    assert max(sizes.values()) <= 15, sizes.most_common(1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("heads.head", "heads.core.head"),
        ("heads.settings", "heads.core.settings"),
        ("heads.model", "heads.fitted.model"),
        ("extract.store", "extract.stores.store"),
        ("runs.experiment", "runs.identity.experiment"),
    ],
)
def test_a_released_path_gives_the_module_that_moved(old, new):
    assert importlib.import_module(f"unida.{old}") is importlib.import_module(f"unida.{new}")


def test_a_released_path_works_as_a_programs_first_import_and_a_wrong_one_fails():
    program = "from unida.heads.errors import MethodError\nimport unida.heads.nothing"
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert failed.stderr.endswith("No module named 'unida.heads.nothing'\n")
