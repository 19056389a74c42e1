from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from samples import clusters, make_task
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from torch.utils._python_dispatch import TorchDispatchMode

from unida.heads.auto.head import Auto
from unida.heads.auto.matches import two_modes
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.findings import Findings
from unida.heads.core.linear import principal_directions, ridge
from unida.heads.core.training import Monitor
from unida.heads.mlnet.heads import MLNetHead
from unida.heads.model.completing import complete_findings
from unida.heads.model.fitting import fit_model
from unida.heads.recovery.guide import anchor_in_target, least_known_score
from unida.retrieval import search


class Fitted(NamedTuple):
    findings: Findings
    predicted: np.ndarray
    group: np.ndarray


def fit(task, **settings):
    model, predictions = fit_model(Auto(Auto.Settings(**settings), torch.device("cpu")), task, Monitor())
    return Fitted(model.head.findings, predictions.prediction.numpy(), predictions.group.numpy())


@pytest.mark.parametrize(
    ("target", "absent"),
    [(range(6), []), (range(3), [3, 4, 5]), ([*range(6), 10, 11, 12], []), ([0, 1, 2, 3, 10, 11, 12], [4, 5])],
    ids=["closed", "partial", "open", "open-partial"],
)
def test_one_configuration_serves_all_four_scenarios(target, absent):
    task, truth, classes = make_task(target=target, count=40)
    findings, predicted, group = fit(task)
    assert (predicted == truth).all()
    assert findings.absent_classes == absent
    assert not findings.warnings
    assert findings.unknown_share == pytest.approx((truth == -1).mean())
    assert adjusted_rand_score(classes[truth == -1], group[truth == -1]) == 1


def test_the_number_of_groups_can_be_set():
    assert fit(make_task()[0], groups=2).group.max() == 1


@pytest.mark.parametrize("target", [[0, 1], [0, 1, 10]])
def test_two_source_classes(target):
    task, truth, _ = make_task(source=range(2), target=target)
    assert (fit(task).predicted == truth).mean() > 0.95


def test_one_image_in_each_class():
    task, truth, _ = make_task()
    task = replace(task, source=ArrayFeatures(task.source.array[::25]), labels=task.labels[::25])
    assert (fit(task).predicted == truth).mean() > 0.95


def test_ten_target_images_are_answered_with_a_warning():
    task, truth, _ = make_task(target=range(5))
    findings, predicted, _ = fit(replace(task, target=ArrayFeatures(task.target.array[::13])))
    assert (predicted == truth[::13]).all()
    assert "only 10 distinct images" in findings.warnings[0]


def test_copies_of_an_image_change_nothing_and_share_its_prediction():
    task, truth, _ = make_task()
    rows = np.r_[np.arange(175), [0] * 200, [170] * 50]
    assert (fit(replace(task, target=ArrayFeatures(task.target.array[rows]))).predicted == truth[rows]).all()


def test_a_target_with_no_known_class_is_warned_of_and_a_varied_one_is_mostly_rejected():
    few = fit(make_task(target=range(20, 23))[0])
    varied = fit(make_task(target=range(20, 40))[0])
    assert "share no" in few.findings.warnings[0]
    assert "share no" in varied.findings.warnings[0]
    assert (varied.predicted == -1).mean() > 0.6


def test_anchoring_turns_each_class_towards_its_images_and_keeps_the_clear_level():
    target = torch.tensor([[0.8, 0, 0.6, 0], [0, 0.6, 0, 0.8]]).repeat(20, 1)
    weights = anchor_in_target(torch.eye(4)[:, :2], target)
    # Each class gains its core times the core's score.
    wanted = torch.tensor([[1 + 0.8 * 0.8, 0, 0.8 * 0.6, 0], [0, 1 + 0.6 * 0.6, 0, 0.6 * 0.8]])
    torch.testing.assert_close(torch.cosine_similarity(weights.T, wanted), torch.ones(2))
    assert (target[:2] @ weights).diagonal().tolist() == pytest.approx([0.8, 0.8 * 0.75**0.8])


def test_ridge_equals_scikit_learns():
    random = torch.Generator().manual_seed(0)
    rows, outputs, weights = (torch.rand(shape, generator=random) for shape in ((30, 5), (30, 2), (30,)))
    theirs = Ridge(0.3, fit_intercept=False).fit(rows, outputs, weights.numpy()).coef_.T
    np.testing.assert_allclose(ridge(rows, weights, rows.T @ (outputs * weights[:, None]), 0.3), theirs, atol=1e-4)


