import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from samples import (
    contents,
    fill,
    refusal,
    unida,
    write_attributes,
    write_images,
    write_store,
)

from unida import adapt, load
from unida.backbones.options import ImageOptions
from unida.fitting.parent import Parent
from unida.runs import memory

FORMATS = Path(__file__).parent.parent / "formats"


def predicted(rows):
    return [row["prediction"] for row in rows]


@pytest.fixture
def taught(on_images):
    """A run that was told that yellow is lemon."""
    Path("first.csv").write_text("path,label\nyellow/000.png,lemon\nred/000.png,red\n")
    return on_images("first", checked="first.csv", report=True, with_weights=True)


def test_next_week_needs_no_earlier_file_and_leaves_the_parent_alone(taught, folders, backbone, monkeypatch):
    before, kept = contents(taught.path), shutil.copy(folders[1] / "yellow/000.png", "kept.png")
    for folder in (*folders, "cache"):
        shutil.rmtree(folder)
    Path("first.csv").unlink()
    week = write_images(Path("week"), ["red", "green", "yellow", "cyan"], 8, seed=2)
    monkeypatch.setattr("unida.backbones.loading.find_backbone", None)  # As if there were no network.
    shown = unida("update", "first", week, "--out", "second")
    assert "32 images, 32 extracted now" in shown.stderr
    assert contents(taught.path) == before
    shutil.move("second", "elsewhere"), shutil.rmtree("first")
    run = load("elsewhere")
    assert [set(predicted(run.predictions[start : start + 8])) for start in (8, 16, 24)] == [
        {"green"},
        {"red"},
        {"lemon"},
    ]
    assert run.predictor()(kept)["status"] == "checked"
    assert len(run.review("check.csv", count=3)) == 3
    page = (run.path / "report.html").read_text()
    for line in ("blue from 25% to 0%", "Of your 2 earlier answers, 0 would flip", "and for 2 of earlier targets"):
        assert line in shown.stdout
        assert line in page
    assert 'class="source"><img' in page


def test_answers_alone_give_what_adapting_again_gives_and_a_later_one_corrects(taught, on_images, folders):
    Path("second.csv").write_text("path,label\nred/000.png,blue\ngreen/000.png,green\n")
    again = on_images("again", checked=["first.csv", "second.csv"])
    shutil.rmtree(folders[1]), shutil.rmtree("cache")
    run = taught.update(out="second", checked="second.csv", report=False)
    assert run.predictions == [pytest.approx(row, abs=0.03) for row in again.predictions]
    assert "Later answers corrected 1 earlier one" in run.summary()
    assert run.metrics["h_score"] == again.metrics["h_score"]


def test_last_weeks_review_goes_with_this_weeks_images_though_the_names_are_the_same(taught):
    week = write_images(Path("week"), ["red", "green"], 8, seed=2)
    taught.review("check.csv", count=30)
    fill("check.csv", lambda path: "black" * (path == "green/001.png"))
    run = taught.update(week, "second", checked="check.csv", report=False)
    assert not any(row["status"] for row in run.predictions)
    assert run.stored.record.checked.remembered == 3
    Path("typed.csv").write_text("path,label\ngreen/002.png,green\n")
    assert "could be any of several" in refusal("update", "first", week, "--checked", "typed.csv", "--out", "third")
    Path("typed.csv").write_text("path,label\nweek/green/002.png,green\n")
    assert taught.update(week, "third", checked="typed.csv", report=False).predictions[2]["status"] == "checked"


def week_of(number, classes=(0, 1, 2, 3, 10, 11, 12), count=25):
    return write_store(Path(f"week{number}"), classes, 10 + number, 0.4, count)


def test_a_class_that_is_added_later_finds_the_images_that_were_rightly_unknown(stores):
    Path("old.csv").write_text("path,label\n" + "".join(f"{row},unknown\n" for row in range(100, 175, 3)))
    first = adapt(*stores, "first", checked="old.csv", report=False)
    run = first.update(
        week_of(2, (0, 10, 11, 20)), "second", add_source=write_store(Path("more"), [10], 5), report=False
    )
    assert predicted(run.predictions)[25:75] == ["c10"] * 25 + ["unknown"] * 25
    assert "New classes: c10" in run.summary()
    assert "9 answers of unknown gave way" in run.summary()
    assert run.stored.record.changes.new_groups == [run.predictions[-1]["group"]]


