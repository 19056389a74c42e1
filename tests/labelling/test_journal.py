import errno
from pathlib import Path

import pytest
from samples import ROOT

from unida import InputError
from unida.labelling.journal import ANSWER, AUDIT, RENAME, UNDO, Journal, Step
from unida.labelling.standing import Standing

RUN = "0123456789abcdef"
SAMPLE = ROOT / "tests/formats/steps-1.jsonl"


def named(standing):
    return {image: standing.name_of(label) for image, label in standing.answers().items()}


def test_the_first_format_adds_up_as_worked_by_hand():
    standing = Standing.after(Journal(SAMPLE, RUN).steps, ["cup", "mug"], {"zz": 0}, 100)
    assert named(standing) == {"zz": "beaker", "bb": "lamp", "cc": "lamp", "ff": "unknown"}
    assert list(standing.classes()) == ["beaker", "mug", "lamp", "vase"]
    assert (standing.skipped, standing.taken_out, standing.audited()) == ({"ee"}, {"dd": 2}, {"ff", "gg"})


def test_a_kill_at_any_byte_loses_only_the_step_that_was_not_yet_whole():
    whole, steps = SAMPLE.read_bytes(), Journal(SAMPLE, RUN).steps
    for length in range(whole.index(b"\n") + 1, len(whole), 7):
        Path("steps").write_bytes(whole[:length])
        Journal(Path("steps"), RUN).append(Step(UNDO, step=0))
        assert Journal(Path("steps"), RUN).steps == [*steps[: whole[:length].count(b"\n") - 1], Step(UNDO, step=0)]


def test_a_step_that_the_disk_refuses_does_not_count(monkeypatch):
    journal = Journal(Path("steps"), RUN)
    journal.append(Step(ANSWER, ["aa"], 0))

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(OSError):
        patched.setattr("os.fsync", full)
        journal.append(Step(ANSWER, ["bb", "cc"], 1))
    journal.append(Step(ANSWER, ["dd"], 0))
    assert [step.images for step in Journal(Path("steps"), RUN).steps] == [["aa"], ["dd"]]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"run": "0', '"run": "1', "another run"), (": 1,", ": 2,", "from a newer"), ('"skip"', "skip", "damaged")],
)
def test_a_journal_that_cannot_be_gone_on_with_says_why(old, new, words):
    Path("steps").write_text(SAMPLE.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=words):
        Journal(Path("steps"), RUN)


def test_undoing_a_merge_parts_the_classes_and_later_answers_stay_with_the_one_that_was_kept():
    steps = [Step(ANSWER, ["aa"], 0), Step(RENAME, classes=[0], name="mug")]
    merged = Standing.after(steps, ["cup", "mug", "pot"], {}, 100)
    assert named(merged) == {"aa": "mug"} and list(merged.classes()) == ["mug", "pot"]
    steps += [Step(ANSWER, ["bb"], merged.classes()["mug"]), Step(UNDO, step=1)]
    assert named(Standing.after(steps, ["cup", "mug", "pot"], {}, 100)) == {"aa": "cup", "bb": "mug"}


@pytest.mark.parametrize(("others", "stands"), [(5, True), (6, False)])
def test_an_audit_lapses_once_a_twentieth_of_its_images_are_answered_otherwise(others, stands):
    steps = [Step(AUDIT, ["aa"]), Step(ANSWER, ["aa"], 0), Step(ANSWER, list(map(str, range(others))), 1)]
    assert bool(Standing.after(steps, ["cup", "mug"], {}, 100).audited()) == stands