def test_principal_directions_equal_a_full_decomposition():
    rows = torch.randn(400, 100, generator=torch.Generator().manual_seed(0)) * 0.9 ** torch.arange(100)
    directions, values = principal_directions(rows, 10)
    _, wanted, vectors = np.linalg.svd(rows.numpy())
    np.testing.assert_allclose(values, wanted[:10], rtol=1e-3)
    np.testing.assert_allclose(np.abs(vectors[:10] @ directions.numpy()), np.eye(10), atol=1e-2)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(("method", "settings"), [(Auto, {}), (MLNetHead, {"steps": 4, "epoch_steps": 2})])
def test_no_tensor_is_target_by_target(method, settings):
    task, _, _ = make_task(target=[0, 1, 2, 3, 4, 5, 10], count=1200)
    with LargestTensor() as largest:
        fit_model(method(method.Settings(search_backend="torch", **settings), torch.device("cpu")), task, Monitor())
    assert task.target.rows < largest.size < task.target.rows**2 / 7


def test_two_means_by_hand():
    # Means of 0.2 and 0.8 explain a variance of 0.09, and each hump has 0.02 / 3 of its own.
    scores = torch.tensor([0.1, 0.2, 0.3, 0.7, 0.8, 0.9])
    assert two_modes(scores, 0.35) == pytest.approx((0.5, 0.09 / (0.09 + 0.02 / 3)))
    assert two_modes(torch.linspace(0, 1, 1000), 0.3) == pytest.approx((0.5, 0.75), abs=0.002)


def test_the_threshold_clears_a_high_mode_of_unknowns_and_ignores_flat_scores():
    humped = torch.cat([torch.linspace(0.3, 0.5, 100), torch.linspace(0.8, 0.9, 100)])
    flat = torch.linspace(0.1, 0.9, 200)
    second = torch.full((200,), 0.45)
    assert least_known_score(humped, second, 0.5) == pytest.approx((0.4 + 0.85) / 2)
    assert least_known_score(flat, second, 0.5) == pytest.approx(0.86 / 2, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_lone_unknowns_are_found_and_left_as_outliers(seed):
    task, truth, _ = make_task(target=[*range(6), *range(10 + 5 * seed, 15 + 5 * seed)], count=30)
    rows = np.r_[:180, 180:330:30]
    findings, predicted, group = fit(replace(task, target=ArrayFeatures(task.target.array[rows])))
    assert (predicted == truth[rows]).mean() > 0.99
    assert (group == -1).all()
    low, high = findings.unknown_range
    assert low <= 5 / 185 <= high
    assert high < 0.2


def test_one_big_class_leaves_the_small_ones_known_and_present():
    task, truth, _ = make_task(count=200)
    rows = np.r_[:200, 200:1400:20]
    findings, predicted, _ = fit(replace(task, target=ArrayFeatures(task.target.array[rows])))
    assert (predicted == truth[rows]).mean() > 0.95
    assert {*findings.absent_classes} in ({5}, {4, 5})


def test_a_class_with_a_dozen_images_is_never_absent():
    findings = Findings(absent_classes=[1, 2])
    predicted = torch.tensor([0] * 9000 + [1] * 12 + [2])
    complete_findings(findings, make_task()[0], predicted, predicted < 0, 0.5, 0)
    assert findings.absent_classes == [2]


def test_unrelated_images_are_rejected_however_many_classes_are_added():
    unrelated = ArrayFeatures(torch.from_numpy(clusters(range(30, 60), 3, 5, -0.5)[0]))
    for source in (range(6), range(12)):
        model, _ = fit_model(Auto(Auto.Settings(), torch.device("cpu")), make_task(source)[0], Monitor())
        assert (model.predict(unrelated).prediction == -1).float().mean() > 0.9


def test_new_images_against_an_index_get_the_exact_answers_whatever_their_batch(monkeypatch):
    monkeypatch.setattr(search, "APPROXIMATE_ABOVE", 500)
    monkeypatch.setattr(search, "INDEXED_ABOVE", 500)
    new = torch.from_numpy(clusters([0, 1, 2, 10, 11, 20], 100, 7, 0.4)[0])
    model, _ = fit_model(Auto(Auto.Settings(), torch.device("cpu")), make_task(count=200)[0], Monitor())
    together, alone = (model.predict(ArrayFeatures(rows)) for rows in (new, new[[5, 599]]))
    assert "faiss-ivf" in model.head.search.used
    assert torch.equal(together.scores.unknown_score[[5, 599]], alone.scores.unknown_score)
    model.head.search.mode = "exact"
    assert (model.predict(ArrayFeatures(new)).prediction == together.prediction).float().mean() > 0.995