def test_sure_is_only_said_of_the_images_that_an_audit_covers(stores, truth):
    adapt(*stores, "first", report=False).review("audit.csv", random=60)
    fill("audit.csv", truth)
    audited = load("first").update(out="audited", checked="audit.csv", min_precision=0.9, report=False)
    assert {row["status"] for row in audited.predict(stores[1])} == {"checked", "sure"}
    shown = unida("predict", "audited", week_of(2), "--out", "new.csv")
    assert "covers only the images that were audited" in shown.stderr
    assert ",sure," not in Path("new.csv").read_text()
    later = audited.update("week2", "later", min_precision=0.9, report=False)
    assert {row["status"] for row in later.predictions} == {"unaudited"}
    assert "promises nothing" in later.summary()
    assert "interval" not in audited.update("week2", "plain", report=False).summary()


def test_what_is_stored_stops_growing(stores):
    run, sizes = adapt(*stores, "run0", report=False), []
    for week in range(1, 7):
        run = run.update(week_of(week), f"run{week}", report=False)
        sizes.append(sum(map(len, contents(run.path).values())))
    assert max(sizes[2:]) < 1.02 * sizes[2]
    assert run.metrics["h_score"] > 95


def test_a_target_that_is_larger_than_the_memory_is_read_from_its_store(stores, truth, monkeypatch):
    monkeypatch.setattr(memory, "MOST_IMAGES", 60)
    first = adapt(*stores, "first", report=False)
    first.review("check.csv", random=30)
    fill("check.csv", truth)
    assert (
        sum(bool(row["status"]) for row in first.update(out="a", checked="check.csv", report=False).predictions) == 30
    )
    assert first.update(week_of(2), "b", checked="check.csv", report=False).stored.record.checked.remembered == 30


@pytest.mark.parametrize("method", ["mlnet", "recovery"])
def test_other_methods_and_attributes_go_on_too(stores, method):
    table = write_attributes(Path("table.csv"), range(13))
    first = adapt(*stores, "first", method=method, settings={"steps": 60}, attributes=table, report=False)
    table.unlink()
    run = first.update(week_of(2), "second", report=False)
    assert run.metrics["closed_set_accuracy"] == 100
    assert (run.path / "attributes.csv").exists()


@pytest.mark.parametrize(("version", "name"), [("v1", "auto"), ("v2", "checked"), ("v4", "tuned")])
def test_a_run_that_kept_no_memory_is_updated_from_its_images(version, name):
    shutil.copytree(FORMATS / version, ".", dirs_exist_ok=True)
    run = load(name).update(write_images(Path("week"), ["red", "yellow"], 3, seed=4), "next", report=False)
    shutil.rmtree(name)
    assert run.new_classes == ["lemon"] * (name == "checked")
    assert predicted(run.predict("week")) == predicted(run.predictions)


def test_what_an_update_refuses(stores):
    adapt(*stores, "run", report=False)
    assert "never changes" in refusal("update", "run", week_of(1), "--out", "run", "--overwrite")
    assert "nothing to update with" in refusal("update", "run", "--out", "next")
    unida("update", "run", "week1", "--out", "next", "--no-report")
    assert "already holds this very run" in unida("update", "run", "week1", "--out", "next", "--no-report").stderr
    assert "already holds another run" in refusal("update", "run", week_of(2), "--out", "next")


def test_a_group_is_new_although_a_few_images_of_an_old_one_have_strayed_into_it(stores):
    run = adapt(*stores, "first", report=False)
    parent = Parent(run.stored, ImageOptions(), None, new_images=True)
    groups = parent.memory.groups.copy()
    groups[np.flatnonzero(groups == 1)[:2]] = 9
    assert parent.groups_then(SimpleNamespace(targets=parent.memory.past), groups) == {1: 1, 2: 2, 3: 3}


def test_renamed_and_merged_classes_keep_their_attributes_and_a_wrong_name_is_refused(stores):
    first = adapt(*stores, "first", attributes=write_attributes(Path("table.csv"), range(14)), report=False)
    unida("update", "first", "--rename", "C0", "zero", "--rename", "c1", "c2", "--out", "second", "--no-report")
    second = load("second")
    assert second.classes == ["c2", "c3", "c4", "c5", "zero"]
    assert predicted(second.predictions)[:75] == ["zero"] * 25 + ["c2"] * 50
    assert second.metrics["h_score"] == 100
    then, now = (run.stored.remembered().table for run in (first, second))
    assert now.values[now.source_rows(["zero", "c2"])].tolist() == then.values[[0, 2]].tolist()
    assert "no class 'c77'" in refusal("update", "first", "--rename", "c77", "x", "--out", "third")
    assert "cannot name a class" in refusal("update", "first", "--rename", "c0", "unknown", "--out", "third")
