"""What every method must do, as checks on a small drawn task. Each raises AssertionError if the method does not."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .core.features import ArrayFeatures, Task
from .core.head import Head
from .core.metrics import UNKNOWN
from .core.training import Monitor
from .core.words import Words
from .mlnet.network import Network
from .model.fitting import fit_model
from .model.model import Model, Predictions

_DIMENSION = 48
_IMAGES = 25
_VIEWS = 2
_CLASSES = 6
_TARGET = (0, 1, 2, 3, 10, 11, 12)
_STEPS = 150
_FEW_STEPS = 6


class Trial:
    """A method with some settings, on well-separated classes: four shared, two source-only and three new."""

    def __init__(self, method: type[Head], settings: dict[str, Any]) -> None:
        self.method = method
        self.settings = settings
        centres = np.random.default_rng(0).normal(size=(64, _DIMENSION))

        def domain(classes: Tensor, seed: int, shift: float) -> ArrayFeatures:
            random = np.random.default_rng(seed)
            shape = (len(classes), _DIMENSION)
            rows = 1 + centres[classes.numpy()] + shift * centres[-1] + random.normal(0, 0.4, shape)
            views = rows[:, None] + random.normal(0, 0.1, (len(rows), _VIEWS, _DIMENSION))
            return ArrayFeatures(torch.from_numpy(views).float())

        labels, self.classes = (torch.tensor(list(c)).repeat_interleave(_IMAGES) for c in (range(_CLASSES), _TARGET))
        self.target = domain(self.classes, 2, 0.4)
        table = torch.from_numpy(centres[:_CLASSES, :12] > 0).float()
        names = normalize(torch.from_numpy(centres - centres.mean(1, keepdims=True)).float(), dim=1)
        words = Words(names[:_CLASSES], names[_CLASSES:-1], names[-1:], None, torch.empty(0, 0))
        source = domain(labels, 1, 0)
        self.task = Task(source, labels, _CLASSES, self.target, table, words=words if method.needs_words else None)

    def head(self, steps: int = _STEPS, **values: Any) -> Head:
        """A method that trains is given few steps, unless the settings say how many."""
        names = {field.name for field in dataclasses.fields(self.method.Settings)}
        quick = {name: value for name, value in (("steps", steps), ("epoch_steps", steps // 3)) if name in names}
        settings = self.method.Settings.build(self.method.name, quick | self.settings | values)
        return self.method(settings, torch.device("cpu"))

    def task_on(self, device: torch.device | str) -> Task:
        task = self.task
        assert task.attributes is not None
        source = ArrayFeatures(task.source.reduce(lambda rows: rows, _VIEWS).to(device))
        target = ArrayFeatures(self.target.array.to(device))
        parts = vars(task.words) if task.words else {}
        parts = {name: part.to(device) for name, part in parts.items() if part is not None}
        words = task.words and dataclasses.replace(task.words, **parts)
        return Task(source, task.labels.to(device), task.classes, target, task.attributes.to(device), None, words)

    @cached_property
    def fitted(self) -> tuple[Model, Predictions]:
        return fit_model(self.head(), self.task, Monitor())


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _same(first: Predictions, second: Predictions, tolerance: float, rows: Tensor | slice = slice(None)) -> bool:
    assert first.attributes is not None
    assert second.attributes is not None
    return (
        torch.equal(first.prediction[rows], second.prediction)
        and torch.equal(first.group[rows], second.group)
        and torch.allclose(first.scores.unknown_score[rows], second.scores.unknown_score, 0, tolerance)
        and torch.allclose(first.attributes[rows], second.attributes, 0, tolerance)
    )


def learns_separated_classes(trial: Trial) -> None:
    scores = trial.fitted[1].scores
    known = trial.classes < _CLASSES
    _require((scores.closest == trial.classes)[known].all(), "`closest` is wrong for images of well-separated classes.")
    ranked = (scores.unknown_score[~known, None] > scores.unknown_score[known]).float().mean()
    _require(ranked > 0.95, f"`unknown_score` must be higher for new classes, but its AUROC is {100 * ranked:.0f}.")


def gives_unit_embeddings(trial: Trial) -> None:
    lengths = torch.linalg.vector_norm(trial.fitted[1].scores.embedding, dim=1)
    _require(torch.allclose(lengths, torch.ones(()), atol=1e-3), "`embedding` must have rows of unit length.")


def trains_its_parameters(trial: Trial) -> None:
    """A parameter that is the same after a short and a longer training, from the same seed, is reached by no step."""
    if not hasattr(trial.head().settings, "steps"):
        return
    trained = []
    for steps in (_FEW_STEPS, _STEPS):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            head = Trial(trial.method, trial.settings | {"steps": steps}).head(steps)
            fit_model(head, trial.task, Monitor())
        trained.append(dict(_parameters("self", vars(head))))
    still = [name for name, value in trained[0].items() if torch.equal(value, trained[1].get(name, value + 1))]
    _require(
        not still,
        f"No step changes {', '.join(still)}. Use each in a loss, and keep it in a module or as an attribute of the "
        "method, and not in a plain list. For one that is meant to stay fixed, call requires_grad_(False).",
    )


def _parameters(name: str, held: Any) -> Iterator[tuple[str, Tensor]]:
    """Those that ask to be trained, wherever a method keeps them."""
    if isinstance(held, nn.Parameter) and held.requires_grad and held.numel():
        yield name, held
    elif isinstance(held, nn.Module) and not isinstance(held, Network):  # Source-only leaves one of its heads unused.
        yield from _parameters(name, dict(held.named_parameters()))
    elif isinstance(held, dict | list | tuple):
        for key, part in held.items() if isinstance(held, dict) else enumerate(held):
            yield from _parameters(f"{name}.{key}", part)


def repeats_with_its_seed(trial: Trial) -> None:
    first = trial.fitted[1]
    with torch.random.fork_rng([]):
        torch.manual_seed(99)
        second = fit_model(trial.head(), trial.task, Monitor())[1]
    _require(_same(first, second, 0), "Equal seeds give different results. Draw at random from `settings.seed` alone.")


def saves_and_loads(trial: Trial) -> None:
    model, predictions = trial.fitted
    again = Model.from_state(trial.head(), model.state()).predict(trial.target)
    _require(_same(predictions, again, 1e-5), "After `state` and `load_state`, `score` differs from what `fit` gave.")


def can_be_copied(trial: Trial) -> None:
    model, predictions = trial.fitted
    _require(_same(predictions, copy.deepcopy(model).predict(trial.target), 1e-5), "A copy predicts differently.")


def ignores_the_rest_of_its_batch(trial: Trial) -> None:
    model = trial.fitted[0]
    new = trial.target.array[:, 1]
    together = model.predict(ArrayFeatures(new))
    for rows in (torch.tensor([3]), torch.tensor([170, 2, 120])):
        alone = model.predict(ArrayFeatures(new[rows]))
        _require(_same(together, alone, 1e-6, rows), "In `score`, an image's result depends on the other images.")


def rejects_the_share_that_is_set(trial: Trial) -> None:
    for reject, count in (("never", 0), ("0.2", 35), ("40%", 70), ("1", 175)):
        predicted = fit_model(trial.head(_FEW_STEPS, reject=reject), trial.task, Monitor())[1].prediction
        _require((predicted == UNKNOWN).sum() == count, f"reject={reject} fails, as it does if many scores are equal.")


def takes_tiny_targets(trial: Trial) -> None:
    for rows in ([0], [0, 100], [5] * 30):
        task = dataclasses.replace(trial.task, target=ArrayFeatures(trial.target.array[rows]))
        predictions = fit_model(trial.head(_FEW_STEPS), task, Monitor())[1]
        assert predictions.attributes is not None
        finite = predictions.scores.unknown_score.isfinite().all() and predictions.attributes.isfinite().all()
        _require(finite, f"A target of {len(set(rows))} distinct images gives scores that are not finite.")


CHECKS: tuple[Callable[[Trial], None], ...] = (
    learns_separated_classes,
    gives_unit_embeddings,
    trains_its_parameters,
    repeats_with_its_seed,
    saves_and_loads,
    can_be_copied,
    ignores_the_rest_of_its_batch,
    rejects_the_share_that_is_set,
    takes_tiny_targets,
)
