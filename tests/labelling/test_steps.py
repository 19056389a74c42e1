"""Questions, grids and classes, asked of the server as the page asks."""

import shutil
from pathlib import Path

import pytest
from label_server import Tab, truth_of
from samples import write_images

from unida.labelling.views import SLIPS


def table_of(run):
    return (run.path / "predictions.csv").read_text()


def ids(view):
    return {image["id"] for image in view["images"]}


@pytest.mark.parametrize("options", [{}, {"method": "mlnet", "settings": {"steps": 20}}])
def test_the_new_run_is_the_update_with_the_same_answers_and_is_what_the_page_showed(on_images, open_page, options):
    run = on_images("first", **options)
    page = open_page(run)
    given = page.answer_rightly(6)
    Path("same.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in given.items()))
    second = page.server.saved()
    assert table_of(second) == table_of(run.update(out="third", checked="same.csv", report=False))
    assert page.sizes() == {"red": 8, "green": 8, "blue": 8, "yellow": 8}
    assert all(row["prediction"] == truth_of(row) for row in second.predictions)
    assert second.metrics["known_accuracy"] == 100
    assert second.metrics["unknown_accuracy"] is None


def test_a_run_that_never_rejects_offers_no_grid_of_unknowns(on_images, open_page):
    page = open_page(on_images("first", reject="never"))
    page.answer_rightly(1)
    assert "unknown" not in {page.see(name="grids", page=turn)["likely"][0][0] for turn in range(6)}


def test_a_group_of_unknowns_is_named_on_a_grid_and_what_was_taken_out_is_asked_about(on_images, open_page):
    page = open_page(on_images("first", reject=0.25))
    grid = page.see(name="grids", of_class="unknown")
    out, *kept = grid["images"]
    assert grid["likely"][0][0] == "unknown"
    assert set(map(truth_of, grid["images"])) == {"yellow"}
    asked = page.answer("lemon", [out])
    assert asked["images"] == [out]
    assert "lemon" not in [name for name, _ in asked["likely"]]
    assert len(kept) > 3
    assert page.overview["answered"] == len(kept)
    assert page.sizes()["lemon"] >= len(kept)


def test_each_tab_gets_its_own_images_until_it_is_closed(on_images, open_page):
    first = open_page(on_images("first"))
    second = Tab(first.server, "two")
    assert not ids(first.view) & ids(second.view)
    held = ids(first.see(name="grids", of_class="red"))
    assert not held & ids(second.see(name="grids", of_class="red"))
    first.post({"kind": "leave"})
    assert ids(second.see(name="grids", of_class="red")) == held
    second.see({"kind": "audit"}, name="audit")
    assert not ids(first.see(name="audit")) & ids(second.view)


def test_the_strays_of_a_grid_and_the_last_step_belong_to_their_tab(on_images, open_page):
    first = open_page(on_images("first"))
    second = Tab(first.server, "two")
    stray = first.see(name="grids")["images"][0]
    first.answer("red", [stray])
    assert second.overview["undo"] is None
    assert stray["id"] not in ids(second.see())
    second.answer_rightly()
    first.see()
    assert first.overview["undo"]["step"] == 0
    assert second.overview["undo"]["step"] == 1


def test_no_tab_replaces_an_answer_that_it_has_not_seen(on_images, open_page):
    first = open_page(on_images("first"))
    second = Tab(first.server, "two")
    image, *_ = first.see(name="grids", of_class="red")["images"]
    second.see(image=image["id"])
    late = second.answering("green")
    second.answer("black")
    first.answer("red")
    assert "1 of those otherwise" in first.notice
    assert "has just answered 'black'" in first.refusal(late)
    assert first.see(image=image["id"])["given"] == "black"
    first.answer("green")
    assert first.see(image=image["id"])["given"] == "green"
    assert "no class 'gone'" in first.refusal(first.answering("gone", is_new=False))


def test_copies_are_asked_about_once_and_every_image_is_reached(folders, on_images, open_page):
    for number in range(5):
        shutil.copy(folders[1] / "red/000.png", folders[1] / f"red/copy{number}.png")
    page = open_page(on_images("first"))
    seen = []
    while page.view["kind"] != "done":
        seen += page.answer_rightly()
    assert len(seen) == 32
    assert len(set(seen)) == 32
    assert page.overview["answered"] == 37
    assert page.overview["images"] == 37
    assert "You can finish" in page.overview["advice"]
    assert "Too few images" in page.refusal({"kind": "audit"})


def test_a_slip_is_shown_and_can_be_changed(on_images, open_page):
    page = open_page(on_images("first"))
    slip, *others = page.see(name="grids", of_class="red")["images"]
    page.answer("red", [slip, *others[4:]])
    assert not page.overview["slips"]
    page.answer("blue")
    (shown,) = page.see(name="answers", of_class=SLIPS)["images"]
    assert shown["id"] == slip["id"]
    assert shown["label"] == "blue"
    assert shown["instead"] == "red"
    assert page.see(name="answers", image=slip["id"])["given"] == "blue"
    page.answer("red")
    assert page.overview["slips"] == 0
    assert page.overview["answered"] == 5


def test_classes_of_the_source_and_of_earlier_answers_are_renamed_and_merged(on_images, open_page):
    Path("first.csv").write_text("path,label\nyellow/000.png,lemon\nyellow/001.png,lemon\n")
    run = on_images("first", checked="first.csv")
    page = open_page(run)
    for old, name in (("lemon", "=gold"), ("red", "Warm"), ("green", "BLUE")):
        page.see({"kind": "rename", "old": old, "name": name})
    assert page.sizes() == {"Warm": 8, "blue": 16, "=gold": 8}
    second = page.server.saved()
    assert second.classes == ["Warm", "black", "blue"]
    assert second.new_classes == ["=gold"]
    rename = {"lemon": "=gold", "red": "Warm", "green": "blue"}
    assert table_of(second) == table_of(run.update(out="third", rename=rename, report=False))
    page.see({"kind": "rename", "old": "black", "name": "blue"})
    assert "needs two" in page.refusal({"kind": "rename", "old": "Warm", "name": "blue"})
    assert "meaning of its own" in page.refusal({"kind": "rename", "old": "=gold", "name": "unknown"})


def test_a_name_that_cannot_be_a_new_class_is_refused_and_leaves_nothing(on_images, open_page):
    page = open_page(on_images("first"))
    for name in ("", " ", "Unknown", "unknown-3", "new:x", "a\0b", "x" * 101, "RED"):
        assert "Choose another" in page.refusal({"kind": "add", "name": name})
    page.counts()
    assert not Path("second").exists()


def test_answers_about_an_earlier_week_teach_the_page(on_images, open_page):
    Path("first.csv").write_text("path,label\nyellow/000.png,lemon\nyellow/001.png,lemon\n")
    week = write_images(Path("week"), ["red", "yellow"], 8, seed=2)
    page = open_page(on_images("first", checked="first.csv").update(week, "week2", report=False))
    assert page.see(name="answers")["images"] == []
    assert page.sizes() == {"red": 8, "lemon": 8}


def test_a_target_that_is_too_large_to_hold_is_counted_from_a_sample_and_keeps_its_audit(
    on_images, open_page, monkeypatch
):
    monkeypatch.setattr("unida.labelling.images.HELD_WHOLE", 16)
    page = open_page(on_images("first"))
    page.audit()
    assert not page.counts()["exact"]
    assert sum(page.sizes().values()) == 32
    assert page.server.saved().stored.record.checked.audited == 8
    assert page.measured()["audited"] == 8
