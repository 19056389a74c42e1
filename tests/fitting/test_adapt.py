import csv
import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile

import click
import numpy as np
import pytest
from samples import COLOURS, clusters, contents, picture, refusal, unida, write_attributes, write_images, write_store

from unida import adapt, load
from unida.commands import main
from unida.heads.methods import METHODS
from unida.tasks import features

every_method = pytest.mark.parametrize("method", [name for name in METHODS if not METHODS[name].needs_words])


def quick(source, target, out, method="auto", **options):
    settings = {} if method == "auto" else {"steps": 30, "epoch_steps": 10}
    return adapt(source, target, out, method=method, settings=settings, report=False, **options)


@pytest.fixture
def table(tmp_path):
    return write_attributes(tmp_path / "table.csv", range(13))


def test_two_folders_give_predictions_and_a_second_run_extracts_nothing(tmp_path, folders, backbone):
    first = unida("adapt", *folders, "--out", "run", "--backbone", backbone, "--no-report")
    assert first.stderr.count("32 extracted now") == 2
    assert "H-score" in first.stdout
    with open("run/predictions.csv") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:5] == ["path", "prediction", "closest", "unknown_score", "group"]
    assert all(row["closest"] == row["path"].split("/")[0] for row in rows if "yellow" not in row["path"])
    assert json.loads((tmp_path / "run/metrics.json").read_text())["closed_set_accuracy"] == 100
    second = unida("adapt", *folders, "--out", "again", "--backbone", backbone, "--no-report")
    assert second.stderr.count(" 0 extracted now") == 2
    assert "Search: faiss" in unida("info", "run").stdout


@every_method
def test_equal_seeds_give_equal_files(tmp_path, stores, table, method):
    for out in ("a", "b"):
        quick(*stores, out, method, attributes=table, seed=3)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@every_method
def test_the_targets_labels_change_no_prediction(tmp_path, stores, table, method):
    quick(*stores, "true", method, attributes=table)
    for name, rename in (("none", lambda labels: None), ("mixed", lambda labels: labels[::-1])):
        target = write_store(tmp_path / f"{name}.zarr", [0, 1, 2, 3, 10, 11, 12], 2, 0.4, rename=rename)
        quick(stores[0], target, name, method, attributes=table)
        for file in ("predictions.csv", "attributes.csv", "model.safetensors"):
            assert (tmp_path / name / file).read_bytes() == (tmp_path / "true" / file).read_bytes()
    assert load("none").metrics is None


def test_flattening_and_reordering_a_target_changes_no_prediction(tmp_path, folders, backbone):
    (tmp_path / "flat").mkdir()
    files = sorted(folders[1].rglob("*.png"))
    for number, file in enumerate(files):
        shutil.copy(file, tmp_path / f"flat/{99 - number}.png")
    nested, flat = (
        quick(folders[0], target, out, "mlnet", backbone=backbone) for target, out in ((folders[1], "a"), ("flat", "b"))
    )
    assert [row["unknown_score"] for row in nested.predictions] == [
        row["unknown_score"] for row in flat.predictions[::-1]
    ]


@pytest.mark.parametrize("method", ["auto", "recovery"])
def test_the_unseen_classes_rows_only_score_and_name(tmp_path, stores, table, method):
    whole = quick(*stores, "whole", method, attributes=table)
    seen = quick(*stores, "seen", method, attributes=write_attributes(tmp_path / "seen.csv", range(6)))
    for file in ("predictions.csv", "attributes.csv"):
        assert (whole.path / file).read_bytes() == (seen.path / file).read_bytes()
    assert {"recovery_h", "recovery_h_ungated", "os", "os_star", "os_diamond"} <= whole.metrics.keys()
    assert "recovery_h" not in seen.metrics
    assert whole.groups[0]["names"]
    assert not seen.groups[0]["names"]
    assert "group 1, " in whole.summary()
    assert "not trait" in whole.summary()


@every_method
def test_predict_repeats_the_run(stores, table, method):
    run = quick(*stores, "run", method, attributes=table)
    unida("predict", "run", stores[1], "--out", "new.csv", "--attributes-out", "traits.csv")
    for old, new in zip(run.predictions, run.predict(stores[1]), strict=True):
        assert new == pytest.approx(old, abs=2e-4)
    assert "would be lost" in refusal("predict", "run", stores[1], "--out", table)


def test_predict_takes_one_new_image(folders, backbone):
    run = quick(*folders, "run", backbone=backbone, reject="never")
    picture(COLOURS["green"], 77).save("new.png")
    assert [(row["path"], row["prediction"]) for row in run.predict("new.png")] == [("new.png", "green")]


@every_method
def test_reading_in_blocks_gives_the_same_predictions(stores, table, monkeypatch, method):
    whole = quick(*stores, "whole", method, attributes=table, source_classes="c0,c2,c3,c5")
    monkeypatch.setattr(features, "HELD_WHOLE_BYTES", 0)
    streamed = quick(*stores, "streamed", method, attributes=table, source_classes="c0,c2,c3,c5")
    for first, second in zip(whole.predictions, streamed.predictions, strict=True):
        assert first == pytest.approx(second, abs=1e-3)


