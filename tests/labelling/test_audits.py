"""An audit keeps its worth, whatever comes after it."""

from pathlib import Path

import pytest
from label_server import truth_of
from samples import fill, rows_of, write_backbone, write_images

from unida import adapt


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A run on 320 images, a quarter of them of a new class."""
    folder = tmp_path_factory.mktemp("large")
    source = write_images(folder / "source", ["red", "green", "blue", "black"], 8)
    target = write_images(folder / "target", ["red", "green", "blue", "yellow"], 80, seed=3)
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("UNIDA_CACHE", str(folder / "cache"))
        return adapt(source, target, folder / "first", backbone=write_backbone(folder / "tiny"), report=False)


def test_an_audit_is_measured_by_the_run_and_skipping_in_it_is_said(large, open_page):
    page = open_page(large)
    page.answer_rightly(4)
    assert page.measured() is None
    first = page.see({"kind": "audit"}, name="audit")
    page.see({"kind": "skip", "images": [first["images"][0]["id"]], "in_audit": True})
    audit = page.answer_rightly(149)
    assert "in_audit" not in page.view
    second = page.server.saved()
    measured = page.measured()
    assert measured["right"] == 149
    assert measured["audited"] == 149
    assert page.overview["audit_skipped"] == 1
    assert measured["sure"] > 0
    assert measured["sure"] == sum(row["status"] == "sure" for row in second.predictions)
    assert "1 image without a label" in second.summary()

    table = "second/labelling/checked.csv"
    assert {row["path"] for row in rows_of(table) if row["sample"] == "random"} == set(audit)
    assert large.update(out="same", checked=table, min_precision=0.95, report=False).predictions == second.predictions


def test_an_audit_that_is_stopped_has_a_result_and_the_next_adds_to_it(large, open_page):
    page = open_page(large)
    page.see({"kind": "audit"}, name="audit")
    page.see({"kind": "stop"})
    assert "no result" in page.notice
    page.audit(20)
    put_off = page.view["images"]
    page.see({"kind": "stop"})
    assert page.measured()["audited"] == 20
    assert page.measured()["needed"] == 59
    assert page.overview["audit"] is None
    assert page.see({"kind": "audit"}, name="audit")["images"] == put_off

    page.answer_rightly(150)
    assert page.measured()["audited"] == 170
    assert page.measured()["sure"] == 150
    page.audit()
    assert page.measured()["audited"] == 213  # Two thirds of the target.
    assert page.measured()["sure"] == 107
    assert page.overview["audit_size"] == 0


def test_the_page_says_beforehand_how_many_answers_leave_the_audit_and_they_stay_labels(large, open_page):
    page = open_page(large)
    given = page.audit(100)
    count = 100
    page.see({"kind": "stop"})
    for name in ["questions"] * 6 + ["grids"] * 2:
        count -= len(page.see(name=name)["covers"])
        given |= page.answer_rightly()
        assert page.overview["audited"] == count
    assert 60 < count < 95
    second = page.server.saved()
    assert f"By an audit of {count} random images" in second.summary()
    assert f"{100 - count} answers left the audit" in second.summary()
    assert {row["path"]: row["prediction"] for row in second.predictions if row["status"] == "checked"} == given


def test_what_is_chosen_does_not_depend_on_the_audit(large, open_page):
    plain = open_page(large, "plain")
    audited = open_page(large, "audited")
    for page in (plain, audited):
        page.answer_rightly(5)
    audited.audit(60, truth=lambda image: "black")  # However misleading its answers are.
    audited.see({"kind": "stop"})
    for turn in range(4):
        grid = audited.see(name="grids", page=turn)
        chosen = {*grid["covers"], *(image["id"] for image in grid["images"])}
        assert {image["id"] for image in plain.see(name="grids", page=turn)["images"]} <= chosen
    question = audited.see(name="questions")
    first_choice = [*question["covers"], question["images"][0]["id"]][0]
    assert first_choice == plain.see(name="questions")["images"][0]["id"]


def test_the_next_day_has_the_audit_the_sure_images_and_the_unknown_answers(large, open_page):
    def without_yellow(image):
        return truth_of(image).replace("yellow", "unknown")

    page = open_page(large)
    unknown = list(page.audit(truth=without_yellow).values()).count("unknown")
    measured = page.measured()
    second = page.server.saved()
    page = open_page(second, "third")
    assert page.measured() == measured
    assert measured["sure"] > 0
    assert page.overview["may_reopen"] == {"answers": unknown, "audited": unknown}

    page.see(name="grids", of_class="unknown")
    covered = len(page.view["covers"])
    page.answer("yellow")
    assert page.overview["reopened"] == unknown
    assert "gave way" in page.server.saved().summary()
    for _ in range(2):
        assert page.view["reopened"]
        page.answer_rightly()
    assert page.overview["reopened"] == 0
    assert page.measured()["audited"] == 150 - covered


def test_an_audit_from_a_review_goes_on_on_the_page(large, open_page):
    rows = large.review("audit.csv", random=70)
    Path("filled.csv").write_text(
        "path,label,sample\n" + "".join(f"{row['path']},new:{truth_of(row)},random\n" for row in rows)
    )
    page = open_page(large.update(out="audited", checked="filled.csv", min_precision=0.9, report=False))
    page.audit(10)
    assert page.measured()["audited"] == 80
    assert page.measured()["precision"] == 0.9


def test_a_review_after_an_audit_chooses_blind_to_it_and_says_what_leaves_it(large, open_page, caplog):
    page = open_page(large)
    page.answer_rightly(5)
    plain = [row["fingerprint"] for row in page.server.saved().review("plain.csv", count=60)]
    page.audit(100, truth=lambda image: "black")  # However misleading its answers are.
    audited = page.server.saved()
    with caplog.at_level("INFO"):
        rows = audited.review("blind.csv", count=10)
    chosen = []
    for row in rows:
        chosen += [*row["covers"].split(), row["fingerprint"]]
    assert chosen == plain[: len(chosen)]
    left = 110 - len(chosen)
    assert left < 100
    assert f"which then has {left}." in caplog.text
    fill("blind.csv", lambda path: "black")
    assert audited.update(out="third", checked="blind.csv", report=False).stored.record.checked.audited == left
