"""What every registered method must do."""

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

_, TRUTH, CLASSES = make_task(views=2)  # Its target has the classes of a trial's, in the same order.
every_method = pytest.mark.parametrize("method", METHODS)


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
    head = trial(method).head(reject=str(3 / 7))
    _, predictions = fit_model(head, trial(method).task, Monitor())
    group = predictions.group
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
    _, on_cpu = trial(method).fitted
    head = METHODS[method](trial(method).head().settings, torch.device("cuda"))
    _, on_gpu = fit_model(head, trial(method).task_on("cuda"), Monitor())
    assert (on_gpu.prediction.cpu() == on_cpu.prediction).float().mean() > 0.97
