"""Bursts of nearly identical frames, and one class that is most of the target."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_task
from torch.nn.functional import normalize

from unida import Auto
from unida.heads.auto import balancing, bursts, head
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.training import Monitor
from unida.heads.model.fitting import fit_model
from unida.retrieval.search import Search
from unida.runs.samples import review_sample


def fit(task):
    return fit_model(head.Auto(head.Auto.Settings(), torch.device("cpu")), task, Monitor())


def with_a_burst(task, row, frames=50):
    rows = task.target.array
    burst = rows[row] + 0.04 * torch.randn(frames, *rows.shape[1:], generator=torch.Generator().manual_seed(row))
    return replace(task, target=ArrayFeatures(torch.cat([rows, burst])))


@pytest.mark.parametrize("seed", range(4))
def test_merged_bursts_equal_a_plain_loop_over_the_rows(seed, monkeypatch):
    monkeypatch.setattr(bursts, "_BLOCK", 16)
    rows = normalize(torch.randn(120, 3, generator=torch.Generator().manual_seed(seed)), dim=1)
    search = Search("torch")
    wanted = []
    for number, row in enumerate(rows):
        if all(row @ rows[earlier] < 0.97 for earlier in wanted):
            wanted.append(number)
    kept, place = bursts.merge_bursts(rows, search.graph(rows, 2)[0], 0.97, search)
    assert kept.tolist() == wanted
    assert 20 < len(wanted) < 100
    assert place.tolist() == (rows @ rows[kept].T).argmax(1).tolist()


def test_a_sample_by_weights_by_hand():
    assert balancing.systematic_sample(torch.tensor([0.25, 1, 0.25, 0.25, 1, 0.25])).tolist() == [1, 2, 4]


@pytest.mark.parametrize("frames", [50, 1000])
@pytest.mark.parametrize("row", [3, 60, 170], ids=["known", "another", "unknown"])
def test_a_burst_gets_its_images_answer_and_moves_nothing_else(row, frames):
    task, truth, _ = make_task()
    _, before = fit(task)
    model, after = fit(with_a_burst(task, row, frames))
    assert (after.prediction[175:] == truth[row]).all()
    assert (after.group[175:] == after.group[row]).all()
    assert torch.equal(after.prediction[:175], before.prediction)
    assert len(model.centres) == 3
    assert (after.confidence[:175] - before.confidence).abs().mean() < 0.02
    assert len(model.head.graph.anchors.plain) == 175


def test_later_frames_get_the_same_answer_and_a_review_shows_one_frame():
    task = make_task()[0]
    model, predictions = fit(with_a_burst(task, 60))
    later = model.predict(ArrayFeatures(with_a_burst(task, 60, 70).target.array[-20:]))
    assert later.scores.unknown_score.tolist() == pytest.approx([predictions.scores.unknown_score[60].item()] * 20)
    assert review_sample(torch.arange(225), predictions, 6)["paths"].tolist() == list(range(175))


def test_a_burst_of_one_outlier_makes_no_group():
    task = make_task(target=[*range(6), 10])[0]
    lone = replace(task, target=ArrayFeatures(task.target.array[:151]))
    predictions = fit(with_a_burst(lone, 150))[1]
    assert (predictions.prediction[150:] == -1).all()
    assert (predictions.group == -1).all()


def with_a_far_class(seed, classes, share, offset):
    """The shares of the far class and of the known images that get the right answer."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes + 1, 32))
    centres[-1] *= 4
    centres += offset
    y = np.repeat(range(classes), 30)
    truth = random.permutation(np.r_[y, [-1] * round(len(y) * share / (1 - share))])
    X, target = (centres[labels] + random.normal(0, 0.8, (len(labels), 32)) for labels in (y, truth))
    right = Auto().fit(X, y, target).predict(target) == truth
    return right[truth == -1].mean(), right[truth >= 0].mean()


@pytest.mark.parametrize(
    ("classes", "share", "offset"), [(3, 0.7, 3), (5, 0.7, 3), (5, 0.4, 3), (6, 0.9, 0), (10, 0.7, 0)]
)
def test_a_far_new_class_that_is_much_of_the_target_is_found(classes, share, offset):
    found, known = np.mean([with_a_far_class(seed, classes, share, offset) for seed in range(6)], axis=0)
    assert found > 0.85
    assert known > 0.95


def test_a_target_is_only_thinned_where_it_is_more_lopsided_than_the_source():
    def weights(task):
        return balancing.target_weights(task.source.array[:, 0], task.labels, task.target.array[:, 0]).of_cluster

    assert (weights(make_task()[0]) == 1).all()
    assert (weights(make_task(range(2), range(2))[0]) == 1).all()
    lopsided = weights(make_task(target=[0, 1, 2, *[10] * 7])[0])
    assert (lopsided[:75] == 1).all()
    assert lopsided[75:].sum() < 30
