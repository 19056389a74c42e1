"""Probabilities, and look-alikes in a near domain."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import clusters, make_task
from sklearn.linear_model import Ridge

import unida
from unida.heads.auto.familiarity import held_out_scores
from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.core.metrics import overall_score
from unida.heads.core.scores import Scores
from unida.heads.core.training import Monitor
from unida.heads.model.fitting import fit_model


def test_held_out_scores_equal_a_fit_without_each_row():
    rows = np.random.default_rng(0).normal(size=(14, 5))
    labels = np.repeat([0, 1, 2], [3, 5, 6])
    weights = 1 / np.bincount(labels)[labels]
    outputs = np.eye(3)[labels]

    def classifier(kept):
        return Ridge(0.7, fit_intercept=False).fit(rows[kept], outputs[kept], weights[kept]).coef_

    lengths = np.linalg.norm(classifier(slice(None)), axis=1)
    wanted = [classifier(np.arange(14) != row)[label] @ rows[row] / lengths[label] for row, label in enumerate(labels)]
    found = held_out_scores(torch.from_numpy(rows).float(), torch.from_numpy(labels), 0.7)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_chances_by_hand():
    scores = Scores(torch.tensor([1, 0]), torch.zeros(2), torch.tensor([0.8, 0.5]), torch.eye(2))
    scores = replace(scores, unknown_chance=torch.tensor([0.25, 0.6]))
    np.testing.assert_allclose(scores.chances(3), [[0.075, 0.6, 0.075, 0.25], [0.2, 0.1, 0.1, 0.6]], atol=1e-6)
    assert scores.chance_of_being_right(torch.tensor([False, True])).tolist() == pytest.approx([0.6, 0.6])


def shifted(seed, kept, noise):
    """Eight source classes and two new ones. In the target each keeps a cosine of `kept` to where it was."""
    random = np.random.default_rng(seed)
    centres, moved = random.normal(size=(2, 10, 200))
    moved = kept * centres + (1 - kept**2) ** 0.5 * moved + 0.5 * random.normal(size=200)
    y = np.repeat(range(8), 30)
    classes = np.repeat(range(10), 30)
    X, target = (rows + random.normal(0, noise, rows.shape) for rows in (centres[y], moved[classes]))
    return X, y, target, np.where(classes < 8, classes, -1)


def accuracy_confidence_and_warnings(kept, noise):
    X, y, target, truth = shifted(0, kept, noise)
    model = unida.Auto().fit(X, y, target)
    predicted = model.predict(target)
    confidence = model.predict_proba(target)[np.arange(300), predicted]
    return (predicted == truth).mean(), confidence.mean(), model.warnings_


def test_a_good_run_is_confident_and_does_not_warn():
    accuracy, confidence, warnings = accuracy_confidence_and_warnings(kept=0.95, noise=1)
    assert accuracy > 0.95
    assert confidence > 0.85
    assert not warnings


def test_a_poor_run_has_little_confidence_and_warns():
    accuracy, confidence, warnings = accuracy_confidence_and_warnings(kept=0.1, noise=2)
    assert accuracy < 0.5
    assert confidence < 0.55
    assert warnings


@pytest.mark.parametrize("seed", range(3))
def test_look_alikes_are_found_where_the_domains_are_near(seed):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(24, 300))
    centres[20:] = 0.75 * centres[:4] + (1 - 0.75**2) ** 0.5 * centres[20:]
    y = np.repeat(range(20), 12)
    classes = np.repeat(range(24), 12)
    X, target = (centres[labels] + random.normal(0, 1, (len(labels), 300)) for labels in (y, classes))
    truth = np.where(classes < 20, classes, -1)
    assert overall_score(truth, unida.Auto().fit(X, y, target).predict(target)) > 80
    assert (unida.Auto().fit(X, y, target[:240]).predict(target[:240]) == y).mean() > 0.9


@pytest.mark.parametrize("kind", [unida.Auto, unida.MLNet, unida.UniOT])
def test_an_estimator_gives_a_column_for_each_class_and_one_for_unknown(kind):
    X, y = clusters(range(4), 20, 1)
    target, classes = clusters([0, 1, 2, 10], 20, 2, 0.4)
    settings = {} if kind is unida.Auto else {"steps": 60}
    model = kind(**settings).fit(X, y, target)
    table = model.predict_proba(target)
    predicted = model.predict(target)
    assert table.shape == (80, 5)
    assert table.min() >= 0
    assert table.sum(1) == pytest.approx(1, abs=1e-5)
    assert (table[:, :4].argmax(1) == predicted)[predicted >= 0].all()
    assert table[classes == 10, 4].mean() > table[classes < 10, 4].mean() + 0.3


def test_after_answers_a_new_class_has_a_column_and_a_checked_image_is_certain():
    task, _, classes = make_task()
    rows = torch.tensor([0, 100, 101, 125])
    labels = torch.full((175,), UNCHECKED).index_copy(0, rows, torch.tensor([3, 6, 6, -1]))
    task = replace(task, checked=Checked(labels, rows, torch.zeros(4, dtype=torch.bool), 7))
    model, predictions = fit_model(Auto(Auto.Settings(), torch.device("cpu")), task, Monitor())
    table = torch.cat([part for _, part in model.chances(task.target, labels)])
    assert table[rows].tolist() == torch.eye(8)[[3, 6, 6, 7]].tolist()
    assert table[classes == 10, 6].min() > 0.6
    torch.testing.assert_close(table[torch.arange(175), predictions.prediction], predictions.confidence)
