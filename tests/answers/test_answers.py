"""A person's answers are never lost or misapplied."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from samples import fill, refusal, unida, write_images, write_store

from unida import InputError, adapt
from unida.answers.spelling import spellings
from unida.answers.table import Answer


def checked_of(run):
    return {row["path"]: row["prediction"] for row in run.predictions if row["status"] == "checked"}


def colour(path):
    return path.partition("/")[0].replace("yellow", "unknown")


def test_answers_follow_their_images_through_a_renaming_and_stop_on_other_images(on_images, folders, backbone):
    on_images("run").review("check.csv", count=32)
    fill("check.csv", colour)
    (folders[1] / "red").rename(folders[1] / "was red")
    (folders[1] / "blue").rename(folders[1] / "red")
    said = checked_of(on_images("again", checked="check.csv", unlabelled=True))
    assert said["was red/000.png"] == "red"
    assert said["red/000.png"] == "blue"
    other = write_images(Path("other"), ["red", "green", "blue", "yellow"], 8, seed=7)
    options = ["--out", "no", "--checked", "check.csv", "--backbone", backbone]
    assert "is now another picture" in refusal("adapt", folders[0], other, *options)


def spelt(label, classes=("001", "002", "1-2", "mountain")):
    return spellings([Answer(where="a.csv, line 2", path="", label=label)], classes)[label]


@pytest.mark.parametrize(("label", "wanted"), [("1", "001"), ("2.0", "002"), ("2,0", "002"), ("1-2", "1-2")])
def test_a_class_that_a_spreadsheet_has_rewritten_is_still_that_class(label, wanted):
    assert spelt(label) == wanted


@pytest.mark.parametrize(
    "label", ["3", "02-Jan", "Jan-02", "2024-01-02", "1/2/2024", "1E+05", "#NAME?", "TRUE", "nan", "moun"]
)
def test_what_a_spreadsheet_or_a_slip_has_made_is_queried_unless_it_is_meant(label):
    with pytest.raises(InputError, match="is no class"):
        spelt(label)
    assert spelt(f"new:{label}") == label


def test_classes_that_are_plain_numbers_may_get_another():
    assert spelt("3", ["0", "1", "2"]) == "3"
    assert spelt("1.0", ["0", "1"]) == "1"


def test_odd_file_names_and_notes_survive_every_step(on_images, folders):
    for old, new in (("red/000.png", "# 1.png"), ("blue/000.png", "blue/a\rb.png")):
        (folders[1] / old).rename(folders[1] / new)
    Path("typed.csv").write_text('path,label,note\n# a comment\n# 1.png,blue,"dark,\nand blurred, too"\n')
    run = on_images("run", checked="typed.csv", report=True)
    assert checked_of(run) == {"# 1.png": "blue"}
    assert sum(run.export("sorted").values()) == 32
    run.review("check.csv", count=31)
    fill("check.csv", lambda path: "green" if "\r" in path else "")
    assert checked_of(on_images("again", checked="check.csv")) == {"blue/a\rb.png": "green"}


def test_a_blank_file_is_named_and_a_later_file_corrects_an_earlier_one(stores):
    adapt(*stores, "run", report=False).review("blank.csv")
    Path("first.csv").write_text("path,label\n0,c1\n30,c1\n")
    Path("second.csv").write_text("path,label\n0,c0\n")
    run = adapt(*stores, "again", checked=["first.csv", "blank.csv", "second.csv"], report=False)
    assert checked_of(run) == {"0": "c0", "30": "c1"}
    assert "Later answers corrected 1 earlier one" in run.summary()
    assert "No row of blank.csv has a label" in run.warnings[0]
    assert "blank-labelled.csv" in run.warnings[0]


def counts(run, name):
    return sum(row["prediction"] == name for row in run.predictions)


@pytest.mark.parametrize("reviewed", [False, True])
def test_a_later_class_reopens_only_the_unknown_answers_that_resemble_it(stores, truth, reviewed):
    if reviewed:
        adapt(*stores, "run", report=False).review("old.csv", count=175)
        fill("old.csv", lambda path: truth(path) if int(path) % 2 else "")
    else:
        Path("old.csv").write_text("path,label\n" + "".join(f"{row},unknown\n" for row in range(101, 175, 2)))
    Path("name.csv").write_text("path,label\n100,bedroom\n")
    named = adapt(*stores, "named", checked=["old.csv", "name.csv"], report=False)
    added = adapt(*stores, "added", checked="old.csv", add_source=write_store(Path("more"), [10], 5), report=False)
    assert counts(named, "bedroom") == 25
    assert counts(added, "c10") == 25
    assert counts(named, "unknown") == 50
    assert "12 answers of unknown gave way" in added.summary()
    assert all(100 <= int(row["path"]) < 125 for row in added.review("again.csv", count=24)[:12])


def test_unknown_counts_if_it_was_said_after_the_class_came(stores):
    more = write_store(Path("more"), [10], 5)
    adapt(*stores, "run", add_source=more, report=False).review("check.csv", count=175)
    fill("check.csv", lambda path: "unknown" if path == "101" else "")
    assert checked_of(adapt(*stores, "again", add_source=more, checked="check.csv", report=False)) == {"101": "unknown"}


def test_a_second_audit_draws_new_images_unless_a_seed_is_given(stores):
    run = adapt(*stores, "run", report=False)
    first, second = ({row["path"] for row in run.review(f"{name}.csv", random=80)} for name in "ab")
    assert len(first | second) == 160
    assert run.review("c.csv", random=9, seed=3) == run.review("d.csv", random=9, seed=3)


def test_an_audit_beside_a_large_named_group_speaks_of_the_other_images(stores):
    target = write_store(Path("uneven"), [10] * 7 + [0, 1, 2], 2, 0.4, count=40)
    run = adapt(stores[0], target, "run", reject=0.7, settings={"groups": 1}, report=False)
    run.review("audit.csv", random=150)
    run.review("group.csv", group=1, label="easy")
    fill("audit.csv", lambda path: "easy" if int(path) < 280 else f"c{int(path) % 3}")  # Two in three are then wrong.
    again = adapt(stores[0], target, "again", checked=["audit.csv", "group.csv"], report=False)
    low, high = again.stored.record.checked.interval
    assert low < 1 / 3 < high
    assert high < 0.7


def test_warnings_and_ranges_describe_the_answer_after_checking(stores):
    target = write_store(Path("strange"), [0, 10, 11, 12, 13], 2, 0.4)
    assert "Most target images match no source class" in adapt(stores[0], target, "run", report=False).summary()
    Path("names.csv").write_text("path,label\n25,fox\n50,seal\n75,tiger\n")
    run = adapt(stores[0], target, "again", checked="names.csv", report=False)
    assert "Most target images" not in run.summary()
    low, high = run.unknown_range
    assert low <= 0.2 <= high
    assert high < 0.4


def annotation(control, value):
    """What Label Studio records for one control of a review's labelling config."""
    if control == "label":
        return {"result": [{"from_name": control, "type": "choices", "value": {"choices": [value]}}]}
    return {"result": [{"from_name": control, "type": "textarea", "value": {"text": [value]}}]}


