"""Odd images for the predictor, methods that break the rules, and failures in the middle of a write."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import refusal, unida

from unida import InputError, MethodError, adapt, load
from unida.heads.auto.head import Auto
from unida.runs.naming import store_names
from unida.system import files


def test_the_predictor_reads_odd_arrays_rightly_or_names_the_item(on_images, folders):
    predictor, image = on_images("run").predictor(), Image.open(folders[1] / "red/000.png")
    floats = np.array(image) / 255
    floats[0, 0] = 1.001, -0.002, 0
    for given in (floats, torch.tensor(floats).bfloat16(), 255 * floats):
        assert predictor(given)["prediction"] == "red"
    closed, bad_exif = Image.open(folders[1] / "red/001.png"), image.copy()
    closed.close()
    bad_exif.info["exif"] = b"Exif\0\0nonsense"
    for bad in (closed, bad_exif, (floats - 0.45) / 0.22, 3 * floats, floats * np.nan):
        with pytest.raises(InputError, match="Item 1 of the batch cannot be used"):
            predictor([image, bad])


def test_the_advice_for_a_backbone_that_cannot_be_had_works(on_images, folders, backbone):
    run = on_images("run", backbone=shutil.copytree(backbone, Path("here").resolve()))
    shutil.move("here", "there")
    assert "here" in refusal("predict", "run", folders[1], "--out", "new.csv")
    unida("predict", "run", folders[1], "--out", "new.csv", "--backbone", "./there")
    assert run.predictor(backbone="./there")(folders[1] / "red/000.png")["prediction"] == "red"


@pytest.mark.parametrize(
    ("spoil", "rule"),
    [
        (lambda scores: replace(scores, closest=scores.closest + 3), "class numbers from 0 to 5"),
        (lambda scores: replace(scores, closest=scores.closest - 1), "class numbers from 0"),
        (
            lambda scores: replace(scores, unknown_score=scores.unknown_score * torch.nan),
            "`unknown_score` must be finite",
        ),
        (lambda scores: scores[1:], "for each of the"),
    ],
)
def test_a_method_that_breaks_a_rule_is_told_which(stores, spoil, rule):
    class AtFitting(Auto):
        def fit(self, task, monitor):
            return spoil(super().fit(task, monitor))

    class AtScoring(Auto):
        def score(self, features):
            return spoil(super().score(features))

    with pytest.raises(MethodError, match=rule):
        adapt(*stores, "run", method=AtFitting, report=False)
    with pytest.raises(MethodError, match=rule):
        adapt(*stores, "run", method=AtScoring, report=False).predict(stores[1], method=AtScoring)


@pytest.mark.parametrize("writes", range(5))
def test_naming_that_is_killed_between_any_two_writes_leaves_a_whole_run(stores, monkeypatch, writes):
    run, rename, left = adapt(*stores, "run", report=False), Path.replace, [0] * writes
    names = {1: {"words": ["fox"], "guess": False}}
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Path, "replace", lambda *paths: [left.pop(), rename(*paths)])
        store_names(run.stored, run.predictions, names)
    again = load("run")
    assert "damaged" not in again.summary()
    store_names(again.stored, again.predictions, names)
    assert "damaged" not in load("run").summary()
    assert "fox" in Path("run/predictions.csv").read_text()


def test_running_out_of_memory_while_saving_gives_the_usual_message(stores, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "save_file", lambda *given: torch.empty(1 << 60, dtype=torch.uint8))
        assert "Out of memory" in refusal("adapt", *stores, "--out", "run", "--no-report")
    assert "H-score" in unida("adapt", *stores, "--out", "run", "--no-report").stdout


def test_tensors_are_saved_without_a_copy_in_memory_and_for_the_usual_readers(monkeypatch):
    monkeypatch.setattr("safetensors.torch.serialize", None)
    files.write_tensors(Path("a"), {"a": torch.ones(2)}), files.write_whole(Path("b"), b"")
    assert Path("a").stat().st_mode == Path("b").stat().st_mode
    assert files.read_tensors(Path("a"))["a"].tolist() == [
        1,
        1,
    ]
