import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_task
from scipy.spatial import distance
from scipy.special import expit, softmax
from scipy.stats import entropy
from torch.nn.functional import normalize

from unida.heads.core.errors import MethodError
from unida.heads.core.features import ArrayFeatures, Task
from unida.heads.core.training import Monitor
from unida.heads.gradient.projection import Projection
from unida.heads.gradient.sampling import Sampler
from unida.heads.mlnet import losses
from unida.heads.mlnet.heads import MLNetHead, OVANet, SourceOnly
from unida.heads.mlnet.learners import MLNetLearner
from unida.heads.mlnet.settings import MLNetSettings
from unida.heads.model.fitting import fit_model, fit_models
from unida.retrieval.neighbourhoods import PackedSets
from unida.retrieval.search import Search

CPU = torch.device("cpu")
P_CLOSED = np.array([0.5, 0.3, 0.2])
P_OPEN = np.array([0.8, 0.4, 0.1])
CLOSED = torch.tensor(P_CLOSED).log()[None]
MARGINS = torch.tensor(P_OPEN).logit()[None]
QUICK = MLNetSettings(steps=40, epoch_steps=10)


def fitted(settings, task):
    model, _ = fit_model(MLNetHead(settings, CPU), task, Monitor())
    return model.head


def test_source_losses_by_hand():
    assert losses.closed_set_loss(CLOSED, torch.tensor([1])) == pytest.approx(-math.log(0.3))
    assert losses.one_vs_all_loss(MARGINS, torch.tensor([0])) == pytest.approx(-math.log(0.8 * 0.6))
    assert losses.one_vs_all_loss(MARGINS, torch.tensor([2])) == pytest.approx(-math.log(0.1 * 0.2))
    assert losses.mixup_loss(MARGINS, torch.tensor([1]), torch.ones(1)) == pytest.approx(-math.log(0.6))


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("product", -(0.4 + 0.12 + 0.02) / 3),
        ("cosine", distance.cosine(P_CLOSED, P_OPEN)),
        ("js", distance.jensenshannon(P_CLOSED, softmax(P_OPEN)) ** 2 / 3),
        ("kl-closed", entropy(P_CLOSED, softmax(P_OPEN)) / 3),
        ("kl-open", entropy(softmax(P_OPEN), P_CLOSED) / 3),
    ],
)
def test_consistency_against_scipy(kind, wanted):
    assert losses.consistency_loss(CLOSED, MARGINS, kind) == pytest.approx(wanted)


@pytest.mark.parametrize("changes", [{}, {"confidence": False}, {"neighbours": 5}, {"mixup": "source"}])
def test_a_whole_step_equals_the_papers_equations_in_numpy(changes):
    task, _, _ = make_task(count=8)
    settings = replace(QUICK, batch_size=9, width=0, adapter_width=0, **changes)
    learner = MLNetLearner(task, [settings], Projection({}), Search())
    learner.start_epoch(0)
    learner.start_epoch(10)
    ours = {name: value.item() for name, value in learner.losses(10).items()}

    draw = learner.sampler(10)
    target = task.target.array[:, 0].numpy().astype(float)
    images = draw.target[0].numpy()
    shares = draw.share[0].numpy()
    source = task.source.array[draw.source[0], 0].numpy()
    labels = task.labels[draw.source[0]].numpy()
    closed = learner.network.closed[0].detach()
    negative, positive = learner.network.open[0].detach().chunk(2, 1)

    def p_c(z):
        return softmax(z @ closed.numpy())

    def p_o(z):
        return expit(z @ positive.numpy() - z @ negative.numpy())

    cosines = 1 - distance.cdist(target, target, "cosine")
    np.fill_diagonal(cosines, -1)
    sets = [set(np.argsort(-s)[:5] if settings.neighbours else np.flatnonzero(s > 0.875 * s.max())) for s in cosines]

    def invariance(j):
        weights = {k: len(sets[j] & sets[k]) / len(sets[j] | sets[k]) if settings.confidence else 1 for k in sets[j]}
        return -np.mean([weight * math.log(softmax(10 * cosines[j])[k]) for k, weight in weights.items()])

    def mixup(i, partner):
        blend = shares[i] * source[i] + (1 - shares[i]) * partner
        return -math.log(1 - p_o(blend)[labels[i]])

    pairs = list(zip(source, labels, strict=True))
    blends = [(i, target[images[i]]) for i in range(9)]
    if settings.mixup == "source":
        blends = [(i, source[i - 1]) for i in range(9) if labels[i] != labels[i - 1]]
    wanted = {
        "closed": np.mean([-math.log(p_c(z)[y]) for z, y in pairs]),
        "ova": 0.5 * np.mean([-math.log(p_o(z)[y] * (1 - np.delete(p_o(z), y).max())) for z, y in pairs]),
        "entropy": 0.1 * np.mean([entropy([p, 1 - p]) for z in target[images] for p in p_o(z)]),
        "nil": 0.5 * np.mean([invariance(j) for j in images]),
        "cmm": 0.1 * np.mean([mixup(i, partner) for i, partner in blends]),
        "cc": -0.16 * np.mean([p_c(z) * p_o(z) for z in target[images]]),
    }
    assert ours == pytest.approx(wanted, rel=1e-4)