def exported(form, tasks, answers):
    """Write the tasks as Label Studio exports them. Each answer has a value for at most one control."""
    full = []
    flat = []
    for task, answer in zip(tasks, answers, strict=True):
        full.append(task | {"annotations": [annotation(control, value) for control, value in answer.items()]})
        flat.append({"label": "", "new_class": ""} | task["data"] | answer)
    if form == "CSV":
        file = Path("export.csv")
        file.write_text("\n".join([",".join(flat[0]), *(",".join(row.values()) for row in flat)]))
    else:
        file = Path("export.json")
        file.write_text(json.dumps(full if form == "JSON" else flat))
    return file


@pytest.mark.parametrize("form", ["JSON", "JSON-MIN", "CSV"])
def test_label_studio_gets_the_predictions_and_its_export_is_read(on_images, folders, form):
    on_images("run")
    unida("review", "run", "--count", 4, "--format", "label-studio", "--out", "tasks.json")
    tasks = json.loads(Path("tasks.json").read_text())
    config = ElementTree.parse("tasks.xml")
    result = tasks[0]["predictions"][0]["result"][0]
    assert result["value"]["choices"][0] in {choice.get("value") for choice in config.iter("Choice")}
    assert result["from_name"] == config.find("Choices").get("name")
    assert result["to_name"] == config.find("Image").get("name")
    assert all((folders[1].parent / task["data"]["image"].partition("?d=")[2]).is_file() for task in tasks)

    file = exported(form, tasks, [{"label": "black"}, {"new_class": "lemon"}, {"label": "unknown"}, {}])
    wanted = {task["data"]["path"]: label for task, label in zip(tasks, ["black", "lemon", "unknown"], strict=False)}
    assert checked_of(on_images("again", checked=file)) == wanted
    if form == "JSON":
        assert "would be lost" in refusal("review", "run", "--format", "label-studio", "--out", file)


def test_a_table_that_was_handed_in_before_is_pointed_out(stores):
    Path("check-labelled.csv").write_text("path,label\n0,c0\n30,c1\n")
    first = adapt(*stores, "first", checked="check-labelled.csv", report=False)
    again = first.update(out="second", checked="check-labelled.csv", report=False)
    assert not first.warnings
    assert "Every label of check-labelled.csv had been given before" in again.warnings[0]
