"""Domains as benchmarks publish them and people lay them out."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import refusal, unida, write_images, write_store
from scipy.io import savemat

from unida import adapt, load
from unida.domains.class_names import Names, near_twins
from unida.tasks.attribute_tables import read_attributes
from unida.tasks.splits import presets

NAMES = ["blue", "green", "red"]


@pytest.fixture
def run(backbone):
    def adapting(*arguments, expect=unida):
        return expect("adapt", *arguments, "--out", "run", "--backbone", backbone, "--no-report", "--overwrite")

    write_images(Path("set/Art"), NAMES, 8)
    write_images(Path("set/Real World"), NAMES, 8, seed=1)
    return adapting


def write_list(name, folder, change=lambda lines: lines):
    lines = [f"{folder}/{label}/{n:03}.png {number}" for number, label in enumerate(NAMES) for n in range(8)]
    Path(name).write_text("\n".join(change(lines)))
    return name


@pytest.mark.parametrize("spelt", ["Real_World", "Real", "realworld"])
def test_published_lists_find_their_own_domains(run, spelt):
    lists = write_list("a.txt", "/data/Home/Art"), write_list("b.txt", f"/data/Home/{spelt}")
    assert "lead to the same files" in run(*lists, "--root", "set/Real World", expect=refusal)
    assert "same files" in run(lists[0], "set/Real World", "--root", "set/Real World", expect=refusal)
    assert "also in the source" not in run(*lists, "--root", "set").output
    assert load("run").predictions[0]["path"] == "Real World/blue/000.png"


def test_images_in_both_domains_are_counted(run):
    shutil.copytree("set/Art/red", "set/Real World/red", dirs_exist_ok=True)
    assert "8 of the target's 24 images are also in the source" in run("set/Art", "set/Real World").stdout


def test_one_wrong_number_is_named_and_classes_keep_their_names(run):
    wrong = write_list("b.txt", "set/Real World", lambda lines: [lines[0][:-1] + "1", *lines[1:]])
    assert "line 1 (set/Real World/blue/000.png, read as green)" in run(write_list("a.txt", "set/Art"), wrong).stderr
    assert load("run").metrics["closed_set_image_accuracy"] == pytest.approx(100 * 23 / 24, abs=0.01)


def test_clashes_are_named_at_once_and_do_not_matter_without_labels(run):
    twice = write_list("b.txt", "set/Real World", lambda lines: [*lines, lines[0][:-1] + "1", lines[1][:-1] + "2"])
    assert run("set/Art", twice, expect=refusal).count("as both") == 2
    run("set/Art", twice, "--unlabelled")
    assert len(load("run").predictions) == 24


def test_numbered_lists_are_matched_by_number_when_names_cannot_be(run):
    for name in NAMES:
        Path("set/Real World", name).rename(f"set/Real World/n{name}")
    other = write_list("b.txt", "set/Real World", lambda lines: [line.replace("World/", "World/n") for line in lines])
    assert "matched by number" in run(write_list("a.txt", "set/Art"), other).stdout
    assert load("run").metrics["closed_set_accuracy"] == 100


def test_a_partly_labelled_target_says_how_many_labels_count(run):
    shutil.copytree("set/Real World/red", "set/Real World", dirs_exist_ok=True)
    assert "rest on 24 labelled images of the target's 32" in run("set/Art", "set/Real World").stdout


def test_train_and_val_are_not_classes(run):
    write_images(Path("split/train"), NAMES, 4), write_images(Path("split/Val/images"), NAMES, 2, seed=2)
    shown = run("split", "set/Real World")
    assert "classes: blue, green, red." in shown.stdout
    assert "parts of one set" in shown.stderr


def test_near_twins():
    names = ["laptop", "laptops", "Mug", "mug", "pen", "pen (2)", "stapler", "stalper", "bear", "beard", "a", "A"]
    assert near_twins([*names, "class 11", "class 111", "type a", "type b"]) == [
        ("Mug", "mug"),
        ("laptop", "laptops"),
        ("pen", "pen (2)"),
        ("stalper", "stapler"),
    ]


def test_a_wordnet_id_counts_only_against_another():
    names = Names(["antelope-n02419796", "n02012849_crane"], "here")
    assert (names.find("Antelope"), names.find("crane-n03126707")) == ("antelope-n02419796", None)


def preset_stores(split, spelt):
    classes = list(dict.fromkeys([*presets()[split].source, *presets()[split].target]))
    for name, rename in (("a.zarr", lambda name: name), ("b.zarr", spelt)):
        kept = [number for number, label in enumerate(classes) if rename(label)]
        write_store(
            Path(name),
            kept,
            len(kept) + ord(name[0]),
            count=3,
            rename=lambda labels, rename=rename: [rename(classes[int(label[1:])]) for label in labels],
        )
    return "a.zarr", "b.zarr", "run"


def test_a_preset_knows_another_name_for_a_class():
    run = adapt(*preset_stores("d2awa-recovery", lambda name: name.replace("giant+", "")), split="d2awa", report=False)
    assert len(run.predictions) == 17 * 3
    assert Path("run/labels.csv").read_text().count("giant+panda,giant+panda") == 3


def test_a_preset_bears_a_gap_in_a_published_list(caplog):
    run = adapt(*preset_stores("i2awa-recovery", lambda name: name.replace("walrus", "")), split="i2awa", report=False)
    assert len(run.predictions) == 49 * 3
    assert "has no walrus" in caplog.text


def test_the_zero_shot_benchmarks_attribute_file():
    values = np.array([[80.0, 20], [10, 40], [0, 60]])
    savemat(
        "att_splits.mat",
        {"allclasses_names": np.array([["cup"], ["fork"]], object), "att": values / 100, "original_att": values},
    )
    table = read_attributes("att_splits.mat")
    assert table.classes == ["cup", "fork"]
    assert table.scaled(table.classes).tolist() == [
        [1, 0.125, 0],
        [0.25, 0.5, 0.75],
    ]


@pytest.mark.parametrize(("first", "second"), [("1,300", "0,75"), ("1,8", "0,2"), ("2.5,80", "0,20")])
def test_columns_in_different_units_are_scaled_each_by_itself(first, second):
    Path("t.csv").write_text(f"class,x,kg\nТеви Гогазо,{first}\nb,{second}\n")
    assert read_attributes("t.csv").scaled(["Теви Гогазо", "b"]).tolist() == [[1, 1], [0, 0.25]]
