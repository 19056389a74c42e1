"""The many varied tasks on which the default head's weighing is fitted."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from field_tasks import FieldTask, Labelled

from unida.data.conditions import CONDITIONS

FIRST_DRAW = 100  # The field score's draws, which count from 0, are not among these.
SCENARIOS = ("oda", "pda", "cda")
# Classes, dimension, images a class, noise, shift of the domain, and shift of each class.
_SYNTHETIC = [
    (9, 48, 25, 0.4, 0.4, 0.0),
    (6, 24, 8, 0.2, 0.2, 0.0),
    (8, 16, 30, 0.2, 0.1, 0.1),
    (7, 64, 60, 0.4, 0.0, 0.0),
    (12, 64, 40, 0.8, 0.5, 0.3),
    (30, 128, 20, 1.0, 0.3, 0.7),
    (14, 512, 150, 2.0, 0.5, 0.6),
    (120, 512, 12, 1.5, 0.5, 0.5),
    (300, 1024, 6, 1.0, 0.5, 0.5),
]


@dataclass(frozen=True)
class Practice:
    """`later` are images that the head is not fitted on, and that are scored in place of the target."""

    condition: str
    task: FieldTask
    later: Labelled | None = None


@dataclass(frozen=True)
class Classes:
    shared: list[str]
    source_only: list[str]
    target_only: list[str]

    @classmethod
    def drawn(cls, source: Labelled, target: Labelled, random: np.random.Generator) -> "Classes":
        both = random.permutation(sorted({*source.classes} & {*target.classes})).tolist()
        shared = int(random.integers(3, max(4, round(0.6 * len(both)))))
        ours, theirs = (sorted({*domain.classes} - {*both}) for domain in (source, target))
        split = shared + int(random.integers(max(1, len(both) - shared - (0 if theirs else 1))))
        private, new = (
            random.permutation(names).tolist() for names in (both[shared:split] + ours, both[split:] + theirs)
        )
        return cls(both[:shared], private[: 3 * shared], new[: max(2, round(shared * random.uniform(0.3, 2)))])


def practice(
    source: Labelled, target: Labelled, classes: Classes, unrelated: Labelled | None, random: np.random.Generator
) -> Iterator[Practice]:
    """Every field condition and scenario, and some more that users bring."""
    shared, private, new = classes.shared, classes.source_only, classes.target_only
    whole = FieldTask(source.of(shared + private), target.of(shared + new))
    for condition in CONDITIONS:
        yield Practice(condition, whole.under(condition, FIRST_DRAW + int(random.integers(1 << 20))))
    for scenario, (ours, theirs) in zip(SCENARIOS, (([], new), (private, []), ([], [])), strict=True):
        yield Practice(scenario, FieldTask(source.of(shared + ours), target.of(shared + theirs)))
    one, few = [shared[random.integers(len(shared))]], random.permutation(len(whole.target.labels))[:15]
    yield Practice("one-class", FieldTask(whole.source, target.of(one)))
    yield Practice("one-new-class", FieldTask(whole.source, target.of(new[:1])))
    yield Practice("tiny-target", FieldTask(whole.source, whole.target[few]))
    yield Practice("two-closed", FieldTask(source.of(shared[:2]), target.of(shared[:2])))
    half = FieldTask(whole.source, whole.target[::2])
    yield Practice("later", half, whole.target[1::2])
    if unrelated:
        closed = FieldTask(whole.source, target.of(shared))
        yield Practice(
            "unrelated",
            half if random.random() < 0.5 else closed,
            unrelated[random.permutation(len(unrelated.labels))[:200]],
        )


def halves(domain: Labelled) -> tuple[Labelled, Labelled]:
    """Two domains with no shift between them."""
    return domain[::2], domain[1::2]


def farther(source: Labelled, target: Labelled, random: np.random.Generator) -> tuple[Labelled, Labelled]:
    """The pair as a weaker backbone would see it, with a wider shift."""
    _, _, dimension = target.features.shape

    def normal(*shape: int) -> torch.Tensor:
        return torch.from_numpy(random.standard_normal(shape, np.float32))

    rows, kept = target.features[:, 0], random.permutation(dimension)[: dimension // random.choice([1, 2, 4])]
    noise = normal(len(rows), 16) @ normal(16, dimension) / 8 + normal(*rows.shape) / 2
    rows = rows * (0.6 * normal(dimension)).exp() + random.uniform(0, 2.5) * rows.std() * noise
    return Labelled(source.features[..., kept], source.labels), Labelled(rows[:, None, kept], target.labels)


def synthetic(random: np.random.Generator) -> Iterator[tuple[Labelled, Labelled]]:
    """Gaussian classes, for the extremes that the development sets lack: clean clusters, and hundreds of classes."""
    for classes, dimension, size, noise, shift, own_shift in _SYNTHETIC:
        centres, labels = random.normal(size=(classes, dimension)), np.repeat(np.arange(classes), size)
        moved = centres + shift * random.normal(size=dimension) + own_shift * random.normal(size=centres.shape)
        rows = (1 + means[labels] + random.normal(0, noise, (len(labels), dimension)) for means in (centres, moved))
        source, target = (Labelled(torch.from_numpy(part).float()[:, None], labels.astype(str)) for part in rows)
        yield source, target[random.permutation(len(labels))]


def pairs(domains: Sequence[Labelled], count: int) -> list[tuple[Labelled, Labelled]]:
    return list(itertools.islice(itertools.cycle(itertools.permutations(domains, 2)), count))
