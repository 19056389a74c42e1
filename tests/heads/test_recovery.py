import math

import numpy as np
import pytest
import torch
from samples import make_task
from scipy.spatial.distance import pdist, squareform
from torch.nn.functional import normalize

from unida.heads.model import fit_model
from unida.heads.recovery import losses
from unida.heads.recovery.head import Recovery
from unida.heads.recovery.networks import Networks
from unida.heads.recovery.propagation import propagate
from unida.heads.recovery.pseudo_labels import by_confidence, refine_labels
from unida.heads.recovery.settings import RecoverySettings
from unida.heads.training import Monitor
from unida.retrieval.search import Search


def logits(*probabilities):
    return torch.tensor(probabilities).log()


@pytest.mark.parametrize("kind", ["squared", "distance"])
@pytest.mark.parametrize("seed", range(3))
def test_propagation_equals_the_power_series(kind, seed):
    random = np.random.default_rng(seed)
    points, attributes = random.normal(size=(9, 3)), random.uniform(size=(9, 4))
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
    predicted, wanted = torch.tensor([[0.9, 0.2], [0.1, 0.1]]), torch.tensor([[1.0, 0], [1, 1]])
    assert losses.attribute_loss(predicted, wanted, torch.tensor([1.0, 0])) == pytest.approx(-math.log(0.9 * 0.8) / 2)


def test_class_losses_by_hand():
    given, predicted = logits([0.5, 0.5], [0.9, 0.1], [0.3, 0.7]), logits([0.8, 0.2], [0.6, 0.4], [0.75, 0.25])
    labels, high = torch.tensor([0, 0, 1]), torch.tensor([1.0, 1, 0])
    on_source = -math.log(0.5 * 0.9 * 0.7 * 0.8 * 0.6 * 0.25) / 6
    on_target = -math.log(0.5 * 0.9 * 0.8 * 0.6) / 4 - math.log(0.25)
    assert losses.source_class_loss(given, predicted, labels) == pytest.approx(on_source)
    assert losses.target_class_loss(given, predicted, labels, high) == pytest.approx(on_target)


def test_structure_loss_by_hand_leaves_out_classes_without_a_prototype():
    prototypes, present = torch.tensor([[3.0, 4], [0, 2], [0, 12], [9, 9]]), torch.tensor([1.0, 1, 1, 0])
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
    labels = refine_labels(torch.eye(4)[:2], target, closest, high, RecoverySettings(groups=count, rounds=2), Search())
    assert torch.equal(labels[:40], truth[:40]) and {*labels[40:].view(2, 20).float().mean(1).tolist()} == {2, 3}


def test_the_paper_recipe_has_the_released_layers():
    networks = Networks(2048, torch.zeros(40, 85), RecoverySettings.build("recovery", {}, "paper"))
    shapes = [tuple(weight.shape[::-1]) for weight in networks.parameters() if weight.ndim == 2]
    assert shapes == [(2048, 1024), (1024, 512), (512, 256), (256, 85), (597, 256), (256, 41), (597, 256), (256, 2)]


@pytest.mark.parametrize(
    "name", ["attribute_weight", "class_weight", "domain_weight", "structure_weight", "propagation"]
)
def test_each_part_can_be_switched_off_and_matters(name):
    task, _, _ = make_task(count=10)
    runs = [RecoverySettings(steps=12, epoch_steps=3, **changes) for changes in ({}, {name: 0})]
    on, off = (fit_model(Recovery(run, torch.device("cpu")), task, Monitor())[1].scores for run in runs)
    assert off.unknown_score.isfinite().all() and not torch.equal(on.unknown_score, off.unknown_score)


def test_the_paper_recipe_tunes_the_backbone_plainly():
    settings = RecoverySettings.build("recovery", {}, "paper", end_to_end=True)
    assert not settings.relative_steps and not settings.frozen_batch_norm
