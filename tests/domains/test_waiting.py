"""How long a command says that it will take."""

import re

import pytest
from samples import unida, write_backbone

from unida.domains import waiting
from unida.system.progress import duration


@pytest.mark.parametrize(
    ("seconds", "words"), [(2, "10 seconds"), (44, "40 seconds"), (200, "3 minutes"), (9000, "2.5 hours")]
)
def test_a_duration_in_words(seconds, words):
    assert duration(seconds) == words


def test_the_time_is_told_once_for_both_domains_and_all_backbones(folders, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "_multiply_adds", lambda part: 3e11)
    monkeypatch.setattr(waiting, "_rate", lambda device, precision: 1e10)  # So each pass takes half a minute.
    other = write_backbone(tmp_path / "other", seed=1)

    def told(*given):
        return re.findall(r"Up to (\d+) images .* roughly (.*)\.", unida(*given).stderr)

    given = "adapt", *folders, "--no-report", "--overwrite", "--out", "run", "--backbone"
    assert told("extract", folders[0], "--out", "s.zarr", "--backbone", backbone, "--views", 3) == [
        ("32", "48 minutes")
    ]
    assert told(*given, backbone) == [("64", "32 minutes")]
    assert told(*given, backbone) == []
    assert told(*given, f"{backbone}+{other}", "--refine") == [("64", "1.6 hours")]


def test_a_short_job_is_not_announced(folders, backbone):
    assert "roughly" not in unida("adapt", *folders, "--no-report", "--out", "run", "--backbone", backbone).stderr
