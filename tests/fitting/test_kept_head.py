"""An update changes only what it was told."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import refusal

from unida import adapt
from unida.extract.inputs.importing import write_features
from unida.heads.core.features import ArrayFeatures, Task
from unida.runs import memory

COLUMNS = ("prediction", "closest", "runner_up")


def domains(classes, each, noise):
    """Overlapping classes, so that many images lie near a border. `later` is like the target."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(classes, 32))
    for name, count in (("source", each), ("target", 600 // classes), ("later", 600 // classes)):
        labels = np.repeat(np.arange(classes), count)
        features = random.normal(centres[labels], noise).astype(np.float32)
        write_features(Path(name), features[:, None], [f"c{label}" for label in labels], None, Path("made.npz"), False)
    return "source", "target"


def with_answers(count):
    answers = "".join(f"{row},c{row // 100}\n" for row in range(0, 600, 600 // count))
    Path("checked.csv").write_text(f"path,label\n{answers}599,new:other\n598,unknown\n")
    return "checked.csv"


def said(rows, names=None):
    return [[(names or {}).get(row[column], row[column]) for column in COLUMNS] for row in rows]


@pytest.mark.parametrize("method", ["auto", "source-only"])
@pytest.mark.parametrize("answers", [0, 30])
def test_a_rename_changes_no_prediction(method, answers, monkeypatch):
    monkeypatch.setattr(memory, "MOST_IMAGES", 100)
    settings = {} if method == "auto" else {"steps": 50}
    given = [with_answers(answers)] if answers else []
    first = adapt(*domains(6, 100, 2.5), "first", method=method, settings=settings, checked=given, report=False)
    names = {"c0": "zebra", "c4": "ant"} | ({"other": "another"} if answers else {})
    second = first.update(out="second", rename=names, report=False)
    assert said(second.predictions) == said(first.predictions, names)
    assert said(second.predict("later")) == said(first.predict("later"), names)
    assert second.warnings == first.warnings
    assert second.unknown_range == first.unknown_range
    third = second.update(out="third", rename={"zebra": "bee"}, report=False)
    assert said(third.predict("later")) == said(first.predict("later"), names | {"c0": "bee"})


def test_a_merge_changes_only_the_merged_classes_and_adds_their_chances():
    first = adapt(*domains(6, 100, 2.5), "first", report=False)
    second = first.update(out="second", rename={"c0": "c3"}, report=False)
    for then, now in zip(first.predictions, second.predictions, strict=True):
        assert now["prediction"] == {"c0": "c3"}.get(then["prediction"], then["prediction"])
        assert now["runner_up"] != now["closest"]
        if {then["prediction"], then["runner_up"]} == {"c0", "c3"}:
            assert now["confidence"] > then["confidence"]


def test_a_merge_of_the_only_two_classes_is_refused():
    adapt(*domains(2, 20, 1.0), "first", report=False)
    assert "only the class 'c1'" in refusal("update", "first", "--rename", "c0", "c1", "--out", "second")


def test_answers_after_a_rename_give_what_they_give_before_it():
    first = adapt(*domains(6, 100, 2.5), "first", report=False)
    before = first.update(out="before", checked=with_answers(30), report=False)
    Path("renamed.csv").write_text(Path("checked.csv").read_text().replace("c0", "zebra"))
    renamed = first.update(out="renamed", rename={"c0": "zebra"}, report=False)
    after = renamed.update(out="after", checked="renamed.csv", report=False)
    assert said(after.predictions) == said(before.predictions, {"c0": "zebra"})


def test_a_large_source_teaches_new_images_as_much_in_an_update(monkeypatch):
    monkeypatch.setattr(memory, "MOST_IMAGES", 100)
    source, target = domains(30, 100, 2.0)
    update = adapt(source, target, "first", report=False).update("later", "second", report=False)
    afresh = adapt(source, "later", "afresh", report=False)
    assert update.metrics["closed_set_accuracy"] > afresh.metrics["closed_set_accuracy"] - 2


def test_remembered_features_have_their_classes_mean_and_keep_their_sign():
    random = torch.Generator().manual_seed(0)
    features, labels = torch.randn(400, 6, generator=random) + 0.5, torch.arange(400) // 200
    features[:, :3].clamp_(min=0)
    task = Task(ArrayFeatures(features), labels, 2, ArrayFeatures(features))
    kept = memory._moved_to_their_class_means(task, np.r_[0:20, 200:220]).view(2, 20, 6)
    whole = features.view(2, 200, 6)
    assert kept[..., :3].min() >= 0
    torch.testing.assert_close(kept[..., :3].sqrt().mean(1), whole[..., :3].sqrt().mean(1), atol=2e-3, rtol=0)
    torch.testing.assert_close(kept[..., 3:].mean(1), whole[..., 3:].mean(1))
