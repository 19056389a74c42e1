"""The block that trains in the backbone's place on cached features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_task

import unida
from unida.heads import contract
from unida.heads.contract import Trial
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.stand_in import FeatureStatistics, StandIn, start_stand_ins, with_stand_ins
from unida.heads.core.training import Monitor, TrainingSettings
from unida.heads.gradient import batches
from unida.heads.gradient.batches import TrainingBatches
from unida.heads.gradient.sampling import Sampler
from unida.heads.methods import METHODS
from unida.heads.mlnet import learners
from unida.heads.model.fitting import fit_model, fit_models

CPU = torch.device("cpu")
WITH_STEPS = [name for name, method in METHODS.items() if issubclass(method.Settings, TrainingSettings)]


@pytest.fixture
def in_fp32(monkeypatch):
    for module in (batches, learners):
        monkeypatch.setattr(module, "quickest_type", lambda device: torch.float32)


def paper_head(method="mlnet", **settings):
    settings = {"steps": 30, "epoch_steps": 10} | settings
    return METHODS[method](METHODS[method].Settings.build(method, settings, "paper"), CPU)


@pytest.mark.parametrize("rectified", [True, False])
@pytest.mark.parametrize("middle", [0, 5])
def test_it_starts_as_the_identity_and_keeps_the_kind_of_the_features(rectified, middle):
    features = 3 * torch.randn(50, 12, generator=torch.Generator().manual_seed(0))
    features[:, 0] = 0
    features = features.relu() if rectified else features
    stand_in = StandIn.start(FeatureStatistics.of(features, torch.full((50,), 1 / 50), middle), 4, seed=0)
    torch.testing.assert_close(stand_in(features), features[:, : 12 - middle], atol=1e-5, rtol=0)
    stand_in.back.data.fill_(-1)
    assert bool(stand_in(features).min() >= 0) == rectified


def test_a_training_pass_equals_its_formula_in_numpy():
    torch.manual_seed(0)
    features = torch.rand(10, 8)
    stand_in = StandIn(6, 2, 3, rectified=True)
    stand_in.input_scales[6:] = 5
    for parameter in stand_in.parameters():
        parameter.data.normal_()
    weights = {name: value.numpy() for name, value in stand_in.state_dict().items()}

    def norm(rows, name):
        return (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    final, middle = np.hsplit(features.numpy(), [6])
    hidden = norm(np.hstack([final, 5 * middle]) @ weights["into"].T, "hidden_norm").clip(0)
    wanted = norm(final + hidden @ weights["back"].T, "output_norm").clip(0)
    np.testing.assert_allclose(stand_in.train()(features).detach(), wanted, atol=1e-4)


@pytest.mark.parametrize(("spread", "scale"), [(0.5, 10), (0, 1)])
def test_the_middle_features_are_scaled_to_vary_as_much_as_the_final_ones(spread, scale):
    features = torch.tensor([[3, 4, 7 + spread], [-3, -4, 7 - spread]]).float()
    stand_in = StandIn.start(FeatureStatistics.of(features, torch.full((2,), 0.5), middle=1), 4, seed=0)
    assert stand_in.input_scales.tolist() == pytest.approx([1, 1, scale])


def test_a_model_that_read_middle_features_needs_them():
    task = make_task()[0]
    source = ArrayFeatures(task.source.array, middle=8)
    target = ArrayFeatures(task.target.array, middle=8)
    model, predictions = fit_model(paper_head(), replace(task, source=source, target=target), Monitor())
    assert model.dimension == 40
    assert torch.equal(model.predict(target).prediction, predictions.prediction)
    with pytest.raises(unida.MethodError, match="middle features"):
        model.predict(ArrayFeatures(target.array[..., :40]))


def batch_of(task, augment):
    task = with_stand_ins(start_stand_ins([paper_head()], task), task)
    draw = Sampler(task.labels, task.target.rows, 150, [0])(0)
    source, target = TrainingBatches(task, [torch.clone] * 2, augment, [0])(draw)
    return draw, source[0], target[0]


def test_a_batch_keeps_the_gap_between_the_domains():
    task = make_task()[0]
    _, source, target = batch_of(replace(task, target=ArrayFeatures(task.source.array + 2)), augment=False)
    assert (target - source).mean().item() == pytest.approx(2, abs=0.1)


def test_an_image_is_moved_by_part_of_the_difference_between_another_ones_views(monkeypatch, in_fp32):
    monkeypatch.setattr(StandIn, "forward", lambda stand_in, features: features)
    task = make_task(views=3)[0]
    draw, _, target = batch_of(task, augment=True)
    rows = draw.target[0]
    views = draw.target_views[0]
    array = task.target.array
    difference = array[rows[4], (views[4] + 1) % 3] - array[rows[4], views[4] % 3]
    torch.testing.assert_close(target[5], array[rows[5], views[5] % 3] + 0.6 * difference)

    _, _, unaugmented = batch_of(task, augment=False)
    assert torch.equal(unaugmented, array[rows, 0])


@pytest.mark.parametrize("name", WITH_STEPS)
def test_every_method_with_steps_trains_it(name):
    trial = Trial(METHODS[name], {"stand_in_width": 8})
    model, _ = fit_model(trial.head(6), trial.task, Monitor())
    assert model.stand_in.back.any()  # It starts at zero.


@pytest.mark.parametrize("name", ["mlnet", "dance"])
def test_a_model_with_it_repeats_is_saved_and_scores_each_image_alone(name):
    trial = Trial(METHODS[name], {"stand_in_width": 8, "steps": 30})
    contract.repeats_with_its_seed(trial)
    contract.saves_and_loads(trial)
    contract.can_be_copied(trial)
    contract.ignores_the_rest_of_its_batch(trial)
    contract.takes_tiny_targets(trial)


def test_the_recipe_learns_separated_classes():
    task, truth, _ = make_task(views=2)
    _, predictions = fit_model(paper_head(steps=100), task, Monitor())
    right = predictions.scores.closest.numpy() == truth
    assert right[truth >= 0].all()


def test_source_only_is_the_same_whatever_the_target():
    task = make_task()[0]
    other = replace(task, target=ArrayFeatures(5 - task.target.array[:40]))
    first, _ = fit_model(paper_head("source-only"), task, Monitor())
    second, _ = fit_model(paper_head("source-only"), other, Monitor())
    torch.testing.assert_close(first.stand_in.state(), second.stand_in.state(), rtol=0, atol=0)


def test_each_run_of_a_stack_has_its_own_and_is_the_lone_run(in_fp32):
    task = make_task(views=2)[0]
    changes = [{}, {"seed": 1}, {"nil_weight": 0}, {"neighbours": 5}, {"mixup": "source"}]
    stacked = fit_models([paper_head(**change) for change in changes], task, Monitor())
    for change, (model, predictions) in zip(changes, stacked, strict=True):
        alone, wanted = fit_model(paper_head(**change), task, Monitor())
        torch.testing.assert_close(model.stand_in.state(), alone.stand_in.state(), atol=1e-3, rtol=0)
        torch.testing.assert_close(predictions.scores.unknown_score, wanted.scores.unknown_score, atol=1e-3, rtol=0)


def test_nil_changes_the_papers_mlnet():
    task = make_task(views=2)[0]
    _, with_nil = fit_model(paper_head(nil_weight=0.5), task, Monitor())
    _, without = fit_model(paper_head(nil_weight=0), task, Monitor())
    assert (with_nil.scores.unknown_score - without.scores.unknown_score).abs().max() > 0.02


@pytest.mark.parametrize("limit", [{"bank_size": 70}, {"fit_on": 70}])
def test_a_target_that_is_trained_on_in_part_is_predicted_whole(limit):
    task = make_task(views=2)[0]
    model, predictions = fit_model(paper_head(**limit), task, Monitor())
    again = model.predict_batch(task.target.array[:, 0])
    torch.testing.assert_close(predictions.scores.unknown_score, again.scores.unknown_score, atol=1e-5, rtol=0)


def test_a_subclass_sees_the_features_as_they_have_become():
    seen = []

    class Looking(unida.MLNetHead):
        def start_epoch(self, task, step):
            seen.append(task.target.take(torch.arange(5)))

    task = make_task()[0]
    fit_model(Looking(paper_head().settings, CPU), task, Monitor())
    torch.testing.assert_close(seen[0], task.target.array[:5, 0], atol=1e-5, rtol=0)
    assert (seen[-1] - seen[0]).abs().max() > 0.1
