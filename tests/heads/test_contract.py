"""What every registered method must do."""

import dataclasses
from functools import cache

import pytest
import torch
from samples import make_task
from sklearn.metrics import adjusted_rand_score

from unida.heads.errors import MethodError
from unida.heads.features import ArrayFeatures, Task
from unida.heads.methods import METHODS
from unida.heads.metrics import open_set_scores
from unida.heads.model import Model, fit_model
from unida.heads.training import Monitor

CPU = torch.device("cpu")
TASK, TRUTH, CLASSES = make_task(views=2)
every_method = pytest.mark.parametrize("method", METHODS)


def head(method, steps=150, device=CPU, **values):
    names = {field.name for field in dataclasses.fields(METHODS[method].Settings)}
    quick = {"steps": steps, "epoch_steps": steps // 3} if "steps" in names else {}
    return METHODS[method](METHODS[method].Settings(**quick, **values), device)


@cache
def fitted(method):
    return fit_model(head(method), TASK, Monitor())


def assert_same(first, second, rows=slice(None), tolerance=0.0):
    assert torch.equal(first.prediction[rows], second.prediction) and torch.equal(first.group[rows], second.group)
    torch.testing.assert_close(first.scores.unknown_score[rows], second.scores.unknown_score, atol=tolerance, rtol=0)
    torch.testing.assert_close(first.attributes[rows], second.attributes, atol=tolerance, rtol=0)


@every_method
def test_it_learns_separated_classes_and_finds_unknowns_stranger(method):
    _, answers = fitted(method)
    scores = open_set_scores(
        TRUTH, *(v.numpy() for v in (answers.prediction, answers.scores.closest, answers.scores.unknown_score))
    )
    assert scores["closed_set_accuracy"] == 100 and scores["auroc"] > 95
    assert torch.equal(answers.group >= 0, answers.prediction == -1)
    assert answers.attributes.min() >= 0 and answers.attributes.max() <= 1


@every_method
def test_three_unknown_classes_make_three_groups(method):
    group = fit_model(head(method, reject=str(3 / 7)), TASK, Monitor())[1].group
    assert group.max() == 2 and adjusted_rand_score(CLASSES[TRUTH < 0], group[TRUTH < 0]) > 0.8


@every_method
def test_equal_seeds_give_equal_results(method):
    torch.manual_seed(99)
    assert_same(fitted(method)[1], fit_model(head(method), TASK, Monitor())[1])


@every_method
def test_a_saved_model_repeats_the_runs_answers(method):
    model, answers = fitted(method)
    assert_same(answers, Model.from_state(head(method), model.state()).predict(TASK.target), tolerance=1e-5)


@every_method
def test_a_prediction_ignores_the_rest_of_its_batch(method):
    model, _ = fitted(method)
    new = TASK.target.array[:, 1]
    together = model.predict(ArrayFeatures(new))
    for rows in (torch.tensor([3]), torch.tensor([170, 2, 120])):
        assert_same(together, model.predict(ArrayFeatures(new[rows])), rows, 1e-6)


@every_method
@pytest.mark.parametrize(("reject", "count"), [("never", 0), ("0.2", 35), ("40%", 70), ("1", 175)])
def test_reject_sets_the_number_of_unknowns(method, reject, count):
    assert (fit_model(head(method, 6, reject=reject), TASK, Monitor())[1].prediction == -1).sum() == count


@every_method
@pytest.mark.parametrize("rows", [[0], [0, 100], [5] * 30])
def test_tiny_or_identical_targets_give_finite_answers(method, rows):
    task = dataclasses.replace(TASK, target=ArrayFeatures(TASK.target.array[rows]))
    _, answers = fit_model(head(method, 6), task, Monitor())
    assert answers.scores.unknown_score.isfinite().all() and answers.attributes.isfinite().all()


@every_method
def test_a_wrong_setting_is_refused_with_the_nearest_name(method):
    with pytest.raises(MethodError, match="nearest is 'seed'"):
        METHODS[method].Settings.build(method, {"sead": 1})
    for wrong in ({"seed": -1}, {"seed": "1.5"}, {"seed": "nan"}, {"reject": "30"}, {"search": "fast"}):
        with pytest.raises(MethodError, match="must be"):
            METHODS[method].Settings.build(method, wrong)


@every_method
@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_predictions(method):
    source, target = (ArrayFeatures(domain.array.cuda()) for domain in (TASK.source, TASK.target))
    task = Task(source, TASK.labels.cuda(), TASK.classes, target, TASK.attributes.cuda())
    _, answers = fit_model(head(method, device=torch.device("cuda")), task, Monitor())
    assert (answers.prediction.cpu() == fitted(method)[1].prediction).float().mean() > 0.97
