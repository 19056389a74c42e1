"""A target that is too large to hold is fitted on a sample, and labelled in chunks."""

from pathlib import Path

import pytest
from samples import fill, write_attributes, write_store

from unida import adapt
from unida.heads.model import fitting, model
from unida.tasks import features


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(fitting, "HELD_WHOLE", 1000), monkeypatch.setattr(fitting, "SAMPLE", 400)
    monkeypatch.setattr(features, "HELD_WHOLE_BYTES", 0), monkeypatch.setattr(model, "_DECIDED_TOGETHER", 2)
    return write_store(Path("large"), [0, 1, 2, 3, 10, 11, 12], 2, 0.4, count=300)


def test_every_image_is_labelled_as_well_as_if_all_were_held(stores, large):
    table = write_attributes(Path("table.csv"), range(13))
    whole, run = (
        adapt(stores[0], large, f"run{n}", settings={"fit_on": n}, attributes=table, report=not n) for n in (9999, 0)
    )
    assert run.metrics["h_score"] >= whole.metrics["h_score"] - 0.5 > 95
    assert run.metrics["group_nmi"] > 99
    assert (run.path / "model.safetensors").stat().st_size < (whole.path / "model.safetensors").stat().st_size / 3
    assert run.predictions == [pytest.approx(row, abs=2e-4) for row in run.predict(large)]
    assert sum(note["images"] for note in run.groups) > 850


def test_answers_and_audits_reach_beyond_the_sample_and_on_into_an_update(stores, large):
    adapt(stores[0], large, "first", report=False).review("audit.csv", random=70)
    asked = fill("audit.csv", lambda path: f"c{int(path) // 300}" if int(path) < 1200 else "unknown")
    run = adapt(stores[0], large, "run", checked="audit.csv", min_precision=0.9, report=False)
    assert {row["path"] for row in run.predictions if row["status"] == "checked"} == {row["path"] for row in asked}
    assert sum(row["status"] == "sure" for row in run.predictions) == 2030
    week = write_store(Path("week"), [0, 1, 10], 3, 0.4, count=400)
    assert run.update(week, "next").metrics["h_score"] > 99


@pytest.mark.parametrize(("setting", "wanted"), [({"reject": 0.3}, 630), ({"expect_unknown": "0.2-0.45"}, 945)])
def test_a_share_holds_for_the_whole_target_and_not_only_for_the_sample(stores, large, setting, wanted):
    run = adapt(stores[0], large, "run", settings=setting | {"strictness": 0.9}, report=False)
    unknown = [row["prediction"] == "unknown" for row in run.predictions]
    assert sum(unknown) == wanted
    assert unknown == [row["prediction"] == "unknown" for row in run.predict(large)]
