"""The varied tasks that are cut from one field's images, on which the default head is fitted."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unida.tasks.conditions import CONDITIONS

from .data_sets import DataSet
from .field_tasks import FieldTask, Labelled

FIRST_DRAW = 100  # The field score's draws, which count from 0, are not among these.
PER_CLASS = 60  # More images of a class only make the fit slower.
_FEWEST_PER_CLASS = 8
_MOST_SHARED = 12


@dataclass(frozen=True)
class Practice:
    """The `kind` is "scenario", "other classes", "condition" or "near"."""

    kind: str
    task: FieldTask


def practice(data_set: DataSet, splits: int) -> Iterator[Practice]:
    """The field's own scenarios, then `splits` other divisions of its classes, the field conditions, and near tasks."""
    random = np.random.default_rng([*data_set.name.encode()])
    for pair in data_set.distinct_pairs():
        yield Practice("scenario", _capped(data_set.field_task(pair)))

    # The conditions are first drawn from two of the field's own tasks, which have different sources.
    one_for_each_source = data_set.pairs("opda")[:: len(data_set.domains) - 1]
    own_tasks = [_capped(data_set.field_task(pair)) for pair in one_for_each_source[:2]]
    domains = [domain.at_most(PER_CLASS) for domain in data_set.labelled()]
    directions = itertools.cycle(itertools.permutations(domains, 2))
    for number, (source, target) in enumerate(itertools.islice(directions, splits)):
        division = _divided(source, target, random)
        for task in _in_every_scenario(source, target, division, random):
            yield Practice("other classes", task)
        whole = own_tasks[number] if number < 2 else division.task(source, target)
        for task in _under_every_condition(whole, FIRST_DRAW + number):
            yield Practice("condition", task)

    for number in range(splits):
        for task in _halved(domains[number % len(domains)], number // 2 % 2, random):
            yield Practice("near", task)


class _Division(NamedTuple):
    shared: tuple[str, ...]
    source_only: tuple[str, ...]
    target_only: tuple[str, ...]

    def task(self, source: Labelled, target: Labelled) -> FieldTask:
        source = source.only_classes([*self.shared, *self.source_only])
        target = target.only_classes([*self.shared, *self.target_only])
        return FieldTask(source, target)


def _divided(source: Labelled, target: Labelled, random: np.random.Generator) -> _Division:
    """A random division of the classes. A class that is in both domains can play any of the three parts."""
    in_both = random.permutation(sorted(set(source.classes) & set(target.classes))).tolist()
    shared_count = min(_MOST_SHARED, int(random.integers(3, max(4, len(in_both)))))
    source_only = sorted(set(source.classes) - set(in_both))
    target_only = sorted(set(target.classes) - set(in_both))
    for name in in_both[shared_count:]:
        # First the target gets a class of its own, then the source, and then a coin decides.
        if target_only and (not source_only or random.random() < 0.5):
            source_only.append(name)
        else:
            target_only.append(name)

    def some_of(names: list[str]) -> tuple[str, ...]:
        shuffled = random.permutation(names).tolist()
        return tuple(shuffled[: random.integers(1, shared_count + 2)])

    return _Division(tuple(in_both[:shared_count]), some_of(source_only), some_of(target_only))


def _in_every_scenario(
    source: Labelled, target: Labelled, division: _Division, random: np.random.Generator
) -> Iterator[FieldTask]:
    """With and without the source's own classes, and with and without the target's."""
    source_choices = dict.fromkeys([(), division.source_only])
    target_choices = dict.fromkeys([(), division.target_only])
    for source_only, target_only in itertools.product(source_choices, target_choices):
        task = _Division(division.shared, source_only, target_only).task(source, target)
        # Sizes are drawn anew for each, or the target's size would give away whether it has new classes.
        yield FieldTask(_thinned(task.source, random), _thinned(task.target, random))


def _under_every_condition(task: FieldTask, draw: int) -> Iterator[FieldTask]:
    """The conditions need a target with new classes. `balanced` is left out, since it changes nothing."""
    if set(task.target.classes) <= set(task.source.classes):
        return
    for condition in CONDITIONS:
        if condition != "balanced":
            yield task.under(condition, draw)


def _halved(domain: Labelled, first: int, random: np.random.Generator) -> Iterator[FieldTask]:
    """One domain as both source and target, with new classes and without.

    The source takes every second image of a class, beginning with image `first`.
    """
    in_source = np.zeros(len(domain.labels), bool)
    for name in domain.classes:
        in_source[np.flatnonzero(domain.labels == name)[first::2]] = True
    classes = random.permutation(domain.classes).tolist()
    new_count = max(1, int(len(classes) * random.uniform(0.1, 0.4)))
    target_end = len(classes) - int(len(classes) * random.uniform(0, 0.25))

    source = domain[in_source].only_classes(classes[new_count:])
    yield FieldTask(source, domain[~in_source].only_classes(classes[:target_end]))
    yield FieldTask(source, domain[~in_source].only_classes(classes[new_count:target_end]))


def _capped(task: FieldTask) -> FieldTask:
    return FieldTask(task.source.at_most(PER_CLASS), task.target.at_most(PER_CLASS))


def _thinned(domain: Labelled, random: np.random.Generator) -> Labelled:
    """Random images of each class. The classes' sizes vary around one size, which is drawn for the domain."""
    usual_size = np.exp(random.uniform(np.log(_FEWEST_PER_CLASS), np.log(PER_CLASS)))
    kept = []
    for name in domain.classes:
        rows = random.permutation(np.flatnonzero(domain.labels == name))
        size = round(usual_size * random.uniform(0.6, 1.4))
        kept.append(rows[:size])
    return domain[np.sort(np.concatenate(kept))]
