"""Which of a person's answers counts, worked by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest

from unida import InputError
from unida.answers.table import CHOSEN, GROUP, RANDOM, Answer, Answers
from unida.extract.images import digest_array
from unida.heads.core.features import UNCHECKED

OLD = frozenset("ab")
NEW = frozenset("abc")


def said(label, sample=CHOSEN, classes=NEW, image=1, **more):
    digest = bytes([image] * 16)
    classes_id = "".join(sorted(classes))
    return Answer(label=label, path="", digest=digest, sample=sample, classes=classes, asked_classes=classes_id, **more)


@pytest.mark.parametrize(
    ("first", "second", "counts"),
    [
        (said("a"), said("b"), "b"),
        (said("a", GROUP), said("b"), "b"),
        (said("a", GROUP), said("b", GROUP), "b"),
        (said("a"), said("b", GROUP), "a"),
        (said("unknown"), said("c", GROUP), "unknown"),
        (said("unknown", classes=OLD), said("c", GROUP), "c"),
        (said("c"), said("unknown", classes=OLD), "c"),
        (said("c"), said("a", classes=OLD), "c"),
        (said("b"), said("a", classes=OLD), "a"),
    ],
)
def test_the_answer_that_counts(first, second, counts):
    answers = Answers().add([first]).add([second])
    assert [answer.label for answer in answers] == [counts]
    assert bool(answers.corrected) == (counts != first.label)


def test_two_labels_in_one_round_are_refused():
    with pytest.raises(InputError, match="'a' .line 2. and 'b' .line 3."):
        Answers().add([said("a", where="line 2"), said("b", where="line 3")])


def test_an_image_that_was_also_picked_on_purpose_leaves_the_audit():
    drawn = [said("a", RANDOM, image=image, audit="target") for image in (1, 2, 3)]
    answers = Answers().add(drawn).add([said("a", image=1), said("a", GROUP, image=2)])
    audit = answers.audit("target", None)
    assert audit.digests == {drawn[2].digest}
    assert audit.is_of_this_target


@pytest.mark.parametrize("seed", range(5))
def test_the_last_answer_counts_and_the_table_is_stored_whole(seed):
    random = np.random.default_rng(seed)
    answers = Answers()
    last = {}
    for _ in range(4):
        labels = {int(image): str(random.choice(["a", "b", "c", "unknown"])) for image in random.integers(1, 12, 5)}
        answers = answers.add(said(label, image=image, where="line") for image, label in labels.items())
        last |= labels
    stored = Answers.from_json(json.loads(json.dumps(answers.to_json())))
    assert list(stored) == [replace(answer, where="") for answer in answers]
    number = {"a": 0, "b": 1, "c": 2, "unknown": -1, None: UNCHECKED}
    digests = digest_array(bytes([image] * 16) for image in range(14))
    assert stored.labels_of(digests, "abc").tolist() == [number[last.get(image)] for image in range(14)]
