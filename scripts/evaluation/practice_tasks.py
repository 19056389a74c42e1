"""The varied tasks that are cut from one field's images, on which the default head is fitted."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unida.tasks.conditions import CONDITIONS

from .data_sets import DataSet
from .field_tasks import FieldTask, Labelled

FIRST_DRAW = 100  # The field score's draws, which count from 0, are not among these.
PER_CLASS = 60  # More images of a class only make the fit slower.
_FEWEST = 8


@dataclass(frozen=True)
class Practice:
    """The `kind` is "scenario", "other classes", "condition" or "near"."""

    kind: str
    task: FieldTask


def practice(images: DataSet, splits: int) -> Iterator[Practice]:
    """The field's own scenarios, then `splits` other divisions of its classes, the field conditions, and near tasks."""
    random = np.random.default_rng([*images.name.encode()])
    yield from (Practice("scenario", _capped(images.field_task(pair))) for pair in images.distinct_pairs())
    own = [_capped(images.field_task(pair)) for pair in images.pairs("opda")[:: len(images.domains) - 1][:2]]
    domains = [domain.at_most(PER_CLASS) for domain in images.labelled()]
    for place, (source, target) in zip(range(splits), itertools.cycle(itertools.permutations(domains, 2))):
        shared, private, new = _divided(source, target, random)
        for ours, theirs in itertools.product(dict.fromkeys([(), private]), dict.fromkeys([(), new])):
            # Sizes are drawn anew for each, or the target's size would give away whether it has new classes.
            parts = _thinned(source.of([*shared, *ours]), random), _thinned(target.of([*shared, *theirs]), random)
            yield Practice("other classes", FieldTask(*parts))
        whole = own[place] if place < 2 else FieldTask(source.of([*shared, *private]), target.of([*shared, *new]))
        if {*whole.target.classes} - {*whole.source.classes}:
            for condition in list(CONDITIONS)[1:]:
                yield Practice("condition", whole.under(condition, FIRST_DRAW + place))
    for place in range(splits):
        yield from (Practice("near", task) for task in _halved(domains[place % len(domains)], place // 2 % 2, random))


def _halved(domain: Labelled, first: int, random: np.random.Generator) -> Iterator[FieldTask]:
    """One domain as both source and target, with new classes and without."""
    in_source = np.zeros(len(domain.labels), bool)
    for name in domain.classes:
        in_source[np.flatnonzero(domain.labels == name)[first::2]] = True
    classes = random.permutation(domain.classes).tolist()
    new = max(1, int(len(classes) * random.uniform(0.1, 0.4)))
    in_target = len(classes) - int(len(classes) * random.uniform(0, 0.25))
    for start in (0, new):
        yield FieldTask(domain[in_source].of(classes[new:]), domain[~in_source].of(classes[start:in_target]))


def _capped(task: FieldTask) -> FieldTask:
    return FieldTask(task.source.at_most(PER_CLASS), task.target.at_most(PER_CLASS))


def _divided(source: Labelled, target: Labelled, random: np.random.Generator) -> list[tuple[str, ...]]:
    """Shared, source-only and target-only classes. A class in both domains can play any of the three parts."""
    both = random.permutation(sorted({*source.classes} & {*target.classes})).tolist()
    shared = min(12, int(random.integers(3, max(4, len(both)))))
    private, new = (sorted({*domain.classes} - {*both}) for domain in (source, target))
    for name in both[shared:]:
        (private if new and (not private or random.random() < 0.5) else new).append(name)
    private, new = (random.permutation(names).tolist()[: random.integers(1, shared + 2)] for names in (private, new))
    return [tuple(both[:shared]), tuple(private), tuple(new)]


def _thinned(domain: Labelled, random: np.random.Generator) -> Labelled:
    usual = np.exp(random.uniform(np.log(_FEWEST), np.log(PER_CLASS)))
    rows = (random.permutation(np.flatnonzero(domain.labels == name)) for name in domain.classes)
    return domain[np.sort(np.concatenate([part[: round(usual * random.uniform(0.6, 1.4))] for part in rows]))]
