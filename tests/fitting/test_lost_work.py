"""What a user has typed, or waited for, is never lost."""

import errno
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, contents, fill, refusal, rows_of, unida, write_store

from unida import adapt, load
from unida.system import files


@pytest.fixture
def command(stores):
    Path("answers.csv").write_text("path,label\n100,fox\n")
    command = ["adapt", *stores, "--out", "run", "--no-report"]
    unida(*command, "--checked=answers.csv")
    return [*command, "--overwrite"]


def test_overwrite_stops_at_edited_predictions(command):
    table = Path("run/predictions.csv")
    table.write_text(table.read_text().replace("0,c0,", "0,c1,", 1))
    before = contents(Path("run"))
    assert "predictions.csv has changed" in refusal(*command)
    assert contents(Path("run")) == before
    table.rename("mine.csv")
    unida(*command)
    assert rows_of(table)[0]["prediction"] == "c0"
    assert rows_of("mine.csv")[0]["prediction"] == "c1"


def test_predictions_that_are_edited_during_the_fit_are_kept_too(command, monkeypatch):
    def write_and_edit(path, tensors, write=files.write_tensors):
        write(path, tensors)
        Path("run/predictions.csv").write_text("my corrections")

    monkeypatch.setattr(files, "write_tensors", write_and_edit)
    assert "would be lost" in refusal(*command)
    assert Path("run/predictions.csv").read_text() == "my corrections"


def failing_after(calls, function, error):
    left = [None] * calls

    def failing(*arguments):
        if not left:
            raise error
        left.pop()
        return function(*arguments)

    return failing


def test_whichever_write_fails_the_folder_holds_the_old_run_or_the_new_one(command, monkeypatch):
    """Every file takes its place by a rename, so a full disk or a kill comes between two of those."""
    old, outcomes = contents(Path("run")), []
    shutil.copytree("run", "old")
    unida(*command)
    new = contents(Path("run"))
    for calls in range(2 * len(new) + 1):
        shutil.rmtree("run")
        shutil.copytree("old", "run")
        with monkeypatch.context() as patch:
            full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            patch.setattr(Path, "replace", failing_after(calls, Path.replace, full))
            refusal(*command)
        assert "damaged" not in load("run").summary()
        outcomes.append([old, new].index(contents(Path("run"))))
        if outcomes.count(1) == 3:
            break
    assert "answers.json" in old
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > 8
    assert outcomes[-1] == 1


def test_a_stopped_end_to_end_run_leaves_the_run_that_it_was_to_replace(on_images, monkeypatch):
    def stop(monitor, step, steps, losses):
        if step == 3:
            raise KeyboardInterrupt

    before = on_images("run").predictions
    monkeypatch.setattr("unida.fitting.monitors._RunMonitor.progress", stop)
    with pytest.raises(KeyboardInterrupt):
        on_images("run", overwrite=True, end_to_end=True, settings={"steps": 4, "checkpoint_every": 2})
    assert load("run").predictions == before
    assert "damaged" not in load("run").summary()


@pytest.mark.parametrize(
    "text", ["\nmy notes\n", "\n", " \n\npath,prediction\n", "\ufeff\nnotes", "path\n", "path,prediction\na,b\n"]
)
def test_predict_never_replaces_a_file_of_the_users(command, stores, text):
    Path("notes.csv").write_text(text)
    assert "would be lost" in refusal("predict", "run", stores[1], "--out", "notes.csv")
    assert Path("notes.csv").read_text() == text


@pytest.mark.parametrize(
    ("old", "new"), [("0,c0,", "0,c1,"), (",group_name", ",group_name,note"), ("\n1,", "\nsee 1\n1,")]
)
def test_predict_replaces_its_own_table_until_that_is_edited(command, stores, old, new):
    predict = ["predict", "run", stores[1], "--out", "new.csv"]
    unida(*predict), unida(*predict)
    Path("new.csv").write_text(Path("new.csv").read_text().replace(old, new, 1))
    assert "would be lost" in refusal(*predict)


@pytest.mark.parametrize("by", ["adapt", "update"])
def test_target_images_in_an_added_source_are_answers_and_are_not_scored(on_images, by):
    first = on_images("first")
    first.export("sorted")
    Path("sorted/unknown-1").rename("sorted/lemon")
    for link in sorted(Path("sorted/lemon").rglob("*.png"))[5:]:
        link.unlink()
    added = {"out": "second", "add_source": "sorted/lemon", "report": False}
    run = on_images(**added) if by == "adapt" else first.update(**added)
    checked = {row["path"]: row["prediction"] for row in run.predictions if row["status"] == "checked"}
    assert checked == {f"yellow/00{number}.png": "lemon" for number in range(5)}
    scored = {row["path"] for row in rows_of("second/labels.csv")}
    assert len(scored) == 32 - 5
    assert not scored & checked.keys()


@pytest.mark.parametrize("release", ["9126f3c", "cd5e1c4"])
def test_an_old_store_says_what_it_lacks_and_its_command_mends_it(release):
    for sample in ("inputs", release):
        shutil.unpack_archive(ROOT / f"tests/formats/{sample}.zip")
    adapting = ["adapt", "source.zarr", "target.zarr", "--no-report", "--out"]
    said = unida(*adapting, "before").stderr
    assert "source.zarr lacks a ResNet's middle features" in said
    assert "4 TIFFs that may have been misread" in said
    for store in ("source.zarr", "target.zarr"):
        features = load(store).features
        unida(*shlex.split(load(store).summary().partition("run: unida ")[2]))
        assert "middle" in load(store).summary()
        assert "outdated" not in load(store).summary()
        np.testing.assert_allclose(load(store).features, features, atol=1e-4)
    assert "mend" not in unida(*adapting, "after").stderr


@pytest.mark.parametrize("new_images", [False, True])
def test_a_review_that_comes_two_rounds_late_is_taken_as_of_its_own_round(stores, truth, new_images):
    """Its author called c10, c11 and c12 unknown, and could not know that the first two would get names."""
    run = adapt(*stores, "round0", report=False)
    run.review("late.csv", random=70)
    late = {row["path"]: row["label"] for row in fill("late.csv", truth)}
    for number, name in ((1, "fox"), (2, "owl")):
        Path("named.csv").write_text(f"path,label\n{75 + 25 * number},{name}\n")
        run = run.update(out=f"round{number}", checked="named.csv", report=False)
    if new_images:
        run = run.update(write_store(Path("week"), [0, 10, 12], 9, 0.4), "next-week", report=False)
    rows = run.update(out="last", checked="late.csv", report=False).predict(stores[1])
    assert [row["prediction"] for row in rows[100:]] == ["fox"] * 25 + ["owl"] * 25 + ["unknown"] * 25
    in_force = {path for path in late if not 100 <= int(path) < 150}
    assert {row["path"] for row in rows if row["status"] == "checked"} == in_force | {"100", "125"}
