"""Loading a store, an MLNet step and a whole `auto` run, against dense PyTorch and scikit-learn."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import zarr
from torch.nn import functional

import unida
from unida.heads.core.features import ArrayFeatures, Task
from unida.heads.gradient.projection import Projection
from unida.heads.mlnet.learners import MLNetLearner
from unida.heads.mlnet.settings import MLNetSettings
from unida.retrieval.search import Search

from .measuring import Table, counted, measure
from .retrieval import BATCH, DIMENSION, EPSILON
from .synthetic import store, unit_rows

_CLASSES = 12


def plain_load(path: Path) -> Callable[[], object]:
    return lambda: zarr.open_group(path)["features"][:]


def our_load(path: Path) -> Callable[[], object]:
    return lambda: unida.load(path).features


def plain_step(count: int) -> Callable[[], object]:
    """The paper's loss on 2048-wide features, with a residual adapter so that NIL has something to train."""
    features = 8 * unit_rows(count, dimension=2048)
    labels = torch.arange(count) % _CLASSES
    bank = functional.normalize(features)
    jaccard = torch.rand(count, count)
    adapter = torch.nn.Sequential(torch.nn.Linear(2048, DIMENSION), torch.nn.ReLU(), torch.nn.Linear(DIMENSION, 2048))
    closed = torch.nn.Linear(2048, _CLASSES, False)
    one_vs_all = torch.nn.Linear(2048, 2 * _CLASSES, False)
    optimiser = torch.optim.SGD(torch.nn.ModuleList([adapter, closed, one_vs_all]).parameters(), 0.01, 0.9)

    def open_set(rows: torch.Tensor) -> torch.Tensor:
        return one_vs_all(rows).view(BATCH, 2, _CLASSES).softmax(1) + 1e-8

    def work() -> None:
        i, j = torch.randint(count, (2, BATCH))
        source, target = (features[rows] + adapter(features[rows]) for rows in (i, j))
        own = functional.one_hot(labels[i], _CLASSES)
        on_source = open_set(source)
        on_target = open_set(target)
        ova = -(own * on_source[:, 1].log()).sum(1) - ((1 - own) * on_source[:, 0].log()).amin(1)
        bank[j] = functional.normalize(target.detach())
        cosines = (functional.normalize(target) @ bank.T).scatter(1, j[:, None], -1)
        near = cosines > EPSILON * cosines.amax(1, keepdim=True)
        nil = -(near * jaccard[j] * (10 * cosines).log_softmax(1)).sum(1) / near.sum(1)
        share = torch.distributions.Beta(2, 2).sample((BATCH, 1))
        cmm = -(own * open_set(share * source + (1 - share) * target)[:, 0].log()).sum(1)
        entropy = -(on_target * on_target.log()).sum(1).mean()
        cc = -(closed(target).softmax(1) * on_target[:, 1]).mean()
        loss = functional.cross_entropy(closed(source), labels[i]) + (0.5 * ova + 0.5 * nil + 0.1 * cmm).mean()
        optimiser.zero_grad()
        (loss + 0.1 * entropy + 0.16 * cc).backward()
        optimiser.step()

    return work


def our_step(count: int) -> Callable[[], object]:
    features = ArrayFeatures(unit_rows(count, dimension=2048))
    settings = MLNetSettings().scheduled(_CLASSES)
    task = Task(features, torch.arange(count) * _CLASSES // count, _CLASSES, features)
    learner = MLNetLearner(task, [settings], Projection.fit(task, settings), Search())
    for step in (0, settings.epoch_steps):
        learner.start_epoch(step)

    def work() -> None:
        learner.optimiser.zero_grad()
        sum(learner.losses(settings.epoch_steps).values()).backward()
        learner.optimiser.step()

    return work


def plain_auto(source: Path, target: Path) -> Callable[[], object]:
    """The default head's main steps from scikit-learn's parts. It aligns nothing and writes nothing."""
    from sklearn import cluster, decomposition, linear_model, neighbors, preprocessing

    def work() -> None:
        stores = [zarr.open_group(path) for path in (source, target)]
        rows = preprocessing.normalize(np.concatenate([group["features"][:, 0] for group in stores]))
        rows = preprocessing.normalize(decomposition.PCA(DIMENSION, random_state=0).fit_transform(rows))
        labels = stores[0]["labels"][:]
        smoothed = unlabelled = rows[len(labels) :]
        graph = neighbors.kneighbors_graph(unlabelled, 10)
        graph = preprocessing.normalize(graph + graph.T, "l1")
        for _ in range(10):
            smoothed = 0.8 * (graph @ smoothed) + 0.2 * unlabelled
        best = linear_model.RidgeClassifier().fit(rows[: len(labels)], labels).decision_function(smoothed).max(1)
        cluster.KMeans(3, random_state=0).fit(smoothed[best < np.quantile(best, 1 / 3)])

    return work


def our_run(source: Path, target: Path, method: str = "auto") -> Callable[[], object]:
    """From the stores to a run folder."""
    adapt = unida.adapt

    def work() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            adapt(source, target, Path(scratch, "run"), method=method, report=False, device="cpu")

    return work


def head_rows(table: Table, scratch: Path, count: int) -> None:
    source = store(scratch, "source", count)
    target = store(scratch, "target", count)
    table.row(
        f"loading a store, {count} rows", measure(our_load, target), ("zarr, unchecked", measure(plain_load, target))
    )
    baseline = "dense, 2048 wide", measure(plain_step, count)
    table.row(f"MLNet step, {count} rows", measure(our_step, count), baseline, counted(our_step(count)))
    baseline = "scikit-learn", measure(plain_auto, source, target)
    ours = measure(our_run, source, target)
    table.row(f"auto, {count} → {count}", ours, baseline, counted(our_run(source, target)))
