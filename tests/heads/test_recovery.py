import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_task
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import normalized_mutual_info_score
from torch.nn.functional import normalize

from unida.heads.core.features import ArrayFeatures
from unida.heads.core.training import Monitor
from unida.heads.model.fitting import fit_model
from unida.heads.recovery import losses
from unida.heads.recovery.head import Recovery
from unida.heads.recovery.learner import RecoveryLearner
from unida.heads.recovery.networks import Networks
from unida.heads.recovery.propagation import propagate
from unida.heads.recovery.pseudo_labels import by_confidence, settle_labels
from unida.heads.recovery.settings import RecoverySettings
from unida.retrieval.search import Search

CPU = torch.device("cpu")


def logits(*probabilities):
    return torch.tensor(probabilities).log()


@pytest.mark.parametrize("kind", ["squared", "distance"])
@pytest.mark.parametrize("seed", range(3))
def test_propagation_equals_the_power_series(kind, seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(9, 3))
    attributes = random.uniform(size=(9, 4))
    d = pdist(points)
    affinity = squareform(np.exp(-(d**2) / np.var(d**2) if kind == "squared" else -d / np.std(d)))
    laplacian = affinity / np.sqrt(np.outer(affinity.sum(1), affinity.sum(1)))
    spread = sum(np.linalg.matrix_power(0.4 * laplacian, power) for power in range(60))
    ours = propagate(torch.tensor(attributes).float(), torch.tensor(points).float(), 0.4, kind)
    np.testing.assert_allclose(ours, spread / spread.sum(1, keepdims=True) @ attributes, atol=1e-5)


def test_propagation_between_two_images_by_hand():
    ours = propagate(torch.tensor([[1.0], [0.0]]), torch.eye(2), 0.25, "squared")
    assert ours[:, 0].tolist() == pytest.approx([0.8, 0.2])


def test_attribute_loss_by_hand_counts_only_masked_rows():
    predicted = torch.tensor([[0.9, 0.2], [0.1, 0.1]])
    wanted = torch.tensor([[1.0, 0], [1, 1]])
    assert losses.attribute_loss(predicted, wanted, torch.tensor([1.0, 0])) == pytest.approx(-math.log(0.9 * 0.8) / 2)


def test_class_losses_by_hand():
    given = logits([0.5, 0.5], [0.9, 0.1], [0.3, 0.7])
    predicted = logits([0.8, 0.2], [0.6, 0.4], [0.75, 0.25])
    labels = torch.tensor([0, 0, 1])
    high = torch.tensor([1.0, 1, 0])
    on_source = -math.log(0.5 * 0.9 * 0.7 * 0.8 * 0.6 * 0.25) / 6
    on_target = -math.log(0.5 * 0.9 * 0.8 * 0.6) / 4 - math.log(0.25)
    assert losses.source_class_loss(given, predicted, labels) == pytest.approx(on_source)
    assert losses.target_class_loss(given, predicted, labels, high) == pytest.approx(on_target)


def test_structure_loss_by_hand_leaves_out_classes_without_a_prototype():
    prototypes = torch.tensor([[3.0, 4], [0, 2], [0, 12], [9, 9]])
    present = torch.tensor([1.0, 1, 1, 0])
    ours = losses.structure_loss(torch.zeros(2, 2), torch.tensor([0, 3]), prototypes, present, 0.1)
    assert ours == pytest.approx(5 - 0.1 * (2 + 12) / 2)


def test_joint_features_have_two_unit_halves():
    assert losses.joint(torch.tensor([3.0, 4]), torch.tensor([0.0, 2])).tolist() == pytest.approx([0.6, 0.8, 0, 1])


@pytest.mark.parametrize("count", [0, 2])
def test_pseudo_labels_find_the_unseen_clusters(count):
    truth = torch.arange(4).repeat_interleave(20)
    target = normalize(torch.eye(4)[truth] + 0.05 * torch.randn(80, 4, generator=torch.Generator().manual_seed(0)))
    closest, high = by_confidence(torch.eye(4)[:2], target)
    assert torch.equal(high, truth < 2)
    labels = settle_labels(torch.eye(4)[:2], target, closest, high, RecoverySettings(groups=count, rounds=2), Search())
    assert torch.equal(labels[:40], truth[:40])
    assert labels[40:].tolist() in ([2] * 20 + [3] * 20, [3] * 20 + [2] * 20)


def test_the_paper_recipe_has_the_released_layers():
    networks = Networks(2048, torch.zeros(40, 85), RecoverySettings.build("recovery", {}, "paper"))
    shapes = [tuple(weight.shape[::-1]) for weight in networks.parameters() if weight.ndim == 2]
    assert shapes == [(2048, 1024), (1024, 512), (512, 256), (256, 85), (597, 256), (256, 41), (597, 256), (256, 2)]


