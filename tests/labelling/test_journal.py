"""The journal in both its formats, and what its steps add up to."""

import errno
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import ROOT

from unida import InputError
from unida.answers.table import BLIND, CHOSEN, RANDOM, Answers
from unida.labelling.journal import ANSWER, MERGE, REDO, RENAME, UNDO, Journal, Step
from unida.labelling.migration import with_samples
from unida.labelling.replay import Replay

FILE = Path("out/labelling/steps.jsonl")
RECORD = SimpleNamespace(
    identity="0123456789abcdef", class_names=["cup", "mug"], target=SimpleNamespace(images=100), checked=None
)
RUN = SimpleNamespace(record=RECORD, lineage=lambda: [SimpleNamespace(classes=["cup", "mug"], mark="0badcafe")])


def opened(version=None, change=lambda content: content):
    """The journal in the folder `out`, which is first made a copy of a format's sample."""
    if version:
        FILE.parent.mkdir(parents=True, exist_ok=True)
        FILE.write_bytes(change((ROOT / f"tests/formats/steps-{version}.jsonl").read_bytes()))
    return Journal.open(Path("out"), RUN)


def said(replay):
    """Give each image's label, sample and audit. The first format's sample has an image "gg", which is no digest."""
    steps = [replace(step, images=[image.replace("g", "9") for image in step.images]) for step in replay.steps]
    rows = replace(replay, steps=steps).round_after(Answers(), str)
    return {row.digest.hex(): (row.label, row.sample, row.audit) for row in rows}


def labels(steps, classes=("cup", "mug", "pot")):
    return {image: label for image, (label, _, _) in said(Replay(steps, classes, classes)).items()}


def test_the_first_format_adds_up_as_worked_by_hand():
    journal = opened(1)
    replay = Replay(journal.steps, journal.classes, ["cup", "mug"])
    lamp = ("lamp", CHOSEN, "")
    assert said(replay) == {"bb": lamp, "cc": lamp, "ff": ("unknown", RANDOM, "0badcafe")}
    assert replay.names == ["beaker", "mug", "lamp", "vase"]
    assert replay.renaming.names == {"cup": "beaker"}
    assert replay.skipped == {"ee"}
    assert list(replay.taken_out) == ["dd"]
    assert replay.audit.drawn == ["ff", "gg"]


def test_the_first_format_is_only_rewritten_with_a_new_step_and_loses_none():
    journal = opened(1)
    assert FILE.read_bytes() == (ROOT / "tests/formats/steps-1.jsonl").read_bytes()
    journal.append(Step(REDO, step=0))
    assert json.loads(FILE.read_text().splitlines()[0]) == {"format_version": 2, "classes": ["cup", "mug"]}
    assert opened().steps == journal.steps
    assert len(journal.steps) == 11


@pytest.mark.parametrize(("others", "sample"), [(5, RANDOM), (6, CHOSEN)])
def test_an_audit_of_the_first_format_that_had_lapsed_stays_so(others, sample):
    steps = [{"kind": "audit", "images": ["aa"]}, {"kind": "answer", "images": ["aa"], "label": 0}]
    second = [f"second {number}" for number in range(20)]
    steps += [{"kind": "audit", "images": second}, *({"kind": "answer", "images": [one], "label": 0} for one in second)]
    steps.append({"kind": "answer", "images": list(map(str, range(others))), "label": 1})
    assert with_samples(steps, "0badcafe", 100)[1]["sample"] == sample


def test_the_second_format_adds_up_as_worked_by_hand():
    journal = opened(2)
    replay = Replay(journal.steps, journal.classes, ["cup", "mug", "pot"])
    assert said(replay) == {
        "aa": ("jug", BLIND, ""),
        "bb": ("lamp", BLIND, "0badcafe"),
        "cc": ("unknown", RANDOM, "0badcafe"),
        "ee": ("lamp", BLIND, ""),
    }
    assert replay.names == ["jug", "pot", "lamp"]
    assert replay.skipped_in_audits == {"dd"}
    assert list(replay.taken_out) == ["ff"]
    assert replay.audit.drawn == []


def test_a_kill_at_any_byte_loses_only_the_step_that_was_not_yet_whole():
    steps = opened(2).steps
    whole = FILE.read_bytes()
    for length in range(whole.index(b"\n") + 1, len(whole), 7):
        FILE.write_bytes(whole[:length])
        opened().append(Step(UNDO, step=0))
        assert opened().steps == [*steps[: whole[:length].count(b"\n") - 1], Step(UNDO, step=0)]


def test_a_step_that_the_disk_refuses_does_not_count(monkeypatch):
    journal = opened()
    journal.append(Step(ANSWER, ["aa"], 0))

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(OSError):
        patched.setattr("os.fsync", full)
        journal.append(Step(ANSWER, ["bb", "cc"], 1))
    journal.append(Step(ANSWER, ["dd"], 0))
    assert [step.images for step in opened().steps] == [["aa"], ["dd"]]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(b": 2,", b": 3,", "from a newer"), (b'"skip"', b"skip", "damaged"), (b"\n", b"", "damaged")],
)
def test_a_journal_that_cannot_be_gone_on_with_says_why(old, new, words):
    with pytest.raises(InputError, match=words):
        opened(2, lambda content: content.replace(old, new))


def test_undoing_a_merge_parts_the_classes_and_later_answers_stay_with_the_one_that_was_kept():
    steps = [Step(ANSWER, ["aa"], 0), Step(MERGE, classes=[0], label=1), Step(ANSWER, ["bb"], 1)]
    assert labels(steps) == {"aa": "mug", "bb": "mug"}
    assert labels([*steps, Step(UNDO, step=1)]) == {"aa": "cup", "bb": "mug"}


def test_a_merge_and_a_rename_are_each_undone_without_the_other():
    steps = [Step(ANSWER, ["aa"], 0), Step(ANSWER, ["bb"], 1)]
    steps += [Step(RENAME, classes=[0], name="bowl"), Step(MERGE, classes=[0], label=1)]
    steps += [Step(RENAME, classes=[1], name="jug")]
    assert labels(steps) == {"aa": "jug", "bb": "jug"}
    assert labels([*steps, Step(UNDO, step=2)]) == {"aa": "jug", "bb": "jug"}
    assert labels([*steps, Step(UNDO, step=3)]) == {"aa": "bowl", "bb": "jug"}
    assert labels([*steps, Step(UNDO, step=4)]) == {"aa": "mug", "bb": "mug"}


def test_two_classes_that_are_merged_both_ways_are_one():
    steps = [Step(ANSWER, ["aa"], 0), Step(MERGE, classes=[0], label=1), Step(MERGE, classes=[1], label=0)]
    assert labels(steps) == {"aa": "mug"}