def test_the_paper_recipes_nil_and_its_gradient_are_exact_for_huge_neighbourhoods():
    rows = 1 + 0.4 * torch.randn(2700, 24, generator=torch.Generator().manual_seed(0))
    task = Task(ArrayFeatures(rows[:2]), torch.arange(2), 2, ArrayFeatures(rows))
    settings = MLNetSettings.build("mlnet", {}, "paper", end_to_end=True)
    learner = MLNetLearner(task, [settings], Projection({}), Search())
    learner.start_epoch(0)
    learner.start_epoch(200)
    images = torch.arange(8)
    live = rows[:8].clone().requires_grad_()
    ours = learner.invariance.loss(200, images[None], live[None])[0]

    bank = normalize(rows.double(), dim=1)
    cosines = (bank @ bank.T).fill_diagonal_(-1)
    sets = (cosines > 0.875 * cosines.amax(1, keepdim=True)).double()
    shared = sets[:8] @ sets.T
    weights = sets[:8] * shared / (sets[:8].sum(1, keepdim=True) + sets.sum(1) - shared)
    logits = 10 * (normalize(live.double(), dim=1) @ bank.T).scatter(1, images[:, None], -1)
    wanted = -((weights * logits.log_softmax(1)).sum(1) / sets[:8].sum(1)).mean()
    assert sets[:8].sum(1).median() > 2000
    assert ours.item() == pytest.approx(wanted.item(), rel=1e-4)

    (our_gradient,) = torch.autograd.grad(ours, live)
    (wanted_gradient,) = torch.autograd.grad(wanted, live)
    torch.testing.assert_close(our_gradient, wanted_gradient, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("recipe", ["paper", None])
def test_the_paper_recipe_renews_the_neighbourhoods_after_the_step_has_written(recipe):
    task, _, _ = make_task(count=8)
    settings = MLNetSettings.build("mlnet", {"epoch_steps": 5, "max_neighbours": 0}, recipe)
    learner = MLNetLearner(task, [settings], Projection({}), Search())
    learner.start_epoch(0)
    bank = learner.invariance.bank
    sets_before = PackedSets.find(bank.rows[0], 0.875).bits

    learner.start_epoch(5)
    moved = torch.randn(1, 30, 48, generator=torch.Generator().manual_seed(0))
    learner.invariance.loss(5, torch.arange(30)[None], moved)
    sets_after = PackedSets.find(bank.rows[0], 0.875).bits

    assert not torch.equal(sets_before, sets_after)
    assert torch.equal(bank.snapshots[0].bits, sets_after if recipe else sets_before)


@pytest.mark.parametrize(("cap", "binds"), [(4, True), (128, False), (0, False)])
def test_a_run_says_when_the_cap_binds(cap, binds):
    head = fitted(replace(QUICK, max_neighbours=cap), make_task()[0])
    assert ("max_neighbours=0" in "".join(head.findings.warnings)) == binds


def test_a_shuffled_source_is_drawn_in_passes():
    labels = torch.tensor([0] * 190 + [1] * 10)
    draws = [Sampler(labels, 60, 20, [0], balanced=False)(step).source[0] for step in range(20)]
    assert torch.bincount(torch.cat(draws)).tolist() == [2] * 200


@pytest.mark.parametrize(("steps", "moved"), [(10, False), (20, True)])
def test_nil_moves_parameters_but_only_after_the_first_epoch(steps, moved):
    task, _, _ = make_task(views=3)
    with_nil = fitted(replace(QUICK, steps=steps, nil_weight=0.5), task).network.back
    without = fitted(replace(QUICK, steps=steps, nil_weight=0), task).network.back
    change = (with_nil - without).norm() / without.norm()
    assert bool(change > 1e-3) == moved


def test_a_stacked_run_is_the_same_experiment_as_a_lone_one():
    task, _, _ = make_task(views=2)
    changes = [{}, {"seed": 1}, {"nil_weight": 0}, {"neighbours": 5}, {"mixup": "source"}, {"consistency": "js"}]
    runs = [replace(QUICK, **change) for change in [*changes, {"confidence": False, "epsilon": 0.5}]]
    assert len({run.stack_key() for run in runs}) == 1
    stacked = fit_models([MLNetHead(run, CPU) for run in runs], task, Monitor())
    for run, (model, _) in zip(runs, stacked, strict=True):
        for together, alone in zip(model.head.findings.history, fitted(run, task).findings.history, strict=True):
            assert together == pytest.approx(alone, rel=1e-3, abs=1e-5)


def test_a_run_that_diverges_leaves_the_rest_of_its_stack_alone():
    task, _, _ = make_task()
    good, bad = fit_models([MLNetHead(run, CPU) for run in (QUICK, replace(QUICK, ova_weight=1e30))], task, Monitor())
    assert isinstance(bad, MethodError)
    assert "finite" in str(bad)
    model, _ = good
    assert torch.allclose(model.head.network.closed, fitted(QUICK, task).network.closed, atol=1e-4)


def test_source_only_rejects_above_half_the_greatest_entropy():
    task, _, _ = make_task()
    head = SourceOnly(SourceOnly.Settings(input_scale=4, input_offset=1, steps=100), CPU)
    _, predictions = fit_model(head, task, Monitor())
    rejected = (predictions.prediction == -1).numpy()

    features = head.network.adapt(head.projection(task.target.array[None, :, 0]))
    logits = head.network.logits(features)[0].detach().numpy()
    entropies = entropy(softmax(logits, axis=1), axis=1)
    np.testing.assert_array_equal(rejected, entropies > math.log(6) / 2)
    assert 0 < rejected.sum() < len(rejected)


def test_the_source_is_drawn_balanced_and_the_target_evenly():
    labels = torch.tensor([0] * 190 + [1] * 10)
    draws = [Sampler(labels, 60, 20, [0])(step) for step in range(150)]
    assert labels[torch.cat([draw.source for draw in draws])].float().mean() == pytest.approx(0.5, abs=0.04)
    assert torch.bincount(torch.cat([draw.target[0] for draw in draws])).tolist() == [50] * 60
    assert torch.cat([draw.share for draw in draws]).var() == pytest.approx(1 / 20, rel=0.1)  # Beta(2, 2).


def test_the_paper_recipe_has_the_authors_settings():
    settings = MLNetSettings.build("mlnet", {}, "paper", end_to_end=True)
    wanted = {"steps": 10_000, "epoch_steps": 200, "batch_size": 36, "width": 0, "adapter_width": 0, "frozen_stages": 0}
    wanted |= {"learning_rate": 1e-2, "backbone_learning_rate": 1e-3, "momentum": 0.9, "weight_decay": 5e-4}
    wanted |= {"ova_weight": 0.5, "entropy_weight": 0.1, "nil_weight": 0.5, "cmm_weight": 0.1, "cc_weight": 0.16}
    assert (wanted | {"temperature": 10, "epsilon": 0.875}).items() <= vars(settings).items()


@pytest.mark.parametrize(("steps", "taken", "learnt"), [(0, 720, True), (20, 20, False)])
def test_many_classes_are_learnt_in_the_default_steps_and_too_few_steps_are_warned_of(steps, taken, learnt):
    task, truth, _ = make_task(source=range(60), target=range(60), count=5)
    head = OVANet(OVANet.Settings(steps=steps), CPU)
    accuracy = (head.fit(task, Monitor()).closest.numpy() == truth).mean()
    assert head.findings.history[-1]["step"] == taken
    assert (accuracy > 0.95) == learnt
    assert bool(head.findings.warnings) != learnt


@pytest.mark.parametrize(
    ("given", "classes", "wanted"),
    [({}, 31, (500, 50)), ({}, 200, (2400, 240)), ({"steps": 5}, 200, (5, 1)), ({"epoch_steps": 7}, 2, (500, 7))],
)
def test_steps_left_unset_follow_the_classes(given, classes, wanted):
    settings = MLNetSettings(**given).scheduled(classes)
    assert (settings.steps, settings.epoch_steps) == wanted


def test_with_many_classes_the_heads_start_out_right():
    task, truth, _ = make_task(source=range(50), target=[*range(30), *range(50, 60)], count=6)

    def accuracy(many_classes):
        head = MLNetHead(MLNetSettings(steps=3, many_classes=many_classes), CPU)
        _, predictions = fit_model(head, task, Monitor())
        return (predictions.prediction.numpy() == truth).mean()

    assert accuracy(many_classes=50) > 0.9
    assert accuracy(many_classes=0) < 0.5


def test_a_large_target_is_trained_on_in_part_and_predicted_whole():
    task, truth, _ = make_task()
    head = MLNetHead(MLNetSettings(steps=150, bank_size=70), CPU)
    trained_on = head._training_task(task).target
    assert torch.equal(trained_on.take(torch.arange(70)), task.target.take(task.target.spread(70)))

    right = head.fit(task, Monitor()).closest.numpy() == truth
    assert right[truth >= 0].all()