def test_classes_match_by_name_however_they_are_spelt(tmp_path):
    def spelt(*names):
        return lambda labels: [names[int(label[1:])] for label in labels]

    source = write_store(tmp_path / "a.zarr", range(3), 1, rename=spelt("Sea Lion", "blue+whale", "T-shirt"))
    target = write_store(tmp_path / "b.zarr", range(3), 2, rename=spelt("sea_lion", "Blue Whale", "tshirt"))
    assert quick(source, target, "run").metrics["known_accuracy"] == 100
    named = write_store(tmp_path / "c.zarr", range(3), 1, rename=spelt("a", "b", "Unknown"))
    assert "class called 'Unknown'" in refusal("adapt", named, target, "--out", "other")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "mlnett"], "nearest is 'mlnet'"),
        (["--method", "mlnet", "--set", "nil_wieght=0"], "nearest is 'nil_weight'"),
        (["--set", "width"], "NAME=VALUE"),
        (["--split", "office-opda"], "nearest is 'office31-opda'"),
        (["--split", "office31-opda"], "has no class back_pack"),
        (["--source-classes", "c0"], "only the class 'c0'"),
        (["--method", "recovery"], "--attributes"),
        (["--reject", "1.5"], "share from 0 to 1"),
        (["--end-to-end"], "not at hand"),
        (["--end-to-end", "--method", "auto"], "no gradient steps"),
        (["--device", "cuda:99"], "no device"),
    ],
)
def test_bad_options_name_the_cause_and_write_nothing(tmp_path, stores, options, cause):
    assert cause in refusal("adapt", *stores, "--out", "run", *options)
    assert not (tmp_path / "run").exists()


def test_an_existing_run_is_kept_unless_overwritten(tmp_path, stores, folders):
    before = contents(quick(*stores, "run").path)
    assert "--overwrite" in refusal("adapt", *stores, "--out", "run", "--reject", "never")
    assert "--overwrite" in refusal("adapt", *stores[::-1], "--out", "run")
    assert "not a run folder" in refusal("adapt", *stores, "--out", folders[0], "--overwrite")
    assert contents(quick(*stores, "run").path) == before
    assert not quick(*stores, "run", reject="never", overwrite=True).groups


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code), "somewhere")

    return fail


def test_a_full_disk_gives_a_message_and_keeps_the_earlier_run(stores, monkeypatch):
    before = contents(quick(*stores, "run").path)
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    assert "Free some space" in refusal("adapt", *stores, "--out", "run", "--reject", "never", "--overwrite")
    assert contents(load("run").path) == before


def test_a_read_only_folder_is_refused_before_extraction(tmp_path, folders, backbone, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EACCES))  # Permissions do not bind root.
    assert "permissions" in refusal("adapt", *folders, "--out", "run", "--backbone", backbone)
    assert not (tmp_path / "cache").exists()


def test_a_renamed_group_becomes_a_class_with_no_new_extraction(tmp_path, folders, backbone):
    write_images(folders[1], ["red", "green", "blue", "yellow"], 20, seed=1)
    before = contents(folders[1])
    quick(*folders, "run", backbone=backbone, reject=0.25)
    unida("export", "run", "--out", "links")
    unida("export", "run", "--out", "copies", "--copy")
    assert contents(tmp_path / "links") == contents(tmp_path / "copies")
    assert len(contents(tmp_path / "links")) == 80
    assert (tmp_path / "links/red/000.png").is_symlink()
    assert not (tmp_path / "copies/red/000.png").is_symlink()
    assert "not empty" in refusal("export", "run", "--out", "links")
    assert "among the target's images" in refusal("export", "run", "--out", folders[1] / "sorted")
    (tmp_path / "links/unknown-1").rename("lemon")
    again = unida("adapt", *folders, "--out", "again", "--backbone", backbone, "--add-source", "lemon", "--no-report")
    assert again.stderr.count(" 0 extracted now") == 3
    assert contents(folders[1]) == before
    assert {row["prediction"] for row in load("again").predictions if "yellow" in row["path"]} == {"lemon"}


def test_an_estimator_predictions_as_the_command_does(stores):
    from unida import Auto

    (rows, labels), (target, _) = clusters(range(6), 25, 1), clusters([0, 1, 2, 3, 10, 11, 12], 25, 2, 0.4)
    model, run = Auto().fit(rows, np.char.add("c", labels.astype(str)), target), quick(*stores, "run")
    assert model.predict(target).tolist() == [row["prediction"] for row in run.predictions]
    assert model.unknown_score(target) == pytest.approx([row["unknown_score"] for row in run.predictions], abs=1e-5)


def test_help_needs_no_torch_and_covers_every_option():
    code = "import sys; sys.modules['torch'] = None; from unida.commands import main; main()"
    shown = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True).stdout
    for name, command in main.commands.items():
        assert name in shown
        assert command.help
        assert all(option.help for option in command.params if isinstance(option, click.Option))
