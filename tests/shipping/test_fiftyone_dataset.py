import pytest


def test_a_run_as_a_fiftyone_data_set(on_images, monkeypatch):
    monkeypatch.setenv("FIFTYONE_DO_NOT_TRACK", "true")
    pytest.importorskip("fiftyone")
    run = on_images("run", reject=0.25)
    dataset = run.to_fiftyone()
    for field, key in (("prediction.label", "prediction"), ("unknown_score", "unknown_score"), ("group", "group")):
        assert dataset.values(field) == [row[key] for row in run.predictions]
    assert dataset.load_brain_results("map").points.shape == (32, 2)
    lacks_confidence = [value is None for value in dataset.values("prediction.confidence")]
    assert lacks_confidence == [row["prediction"] == "unknown" for row in run.predictions]
