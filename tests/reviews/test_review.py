"""Reviews and checked files, from asking to the run that learns the answers."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import contents, fill, refusal, rows_of, unida, write_images, write_store

from unida import InputError, adapt, load


def test_a_review_covers_every_cluster_and_a_second_skips_what_is_checked(stores, truth):
    adapt(*stores, "run", report=False)
    unida("review", "run", "--count", 14, "--out", "first.csv")
    assert list(rows_of("first.csv")[0])[:3] == ["path", "prediction", "label"]
    first = {row["path"] for row in fill("first.csv", truth)}
    store = load(stores[1])
    assert {label for path, label in zip(store.paths, store.labels, strict=True) if path in first} == set(store.labels)
    run = adapt(*stores, "again", checked="first.csv", report=False)
    assert {row["path"] for row in run.predictions if row["status"] == "checked"} == first
    assert "used for 14 images" in run.summary()
    assert len(rows_of("again/labels.csv")) == 175 - 14
    for option in ({"count": 500}, {"random": 500}):
        paths = {row["path"] for row in run.review("second.csv", **option)}
        assert len(paths) == 175 - 14
        assert not paths & first
    assert "would be lost" in refusal("review", "run", "--out", "first.csv")


def test_a_lone_label_is_kept_whatever_its_neighbours_say_and_is_not_scored(stores):
    path = load(stores[1]).paths[0]
    Path("one.csv").write_text(f"path,label\n{path},c5\n")
    run = adapt(*stores, "run", checked=["one.csv"], report=False)
    assert run.predictions[0]["prediction"] == "c5"
    assert run.predictions[0]["closest"] == "c5"
    assert "c5" not in run.absent_classes
    assert run.predict(stores[1])[0] == run.predictions[0]
    assert path not in {row["path"] for row in rows_of("run/labels.csv")}
    assert "checked labels differ" in refusal("adapt", *stores, "--out", "run")


def test_a_group_is_named_in_one_step_and_a_single_label_overrules_it(stores):
    run = adapt(*stores, "run", report=False)
    members = [row["path"] for row in run.predictions if row["group"] == 2]
    unida("review", "run", "--group", 2, "--label", "Zebra", "--out", "zebra.csv")
    Path("but.csv").write_text(f"path,label\n{members[0]},unknown\n")
    named = adapt(*stores, "named", checked=["zebra.csv", "but.csv"])
    assert [row["path"] for row in named.predictions if row["prediction"] == "Zebra"] == members[1:]
    assert named.new_classes == ["Zebra"]
    assert len(named.groups) == 2
    assert named.metrics["h_score"] == 100
    later = write_store(Path("later.zarr"), [10, 11, 12], 3, 0.4)
    assert sum(row["prediction"] == "Zebra" for row in named.predict(later)) == 25


def test_an_audit_gives_the_accuracy_and_marks_sure_predictions(stores, truth):
    adapt(*stores, "run", report=False)
    unida("review", "run", "--random", 50, "--out", "audit.csv")
    fill("audit.csv", truth)
    shown = unida("adapt", *stores, "--out", "sure", "--checked", "audit.csv", "--min-precision", 0.9, "--no-report")
    assert "100% of the other predictions are right (95% interval: 92% to 100%)" in shown.stdout  # 0.025 ** (1 / 50)
    assert {row["status"] for row in load("sure").predictions} == {"checked", "sure"}
    stricter = adapt(*stores, "stricter", checked="audit.csv", min_precision=0.95, report=False)
    assert "No prediction is sure: the audit is too small" in stricter.summary()
    needs = refusal("adapt", *stores, "--out", "other", "--checked", "audit.csv", "--min-precision", 0.99)
    assert "at least 299 images checked at random, and there are 50" in needs


def test_an_audit_is_not_spoilt_by_learning_its_own_labels(stores):
    random = np.random.default_rng(0)
    adapt(*stores, "run", report=False).review("audit.csv", random=60)
    fill("audit.csv", lambda path: f"c{random.integers(6)}")
    run = adapt(*stores, "noise", checked="audit.csv", min_precision=0.9, report=False)
    assert run.stored.record.checked.interval[0] < 1 / 6  # No better than chance.
    assert "No prediction is sure" in run.summary()
    assert {row["status"] for row in run.predictions} == {"checked", "unsure"}


@pytest.mark.parametrize(
    "text",
    [
        "My checks\n\nLabel;Path\nRED ;yellow\\000.png\n;\nUnknown;./green/001.png\n;blue/000.png\n",
        "path\tlabel\tnote\ntarget/yellow/000.png\tred\n{root}/green/001.PNG\tunknown-2\tblurred\n",
        "path,label\nyellow/000.png,red\npath,label\nyellow/000.png,Red\ngreen/001.png,unknown\n",
    ],
)
def test_files_as_people_type_them(on_images, folders, text):
    Path("typed.csv").write_text(text.format(root=folders[1]), encoding="utf-16")
    rows = on_images("run", checked="typed.csv").predictions
    checked = {row["path"]: row["prediction"] for row in rows if row["status"]}
    assert checked == {"yellow/000.png": "red", "green/001.png": "unknown"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("red/000.png,gren", "line 2: 'gren' is no class. Did you mean 'green'?"),
        ("red/000.png,rde", "Did you mean 'red'?"),
        ("red/000.png,unkown", "Did you mean 'unknown'?"),
        ("red/000.png,zebra\nred/001.png,zebras", "Did you mean 'zebras'?"),
        ("red/000.png,?", "leave the label empty"),
        ("red/000.png,red\nred/000.png,blue", "two labels"),
        ("000.png,red", "could be any of several"),
        ("pink/000.png,red", "is not among the images"),
    ],
)
def test_doubtful_rows_are_queried_before_any_extraction(folders, rows, message):
    Path("typed.csv").write_text(f"path,label\n{rows}\n")
    assert message in refusal("adapt", *folders, "--out", "run", "--checked", "typed.csv", "--backbone", "./none")


def test_a_near_miss_can_be_meant_and_copies_share_a_label(on_images, folders):
    shutil.copy(folders[1] / "yellow/000.png", folders[1] / "yellow/copy.png")
    Path("typed.csv").write_text("path,label\nyellow/copy.png,new: greens\nyellow/001.png,greens\n")
    rows = on_images("run", checked="typed.csv").predictions
    assert [row["prediction"] for row in rows if row["status"]] == ["greens"] * 3


def test_the_predictor_agrees_with_predict_for_every_kind_of_input(on_images, folders, tmp_path, capfd):
    Path("typed.csv").write_text("path,label\nyellow/000.png,lemon\n")
    run = on_images("run", checked="typed.csv")
    wanted = run.predict(write_images(tmp_path / "later", ["red", "yellow", "cyan"], 2, seed=5))
    files = [tmp_path / "later" / row["path"] for row in wanted]
    before = contents(tmp_path)
    capfd.readouterr()
    predictor = run.predictor()
    kinds = (
        str,
        Path.read_bytes,
        Image.open,
        lambda file: np.array(Image.open(file)),
        lambda file: np.array(Image.open(file)).transpose(2, 0, 1) / 255,
    )
    for kind in kinds:
        with ThreadPoolExecutor(3) as pool:
            rows = list(pool.map(predictor, map(kind, files)))
        assert rows == predictor(list(map(kind, files)))
        for row, other in zip(rows, wanted, strict=True):
            assert row | {"path": other["path"]} == pytest.approx(other, abs=2e-3)
    assert predictor(folders[1] / "yellow/000.png")["status"] == "checked"
    assert capfd.readouterr() == ("", "")
    assert contents(tmp_path) == before
    for bad in (b"text", "missing.png", np.zeros((7, 7, 7)), np.full((9, 9, 3), -1.0), 7):
        with pytest.raises(InputError, match="cannot be used"):
            predictor(bad)


@pytest.mark.parametrize("answers", [0, 150])
def test_predict_says_when_new_images_are_much_stranger(stores, answers):
    target = load(stores[1])
    rows = np.random.default_rng(0).permutation(list(zip(target.paths, target.labels, strict=True)))[:answers]
    Path("many.csv").write_text("path,label\n" + "".join(f"{path},new:{label}\n" for path, label in rows))
    adapt(*stores, "run", checked=["many.csv"] if answers else [], report=False)
    for name, classes, stranger in (("alike", [0, 1, 2, 3, 10, 11, 12], False), ("other", range(20, 26), True)):
        shown = unida("predict", "run", write_store(Path(name), classes, 3, 0.4), "--out", f"{name}.csv")
        assert ("much stranger" in shown.stderr) == stranger
