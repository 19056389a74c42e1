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
P_CLOSED, P_OPEN = np.array([0.5, 0.3, 0.2]), np.array([0.8, 0.4, 0.1])
CLOSED, MARGINS = torch.tensor(P_CLOSED).log()[None], torch.tensor(P_OPEN).logit()[None]
QUICK = MLNetSettings(steps=40, epoch_steps=10)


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

    draw, target = learner.sampler(10), task.target.array[:, 0].numpy().astype(float)
    images, shares = draw.target[0].numpy(), draw.share[0].numpy()
    source, labels = task.source.array[draw.source[0], 0].numpy(), task.labels[draw.source[0]].numpy()
    closed, (negative, positive) = learner.network.closed[0].detach(), learner.network.open[0].detach().chunk(2, 1)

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

    pairs = list(zip(source, labels, strict=True))
    blends = [(i, target[images[i]]) for i in range(9)]
    if settings.mixup == "source":
        blends = [(i, source[i - 1]) for i in range(9) if labels[i] != labels[i - 1]]
    wanted = {
        "closed": np.mean([-math.log(p_c(z)[y]) for z, y in pairs]),
        "ova": 0.5 * np.mean([-math.log(p_o(z)[y] * (1 - np.delete(p_o(z), y).max())) for z, y in pairs]),
        "entropy": 0.1 * np.mean([entropy([p, 1 - p]) for z in target[images] for p in p_o(z)]),
        "nil": 0.5 * np.mean([invariance(j) for j in images]),
        "cmm": 0.1
        * np.mean([-math.log(1 - p_o(shares[i] * source[i] + (1 - shares[i]) * z)[labels[i]]) for i, z in blends]),
        "cc": -0.16 * np.mean([p_c(z) * p_o(z) for z in target[images]]),
    }
    assert ours == pytest.approx(wanted, rel=1e-4)


def test_the_paper_recipes_nil_and_its_gradient_are_exact_for_huge_neighbourhoods():
    random, labels = torch.Generator().manual_seed(0), torch.arange(2)
    rows = 1 + 0.4 * torch.randn(2700, 24, generator=random)
    task = Task(ArrayFeatures(rows[:2]), labels, 2, ArrayFeatures(rows))
    learner = MLNetLearner(task, [MLNetSettings.build("mlnet", {}, "paper", True)], Projection({}), Search())
    learner.start_epoch(0)
    learner.start_epoch(200)
    images, live = torch.arange(8), rows[:8].clone().requires_grad_()
    ours = learner._invariance(200, images[None], live[None])[0]

    bank = normalize(rows.double(), dim=1)
    cosines = (bank @ bank.T).fill_diagonal_(-1)
    sets = (cosines > 0.875 * cosines.amax(1, keepdim=True)).double()
    shared = sets[:8] @ sets.T
    weights = sets[:8] * shared / (sets[:8].sum(1, keepdim=True) + sets.sum(1) - shared)
    logits = 10 * (normalize(live.double(), dim=1) @ bank.T).scatter(1, images[:, None], -1)
    wanted = -((weights * logits.log_softmax(1)).sum(1) / sets[:8].sum(1)).mean()
    assert sets[:8].sum(1).median() > 2000
    assert ours.item() == pytest.approx(wanted.item(), rel=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(loss, live)[0] for loss in (ours, wanted)), rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("recipe", ["paper", None])
def test_the_paper_recipe_renews_the_neighbourhoods_after_the_step_has_written(recipe):
    task, settings = (
        make_task(count=8)[0],
        MLNetSettings.build("mlnet", {"epoch_steps": 5, "max_neighbours": 0}, recipe),
    )
    learner = MLNetLearner(task, [settings], Projection({}), Search())
    learner.start_epoch(0)
    before = learner.bank.rows[0].clone()
    learner.start_epoch(5)
    moved = torch.randn(1, 30, 48, generator=torch.Generator().manual_seed(0))
    learner._invariance(5, torch.arange(30)[None], moved)
    of_before, of_after = (PackedSets.find(rows, 0.875).bits for rows in (before, learner.bank.rows[0]))
    assert not torch.equal(of_before, of_after)
    assert torch.equal(learner.bank.snapshots[0].bits, of_after if recipe else of_before)


def test_a_run_says_when_the_cap_binds():
    said = [fitted(replace(QUICK, max_neighbours=cap), make_task()[0]).findings.warnings for cap in (4, 128, 0)]
    assert ["max_neighbours=0" in "".join(warnings) for warnings in said] == [True, False, False]


def test_a_shuffled_source_is_drawn_in_passes():
    labels = torch.tensor([0] * 190 + [1] * 10)
    draws = [Sampler(labels, 60, 20, [0], balanced=False)(step).source[0] for step in range(20)]
    assert torch.bincount(torch.cat(draws)).tolist() == [2] * 200


