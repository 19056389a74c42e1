import pytest
from samples import unida

from unida import InputError, adapt, load
from unida.data.opening.image_options import ImageOptions


def test_the_demo_beats_source_only(tmp_path):
    try:
        ImageOptions().extractor()
    except InputError:
        pytest.skip("the default weights cannot be fetched")
    assert "H-score" in unida("demo").stdout
    run, images = load("runs/demo"), tmp_path / "cache/demo"
    plain = adapt(images / "icons", images / "drawings", "plain", method="source-only", report=False)
    assert run.metrics["h_score"] >= max(80, plain.metrics["h_score"] + 5)
    for name in set(run.classes) - set(run.absent_classes):
        own = [row["prediction"] for row in run.predictions if row["path"].startswith(f"{name}/")]
        assert own.count(name) > len(own) / 2
    assert run.absent_classes == ["house", "moon"] and not run.warnings and (run.path / "report.html").exists()