@pytest.mark.parametrize(
    "name", ["attribute_weight", "class_weight", "domain_weight", "structure_weight", "propagation", "fusion"]
)
def test_each_part_can_be_switched_off_and_matters(name):
    task, _, _ = make_task(count=10)

    def unknown_score(**changes):
        head = Recovery(RecoverySettings(steps=12, epoch_steps=3, **changes), CPU)
        _, predictions = fit_model(head, task, Monitor())
        return predictions.scores.unknown_score

    switched_off = unknown_score(**{name: 0})
    assert switched_off.isfinite().all()
    assert not torch.equal(unknown_score(), switched_off)


def test_raw_features_that_all_point_one_way_still_fall_into_their_groups():
    task, truth, classes = make_task()
    # As after a ReLU, every feature is positive. Any two images then have a cosine near 1.
    source = ArrayFeatures(task.source.array + 5)
    target = ArrayFeatures(task.target.array + 5)
    settings = RecoverySettings(raw_features=True, steps=60, reject=str((truth < 0).mean()))
    head = Recovery(settings, CPU)
    model, predictions = fit_model(head, replace(task, source=source, target=target), Monitor())
    grouped = predictions.group.numpy() >= 0
    assert len(model.centres) >= 3
    assert normalized_mutual_info_score(classes[grouped], predictions.group[grouped]) > 0.8


def test_the_paper_recipe_tunes_the_backbone_plainly():
    settings = RecoverySettings.build("recovery", {}, "paper", end_to_end=True)
    assert not settings.relative_steps
    assert not settings.frozen_batch_norm


def paper_learner(**changes):
    task, truth, _ = make_task(count=10)
    settings = RecoverySettings.build("recovery", {"steps": 40, "epoch_steps": 4, "batch_size": 16} | changes, "paper")
    pseudo_labels = torch.from_numpy(np.where(truth < 0, 6, truth))
    mappings = (torch.nn.Identity(), torch.nn.Identity())
    return RecoveryLearner(task, Networks(48, task.attributes, settings), mappings, pseudo_labels, settings)


def test_the_paper_recipe_adds_the_losses_that_the_defaults_average():
    summed = paper_learner(sum_losses=True, structure_weight=0).losses(0)
    averaged = paper_learner(sum_losses=False, structure_weight=0).losses(0)
    # Untrained networks give every image about the same loss. L_C has four terms for the joint features of labelled
    # images and one for the low set, and L_D two and one.
    ratios = [(summed[name] / averaged[name]).item() for name in ("attributes", "classes", "seen")]
    assert ratios == pytest.approx([2, 5 / 3, 3 / 2], rel=0.03)


def test_the_paper_recipes_rate_falls_each_epoch():
    assert [paper_learner().rate(step) for step in (3, 4, 39)] == pytest.approx([1, 2**-0.75, 10**-0.75])
    assert paper_learner(decay=False).rate(39) == 1


def test_the_paper_recipes_epochs_follow_the_larger_domain_and_d_gates_rounded_attributes():
    task, _, _ = make_task(target=[0, 10], count=4)
    small = {"batch_size": 12, "embedding_hidden": 8, "embedding_width": 8, "attribute_hidden": 8}
    head = Recovery(RecoverySettings.build("recovery", small, "paper"), CPU)
    _, found = fit_model(head, task, Monitor())
    assert head.findings.history[-1]["step"] == 100 * 24 // 12
    assert set(found.attributes.unique().tolist()) == {0, 1}
    by_d = head.network.d(losses.joint(*head._recover(task.target.array[:, 0])))
    assert torch.equal(found.scores.unseen, by_d[:, 1] > by_d[:, 0])


def test_k_means_on_raw_features_sees_their_lengths():
    angles = torch.tensor([0.0, 0.1, 0.4, 0.9, 1.0, 1.1])
    target = torch.stack([angles.cos(), angles.sin(), torch.zeros(6)], 1)
    far_prototype = torch.tensor([[0.0, 0, 1]])
    closest = torch.zeros(6, dtype=torch.long)
    high = torch.zeros(6, dtype=torch.bool)
    settings = RecoverySettings(groups=2, rounds=1)

    def cluster_sizes(lengths):
        labels = settle_labels(far_prototype, target, closest, high, settings, Search(), lengths)
        _, sizes = labels.unique(return_counts=True)
        return sorted(sizes.tolist())

    assert cluster_sizes(None) == [3, 3]
    # With its length, the first row is a cluster of its own, and the centre of the rest moves to an angle of 0.7.
    assert cluster_sizes(torch.tensor([9.0, 1, 1, 1, 1, 1])[:, None]) == [2, 4]