def fitted(settings, task):
    return fit_model(MLNetHead(settings, CPU), task, Monitor())[0].head


def test_nil_moves_parameters_but_only_after_the_first_epoch():
    task, _, _ = make_task(views=3)
    for steps, moved in ((10, False), (20, True)):
        on, off = (fitted(replace(QUICK, steps=steps, nil_weight=weight), task).network for weight in (0.5, 0))
        assert bool((on.back - off.back).norm() > 1e-3 * off.back.norm()) == moved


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
    assert torch.allclose(good[0].head.network.closed, fitted(QUICK, task).network.closed, atol=1e-4)


def test_source_only_rejects_above_half_the_greatest_entropy():
    task, _, _ = make_task()
    model, predictions = fit_model(
        SourceOnly(SourceOnly.Settings(input_scale=4, input_offset=1, steps=100), CPU), task, Monitor()
    )
    network, inputs = model.head.network, model.head.projection(task.target.array[None, :, 0])
    entropies = entropy(softmax(network.logits(network.adapt(inputs))[0].detach().numpy(), axis=1), axis=1)
    assert ((predictions.prediction == -1).numpy() == (entropies > math.log(6) / 2)).all()
    assert 0 < (predictions.prediction == -1).sum() < len(entropies)


def test_the_source_is_drawn_balanced_and_the_target_evenly():
    labels = torch.tensor([0] * 190 + [1] * 10)
    draws = [Sampler(labels, 60, 20, [0])(step) for step in range(0, 150)]
    assert labels[torch.cat([draw.source for draw in draws])].float().mean() == pytest.approx(0.5, abs=0.04)
    assert torch.bincount(torch.cat([draw.target[0] for draw in draws])).tolist() == [50] * 60
    assert torch.cat([draw.share for draw in draws]).var() == pytest.approx(1 / 20, rel=0.1)  # Beta(2, 2).


def test_the_paper_recipe_has_the_authors_settings():
    settings = MLNetSettings.build("mlnet", {}, "paper", end_to_end=True)
    wanted = {"steps": 10_000, "epoch_steps": 200, "batch_size": 36, "width": 0, "adapter_width": 0, "frozen_stages": 0}
    wanted |= {"learning_rate": 1e-2, "backbone_learning_rate": 1e-3, "momentum": 0.9, "weight_decay": 5e-4}
    wanted |= {"ova_weight": 0.5, "entropy_weight": 0.1, "nil_weight": 0.5, "cmm_weight": 0.1, "cc_weight": 0.16}
    assert (wanted | {"temperature": 10, "epsilon": 0.875}).items() <= vars(settings).items()


def test_many_classes_are_learnt_in_the_default_steps_and_too_few_steps_are_warned_of():
    task, truth, _ = make_task(source=range(60), target=range(60), count=5)
    for steps, taken, learnt in ((0, 720, True), (20, 20, False)):
        head = OVANet(OVANet.Settings(steps=steps), torch.device("cpu"))
        right = (head.fit(task, Monitor()).closest.numpy() == truth).mean()
        assert (right > 0.95, not head.findings.warnings) == (learnt, learnt)
        assert head.findings.history[-1]["step"] == taken


@pytest.mark.parametrize(
    ("given", "classes", "wanted"),
    [({}, 31, (500, 50)), ({}, 200, (2400, 240)), ({"steps": 5}, 200, (5, 1)), ({"epoch_steps": 7}, 2, (500, 7))],
)
def test_steps_left_unset_follow_the_classes(given, classes, wanted):
    settings = MLNetSettings(**given).scheduled(classes)
    assert (settings.steps, settings.epoch_steps) == wanted


def test_with_many_classes_the_heads_start_out_right():
    task, truth, _ = make_task(source=range(50), target=[*range(30), *range(50, 60)], count=6)
    settings = [MLNetSettings(steps=3, many_classes=many) for many in (50, 0)]
    from_means, from_noise = (fit_model(MLNetHead(one, CPU), task, Monitor())[1].prediction.numpy() for one in settings)
    assert (from_means == truth).mean() > 0.9
    assert (from_noise == truth).mean() < 0.5


def test_a_large_target_is_trained_on_in_part_and_predicted_whole():
    task, truth, _ = make_task()
    head = MLNetHead(MLNetSettings(steps=150, bank_size=70), CPU)
    assert torch.equal(head._seen(task).target.take(torch.arange(70)), task.target.take(task.target.spread(70)))
    assert (head.fit(task, Monitor()).closest.numpy() == truth)[truth >= 0].all()
