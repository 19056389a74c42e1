import re
import shlex
from pathlib import Path

import pytest
from samples import ROOT, refusal, unida

from unida import InputError, adapt, load
from unida.backbones.options import ImageOptions


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """One for both tests, which extract the same images."""
    folder = tmp_path_factory.getbasetemp() / "demo-cache"
    monkeypatch.setenv("UNIDA_CACHE", str(folder))
    try:
        ImageOptions().extractor()
    except InputError:
        pytest.skip("the default weights cannot be fetched")
    return folder


def lines_without_numbers(text):
    """Counts may differ by an image or two with the processor's rounding."""
    return set(re.sub(r"\d+", "N", text).splitlines())


@pytest.mark.slow
def test_the_tutorial_prints_what_it_says(cache):
    shown = ""
    quoted = 0
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S):
        if kind == "sh":
            shown = unida(*shlex.split(text)[1:]).stdout
        elif kind == "csv":
            Path("labelled.csv").write_text(text)
        elif kind == "text":
            quoted += 1
            assert lines_without_numbers(text) <= lines_without_numbers(shown)
    assert quoted == 2
    assert ",spiral,spiral," in Path("new.csv").read_text()
    assert "would be lost" in refusal("demo", "--draw", "shapes")


def test_the_demo_beats_source_only(cache):
    assert "H-score" in unida("demo").stdout
    run = load("runs/demo")
    images = cache / "demo"
    plain = adapt(images / "icons", images / "drawings", "plain", method="source-only", report=False)
    assert run.metrics["h_score"] >= 80
    assert run.metrics["h_score"] >= plain.metrics["h_score"] + 5
    for name in set(run.classes) - set(run.absent_classes):
        own = [row["prediction"] for row in run.predictions if row["path"].startswith(f"{name}/")]
        assert own.count(name) > len(own) / 2
    assert run.absent_classes == ["house", "moon"]
    assert not run.warnings
    assert (run.path / "report.html").exists()
