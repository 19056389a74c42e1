"""What every registered method must do."""

import dataclasses
from functools import cache

import pytest
import torch
from samples import make_task
from sklearn.metrics import adjusted_rand_score

from unida.heads.contract import CHECKS, Trial
from unida.heads.core.errors import MethodError
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model

CPU = torch.device("cpu")
_, TRUTH, CLASSES = make_task(views=2)
every_method = pytest.mark.parametrize("method", METHODS)


def head(method, steps=150, device=CPU, **values):
    names = {field.name for field in dataclasses.fields(METHODS[method].Settings)}
    quick = {name: value for name, value in (("steps", steps), ("epoch_steps", steps // 3)) if name in names}
    return METHODS[method](METHODS[method].Settings(**quick, **values), device)


@cache
def fitted(method):
    return fit_model(head(method), trial(method).task, Monitor())


@cache
def trial(method):
    return Trial(METHODS[method], {})


@every_method
@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(method, check):
    check(trial(method))


@every_method
def test_unknowns_have_groups_and_attributes_are_probabilities(method):
    _, predictions = trial(method).fitted
    assert torch.equal(predictions.group >= 0, predictions.prediction == -1)
    assert predictions.attributes.min() >= 0
    assert predictions.attributes.max() <= 1


@every_method
def test_three_unknown_classes_make_three_groups(method):
    group = fit_model(head(method, reject=str(3 / 7)), trial(method).task, Monitor())[1].group
    assert group.max() == 2
    assert adjusted_rand_score(CLASSES[TRUTH < 0], group[TRUTH < 0]) > 0.8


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
    task = trial(method).task_on("cuda")
    _, predictions = fit_model(head(method, device=torch.device("cuda")), task, Monitor())
    assert (predictions.prediction.cpu() == fitted(method)[1].prediction).float().mean() > 0.97
