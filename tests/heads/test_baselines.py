import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from samples import make_task
from scipy.linalg import null_space
from scipy.spatial.distance import cosine
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.mixture import GaussianMixture
from torch.nn.functional import normalize

from unida.heads.baselines import dance, glc, lead, source_free, transport, uniot
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model
from unida.retrieval.search import Search

CPU = torch.device("cpu")


def unit_rows(count, seed=0):
    return normalize(torch.randn(count, 5, generator=torch.Generator().manual_seed(seed)), dim=1)


def test_dances_clustering_is_the_entropy_over_prototypes_and_all_other_images():
    bank = unit_rows(9)
    prototypes = unit_rows(3, 1)
    rows = torch.tensor([2, 7])
    wanted = []
    for row in rows.tolist():
        to_other_images = np.delete((bank @ bank[row]).numpy(), row)
        similarities = np.r_[prototypes @ bank[row], to_other_images]
        wanted.append(entropy(softmax(similarities / 0.05)))
    ours = dance.neighbourhood_clustering_loss(bank[rows] @ prototypes.T, bank[rows], bank, rows, 0.05)
    assert ours == pytest.approx(np.mean(wanted), abs=1e-5)


def test_dances_separation_by_hand():
    # Entropies of log 4 and log 2, about a threshold of log 2.
    logits = torch.tensor([[0.0, 0, 0, 0], [0, 0, -99, -99]])
    assert dance.entropy_separation_loss(logits, 0.5) == pytest.approx(-(math.log(2) + 0.5) / 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_the_unbalanced_plan_equals_pots_with_real_copies(seed):
    ot = pytest.importorskip("ot")
    cosines = unit_rows(30, seed) @ unit_rows(4, 9).T
    copies = 1 + torch.arange(30) % 3
    prior = torch.tensor([0.1, 0.2, 0.3, 0.4])
    ours = transport.Coupling.solve(cosines, copies, prior, 600)

    copied = cosines.repeat_interleave(copies, 0)
    costs = -copied.double().numpy()
    theirs = ot.unbalanced.sinkhorn_knopp_unbalanced(
        ot.unif(60), prior.double().numpy(), costs, 0.01, 0.5, reg_type="entropy", numItermax=5000, stopThr=1e-12
    )
    np.testing.assert_allclose(ours.rows(copied) / 60, theirs / theirs.sum(), atol=1e-5)
    np.testing.assert_allclose(ours.masses, theirs.sum(0) / theirs.sum(), atol=1e-5)


def test_filling_keeps_a_target_without_unknowns_known():
    prototypes = torch.eye(5)[:3]
    features = normalize(prototypes.repeat(20, 1) + 0.2 * unit_rows(60), dim=1)
    cosines = features @ prototypes.T
    prior = torch.ones(3) / 3

    def share_known(coupling):
        return (coupling.rows(cosines).amax(1) > 1).float().mean()

    assert share_known(transport.filled_coupling(features, prototypes, prior, gamma=0.7, rounds=100)) == 1
    assert share_known(transport.Coupling.solve(cosines, torch.ones(60), prior, rounds=100)) < 0.7


def test_uniots_discovery_by_hand():
    # Two images and their neighbours lie on two prototypes, so the balanced assignment is one-hot.
    own = torch.eye(2)
    no_queue = own[:0]
    least = math.log(1 + 1 / math.e)
    assert uniot.discovery_loss(own, own, no_queue, 1.0) == pytest.approx(least, abs=1e-4)
    assert uniot.discovery_loss(own, own.flip(0), no_queue, 1.0) == pytest.approx(least + 0.5, abs=1e-4)


def test_glcs_pseudo_labels_leave_a_new_cluster_uniform():
    cluster = torch.arange(3).repeat(20)
    features = normalize(torch.eye(5)[cluster] + 0.1 * unit_rows(60), dim=1)
    labels = glc.pseudo_labels(features, (9 * features[:, :2]).softmax(1), 3, 0.75, Search())
    assert labels[:3].tolist() == [[1, 0], [0, 1], [0.5, 0.5]]
    assert torch.equal(labels, labels[:3].repeat(20, 1))
    assert source_free.cluster_count(features, 6, (0.25, 0.5, 1, 2), glc.GLCSettings(), Search()) == 3


def test_leads_pseudo_labels_follow_the_papers_equations():
    cluster = torch.arange(3).repeat(20)
    weights = torch.eye(5)[:2] + 0.2 * unit_rows(2, 5)
    features = normalize(torch.eye(5)[cluster] + 0.4 * unit_rows(60), dim=1)
    probabilities = (9 * features @ weights.T).softmax(1)
    unknown_part = lead.part_lengths(features, torch.linalg.qr(weights.T).Q.T)[:, 1]
    ours = lead.pseudo_labels(features, probabilities, weights, unknown_part, clusters=4)

    rows = features.double().numpy()
    anchors = normalize(weights, dim=1).double().numpy()
    lengths = np.linalg.norm(rows @ null_space(anchors), axis=1)
    upper = GaussianMixture(2, random_state=1).fit(lengths[:, None]).means_.max()
    likeliest = [np.argsort(-probabilities[:, label].numpy())[:15] for label in range(2)]
    for image, row in enumerate(rows):
        to_target = [max(0, 1 - cosine(row, rows[top].mean(0))) for top in likeliest]
        to_source = [max(0, 1 - cosine(row, anchor)) for anchor in anchors]
        scores = np.sqrt((1 - np.exp(-np.array(to_target))) * np.exp(np.array(to_source) - 1))
        usual = lengths[likeliest[scores.argmax()]].mean()
        gap = lengths[image] - (usual + scores.max() * (upper - usual))
        assert ours["closest"][image] == scores.argmax()
        assert ours["unknown"][image].item() == (gap >= 0)
        assert ours["certainty"][image] == pytest.approx(1 - (1 + gap**2 / 1e-4) ** -0.50005, abs=1e-3)
    assert torch.equal(ours["unknown"], cluster == 2)


def test_leads_losses_by_hand():
    head = lead.LEAD(lead.LEADSettings(global_weight=0.3), CPU)
    head.memory = {
        "known_space": torch.eye(3)[:2],
        "closest": torch.tensor([1, 0]),
        "unknown": torch.tensor([False, True]),
        "certainty": torch.tensor([1.0, 0.5]),
    }
    features = torch.tensor([[0.0, 4, 3]] * 2)  # At unit length, the known part is 0.8 long and the unknown one 0.6.
    logits = torch.tensor([[0.2, 0.8]] * 2).log()
    terms = head.pseudo_label_losses(features, logits, torch.arange(2))
    assert terms["global"] == pytest.approx(-0.3 * (math.log(0.8) + 0.5 * math.log(0.2 * 0.8) / 2) / 2)
    known = 1 / (1 + math.exp(0.6 - 0.8))
    assert terms["decomposition"] == pytest.approx(-(math.log(known) + 0.5 * math.log(1 - known)) / 2)


def test_lead_keeps_an_unknown_space_however_many_classes_there_are():
    task, _, _ = make_task(source=range(20), count=4)
    head = lead.LEAD(lead.LEADSettings(steps=2, width=8), CPU)
    head.fit(task, Monitor())
    assert head.network.classes.weight.shape == (20, 41)


@pytest.mark.parametrize("method", [glc.GLC, lead.LEAD])
def test_a_source_free_method_never_moves_its_classifier_on_the_target(method):
    task, _, _ = make_task()

    def trained(target_rate):
        head = method(method.Settings(steps=20, epoch_steps=10, target_rate=target_rate), CPU)
        head.fit(task, Monitor())
        return head.network

    still = trained(target_rate=0)
    moved = trained(target_rate=1)
    assert torch.equal(still.classes.weight, moved.classes.weight)
    assert not torch.equal(still.embed[0].back, moved.embed[0].back)


class Checkpointing(Monitor):
    """Keeps its checkpoint in a file, notes the steps taken, and interrupts the run after step `stop_after`."""

    keeps_checkpoints = True

    def __init__(self, file, stop_after=None):
        self.file = file
        self.stop_after = stop_after
        self.steps_taken = []

    def resume(self):
        return load_file(self.file) if self.file.exists() else None

    def save(self, checkpoint):
        save_file({name: value.contiguous() for name, value in checkpoint.items()}, self.file)

    def progress(self, step, steps, losses):
        self.steps_taken.append(step)
        if step == self.stop_after:
            raise KeyboardInterrupt


def test_glc_resumes_within_an_epoch_on_the_target(tmp_path):
    # The epochs on the target begin after steps 6 and 9. From step 8, the first needs the checkpoint's bank and
    # pseudo-labels, and the second its number of clusters.
    task, _, _ = make_task(count=8)
    settings = glc.GLCSettings(steps=12, epoch_steps=3, checkpoint_every=4)
    whole = glc.GLC(settings, CPU)
    whole.fit(task, Monitor())

    file = tmp_path / "checkpoint.safetensors"
    with pytest.raises(KeyboardInterrupt):
        glc.GLC(settings, CPU).fit(task, Checkpointing(file, stop_after=10))
    resumed = glc.GLC(settings, CPU)
    monitor = Checkpointing(file)
    resumed.fit(task, monitor)

    assert monitor.steps_taken == [9, 10, 11, 12]
    torch.testing.assert_close(resumed.state(), whole.state(), rtol=0, atol=0)
    assert resumed.findings.history == whole.findings.history


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("dance", {"temperature": 0.05, "target_weight": 0.05, "margin": 0.5, "batch_size": 36, "steps": 10_000}),
        ("uniot", {"temperature": 0.1, "target_weight": 0.1, "clusters": 50, "gamma": 0.7, "queue": 2000}),
        ("glc", {"global_weight": 0.3, "neighbours": 4, "rho": 0.75, "most_entropy": 0.55, "batch_size": 64}),
        ("lead", {"global_weight": 0.3, "decomposition_weight": 1, "local_weight": 1, "tsne": True}),
    ],
)
def test_the_paper_recipes_have_the_authors_settings_and_run(name, wanted):
    method = METHODS[name]
    assert wanted.items() <= vars(method.Settings.build(name, {}, "paper", end_to_end=True)).items()

    head = method(method.Settings.build(name, {"steps": 110, "epoch_steps": 50}, "paper"), CPU)
    task, truth, _ = make_task(count=8)
    _, predictions = fit_model(head, task, Monitor())
    right = predictions.scores.closest.numpy() == truth
    assert right[truth >= 0].mean() > 0.9
