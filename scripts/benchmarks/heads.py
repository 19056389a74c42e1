"""Loading a store, an MLNet step and a whole `auto` run, against dense PyTorch and scikit-learn."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import zarr
from torch import Tensor
from torch.nn import functional

import unida
from unida.heads.core.features import ArrayFeatures, Task
from unida.heads.gradient.projection import Projection
from unida.heads.mlnet.learners import MLNetLearner
from unida.heads.mlnet.settings import MLNetSettings
from unida.retrieval.search import Search

from .measuring import Table, Work, count_multiply_adds, measure
from .retrieval import BATCH, DIMENSION, EPSILON
from .synthetic import store, unit_rows

_CLASSES = 12


def plain_load(path: Path) -> Work:
    return lambda: zarr.open_group(path)["features"][:]


def our_load(path: Path) -> Work:
    return lambda: unida.load(path).features


def _one_vs_all_loss(probabilities: Tensor, is_own_class: Tensor) -> Tensor:
    """`probabilities` is (images, 2, classes): those of rejecting, and then those of accepting."""
    own_class = (is_own_class * probabilities[:, 1].log()).sum(1)
    hardest_negative = ((1 - is_own_class) * probabilities[:, 0].log()).amin(1)
    return -own_class - hardest_negative


def _neighbourhood_loss(target: Tensor, rows: Tensor, bank: Tensor, jaccard: Tensor) -> Tensor:
    cosines = (functional.normalize(target) @ bank.T).scatter(1, rows[:, None], -1)
    near = cosines > EPSILON * cosines.amax(1, keepdim=True)
    log_likelihoods = (10 * cosines).log_softmax(1)
    return -(near * jaccard[rows] * log_likelihoods).sum(1) / near.sum(1)


def plain_step(count: int) -> Work:
    """The paper's loss on 2048-wide features, with a residual adapter so that NIL has something to train."""
    features = 8 * unit_rows(count, dimension=2048)
    labels = torch.arange(count) % _CLASSES
    bank = functional.normalize(features)
    jaccard = torch.rand(count, count)
    adapter = torch.nn.Sequential(torch.nn.Linear(2048, DIMENSION), torch.nn.ReLU(), torch.nn.Linear(DIMENSION, 2048))
    closed = torch.nn.Linear(2048, _CLASSES, False)
    one_vs_all = torch.nn.Linear(2048, 2 * _CLASSES, False)
    optimiser = torch.optim.SGD(torch.nn.ModuleList([adapter, closed, one_vs_all]).parameters(), 0.01, 0.9)

    def open_set(rows: Tensor) -> Tensor:
        return one_vs_all(rows).view(BATCH, 2, _CLASSES).softmax(1) + 1e-8

    def work() -> None:
        source_rows, target_rows = torch.randint(count, (2, BATCH))
        source = features[source_rows] + adapter(features[source_rows])
        target = features[target_rows] + adapter(features[target_rows])
        is_own_class = functional.one_hot(labels[source_rows], _CLASSES)
        on_source = open_set(source)
        on_target = open_set(target)

        closed_set = functional.cross_entropy(closed(source), labels[source_rows])
        ova = _one_vs_all_loss(on_source, is_own_class)
        entropy = -(on_target * on_target.log()).sum(1).mean()
        cc = -(closed(target).softmax(1) * on_target[:, 1]).mean()

        bank[target_rows] = functional.normalize(target.detach())
        nil = _neighbourhood_loss(target, target_rows, bank, jaccard)

        share = torch.distributions.Beta(2, 2).sample((BATCH, 1))
        blends = share * source + (1 - share) * target
        cmm = -(is_own_class * open_set(blends)[:, 0].log()).sum(1)

        loss = closed_set + (0.5 * ova + 0.5 * nil + 0.1 * cmm).mean() + 0.1 * entropy + 0.16 * cc
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return work


def our_step(count: int) -> Work:
    features = ArrayFeatures(unit_rows(count, dimension=2048))
    settings = MLNetSettings().scheduled(_CLASSES)
    labels = torch.arange(count) * _CLASSES // count
    task = Task(features, labels, _CLASSES, features)
    learner = MLNetLearner(task, [settings], Projection.fit(task, settings), Search())
    for step in (0, settings.epoch_steps):  # NIL only starts with the second epoch.
        learner.start_epoch(step)

    def work() -> None:
        learner.optimiser.zero_grad()
        sum(learner.losses(settings.epoch_steps).values()).backward()
        learner.optimiser.step()

    return work


def plain_auto(source: Path, target: Path) -> Work:
    """The default head's main steps from scikit-learn's parts. It aligns nothing and writes nothing."""
    from sklearn import cluster, decomposition, linear_model, neighbors, preprocessing

    def work() -> None:
        stores = [zarr.open_group(path) for path in (source, target)]
        rows = preprocessing.normalize(np.concatenate([group["features"][:, 0] for group in stores]))
        rows = preprocessing.normalize(decomposition.PCA(DIMENSION, random_state=0).fit_transform(rows))
        labels = stores[0]["labels"][:]
        source_rows = rows[: len(labels)]
        target_rows = rows[len(labels) :]

        graph = neighbors.kneighbors_graph(target_rows, 10)
        graph = preprocessing.normalize(graph + graph.T, "l1")
        smoothed = target_rows
        for _ in range(10):
            smoothed = 0.8 * (graph @ smoothed) + 0.2 * target_rows

        classifier = linear_model.RidgeClassifier().fit(source_rows, labels)
        best_scores = classifier.decision_function(smoothed).max(1)
        rejected = best_scores < np.quantile(best_scores, 1 / 3)
        cluster.KMeans(3, random_state=0).fit(smoothed[rejected])

    return work


def our_run(source: Path, target: Path) -> Work:
    """From the stores to a run folder."""
    adapt = unida.adapt  # Its first use imports it, which is not to be timed.

    def work() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            adapt(source, target, Path(scratch, "run"), report=False, device="cpu")

    return work


def head_rows(table: Table, scratch: Path, count: int) -> None:
    source = store(scratch, "source", count)
    target = store(scratch, "target", count)

    ours = measure(our_load, target)
    table.row(f"loading a store, {count} rows", ours, ("zarr, unchecked", measure(plain_load, target)))

    baseline = "dense, 2048 wide", measure(plain_step, count)
    ours = measure(our_step, count)
    table.row(f"MLNet step, {count} rows", ours, baseline, count_multiply_adds(our_step(count)))

    baseline = "scikit-learn", measure(plain_auto, source, target)
    ours = measure(our_run, source, target)
    table.row(f"auto, {count} → {count}", ours, baseline, count_multiply_adds(our_run(source, target)))
