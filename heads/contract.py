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

# The task is small enough for the checks to be quick, and easy enough for any sound method.
_DIMENSION = 48
_CENTRES = 64  # One for each class, then those of the vocabulary. The last is the direction of the domains' shift.
_IMAGES = 25  # In each class.
_VIEWS = 2
_ATTRIBUTES = 12
_CLASSES = 6  # The source has classes 0 to 5.
_TARGET_CLASSES = (0, 1, 2, 3, 10, 11, 12)
_STEPS = 150  # For a check that needs the classes to be learnt.
_FEW_STEPS = 6  # For one that does not.


class Trial:
    """A method with some settings, on well-separated classes: four shared, two source-only and three new.

    `classes` holds the true class of each image of the `target`.
    """

    def __init__(self, method: type[Head], settings: dict[str, Any]) -> None:
        self.method = method
        self.settings = settings

        centres = np.random.default_rng(0).normal(size=(_CENTRES, _DIMENSION))
        labels = torch.arange(_CLASSES).repeat_interleave(_IMAGES)
        self.classes = torch.tensor(_TARGET_CLASSES).repeat_interleave(_IMAGES)
        source = _draw_domain(centres, labels, seed=1, shift=0)
        self.target = _draw_domain(centres, self.classes, seed=2, shift=0.4)

        attributes = torch.from_numpy(centres[:_CLASSES, :_ATTRIBUTES] > 0).float()
        words = _words_for(centres) if method.needs_words else None
        self.task = Task(source, labels, _CLASSES, self.target, attributes, words=words)

    def head(self, steps: int = _STEPS, **values: Any) -> Head:
        """A new head. One that trains is given so many `steps`, unless the trial's settings say how many."""
        names = {field.name for field in dataclasses.fields(self.method.Settings)}
        schedule = {"steps": steps, "epoch_steps": steps // 3}
        schedule = {name: value for name, value in schedule.items() if name in names}
        settings = self.method.Settings.build(self.method.name, schedule | self.settings | values)
        return self.method(settings, torch.device("cpu"))

    def task_on(self, device: torch.device | str) -> Task:
        task = self.task
        assert task.attributes is not None
        words = task.words
        if words is not None:
            moved = {name: part.to(device) for name, part in vars(words).items() if part is not None}
            words = dataclasses.replace(words, **moved)
        return Task(
            source=ArrayFeatures(task.source.reduce(lambda rows: rows, _VIEWS).to(device)),
            labels=task.labels.to(device),
            classes=task.classes,
            target=ArrayFeatures(self.target.array.to(device)),
            attributes=task.attributes.to(device),
            words=words,
        )

    @cached_property
    def fitted(self) -> tuple[Model, Predictions]:
        return fit_model(self.head(), self.task, Monitor())


def _draw_domain(centres: np.ndarray, classes: Tensor, seed: int, shift: float) -> ArrayFeatures:
    """Each image is its class's centre plus noise, and each of its views adds a little more."""
    random = np.random.default_rng(seed)
    images = len(classes)
    rows = 1 + centres[classes.numpy()] + shift * centres[-1] + random.normal(0, 0.4, (images, _DIMENSION))
    views = rows[:, None] + random.normal(0, 0.1, (images, _VIEWS, _DIMENSION))
    return ArrayFeatures(torch.from_numpy(views).float())


def _words_for(centres: np.ndarray) -> Words:
    """Each class's name points at its centre."""
    centred = centres - centres.mean(1, keepdims=True)
    names = normalize(torch.from_numpy(centred).float(), dim=1)
    return Words(
        classes=names[:_CLASSES],
        vocabulary=names[_CLASSES:-1],
        anything=names[-1:],
        attributes=None,
        projection=torch.empty(0, 0),
    )


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _same(first: Predictions, second: Predictions, tolerance: float, rows: Tensor | slice = slice(None)) -> bool:
    """Whether `second` equals these `rows` of `first`."""
    assert first.attributes is not None
    assert second.attributes is not None
    return (
        torch.equal(first.prediction[rows], second.prediction)
        and torch.equal(first.group[rows], second.group)
        and torch.allclose(first.scores.unknown_score[rows], second.scores.unknown_score, rtol=0, atol=tolerance)
        and torch.allclose(first.attributes[rows], second.attributes, rtol=0, atol=tolerance)
    )


def learns_separated_classes(trial: Trial) -> None:
    _, predictions = trial.fitted
    scores = predictions.scores
    known = trial.classes < _CLASSES
    right = scores.closest == trial.classes
    _require(right[known].all(), "`closest` is wrong for images of well-separated classes.")

    pairs_in_order = scores.unknown_score[~known, None] > scores.unknown_score[known]
    auroc = pairs_in_order.float().mean()
    _require(auroc > 0.95, f"`unknown_score` must be higher for new classes, but its AUROC is {100 * auroc:.0f}.")


def gives_unit_embeddings(trial: Trial) -> None:
    _, predictions = trial.fitted
    lengths = torch.linalg.vector_norm(predictions.scores.embedding, dim=1)
    _require(torch.allclose(lengths, torch.ones(()), atol=1e-3), "`embedding` must have rows of unit length.")


def trains_its_parameters(trial: Trial) -> None:
    """A parameter that is the same after a short and a longer training, from the same seed, is reached by no step."""
    if not hasattr(trial.head().settings, "steps"):
        return
    short = _parameters_after(trial, _FEW_STEPS)
    longer = _parameters_after(trial, _STEPS)
    unchanged = [name for name in short if name in longer and torch.equal(short[name], longer[name])]
    _require(
        not unchanged,
        f"No step changes {', '.join(unchanged)}. Use each in a loss, and keep it in a module or as an attribute of "
        "the method, and not in a plain list. For one that is meant to stay fixed, call requires_grad_(False).",
    )


def _parameters_after(trial: Trial, steps: int) -> dict[str, Tensor]:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        head = Trial(trial.method, trial.settings | {"steps": steps}).head(steps)
        fit_model(head, trial.task, Monitor())
    return dict(_parameters("self", vars(head)))


def _parameters(name: str, held: Any) -> Iterator[tuple[str, Tensor]]:
    """Every parameter in `held` that asks to be trained, with its name, however deep a method keeps it."""
    if isinstance(held, nn.Parameter) and held.requires_grad and held.numel():
        yield name, held
    elif isinstance(held, nn.Module) and not isinstance(held, Network):  # Source-only leaves one of its heads unused.
        yield from _parameters(name, dict(held.named_parameters()))
    elif isinstance(held, dict | list | tuple):
        for key, part in held.items() if isinstance(held, dict) else enumerate(held):
            yield from _parameters(f"{name}.{key}", part)


def repeats_with_its_seed(trial: Trial) -> None:
    _, first = trial.fitted
    with torch.random.fork_rng([]):
        torch.manual_seed(99)
        _, second = fit_model(trial.head(), trial.task, Monitor())
    _require(_same(first, second, 0), "Equal seeds give different results. Draw at random from `settings.seed` alone.")


def saves_and_loads(trial: Trial) -> None:
    model, predictions = trial.fitted
    again = Model.from_state(trial.head(), model.state()).predict(trial.target)
    _require(_same(predictions, again, 1e-5), "After `state` and `load_state`, `score` differs from what `fit` gave.")


def can_be_copied(trial: Trial) -> None:
    model, predictions = trial.fitted
    again = copy.deepcopy(model).predict(trial.target)
    _require(_same(predictions, again, 1e-5), "A copy predicts differently.")


def ignores_the_rest_of_its_batch(trial: Trial) -> None:
    model, _ = trial.fitted
    new = trial.target.array[:, 1]  # The second views stand for images that the model has not scored.
    together = model.predict(ArrayFeatures(new))
    for rows in (torch.tensor([3]), torch.tensor([170, 2, 120])):
        alone = model.predict(ArrayFeatures(new[rows]))
        _require(_same(together, alone, 1e-6, rows), "In `score`, an image's result depends on the other images.")


def rejects_the_share_that_is_set(trial: Trial) -> None:
    counts = {"never": 0, "0.2": 35, "40%": 70, "1": 175}  # Of the target's 175 images.
    for reject, count in counts.items():
        _, predictions = fit_model(trial.head(_FEW_STEPS, reject=reject), trial.task, Monitor())
        rejected = (predictions.prediction == UNKNOWN).sum()
        _require(rejected == count, f"reject={reject} fails, as it does if many scores are equal.")


def takes_tiny_targets(trial: Trial) -> None:
    one_image = [0]
    known_and_unknown = [0, 100]
    copies_of_one = [5] * 30
    for rows in (one_image, known_and_unknown, copies_of_one):
        task = dataclasses.replace(trial.task, target=ArrayFeatures(trial.target.array[rows]))
        _, predictions = fit_model(trial.head(_FEW_STEPS), task, Monitor())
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
