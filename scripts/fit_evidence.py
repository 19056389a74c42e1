"""Fit the default head's weighing on the development sets, and print what it scores on a set that was left out."""

import argparse
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import practice_tasks
import torch
from field_tasks import FieldTask, Labelled
from image_sets import DOMAINS, ImageSet, parser, print_row
from practice_tasks import SCENARIOS, Classes, Practice, practice
from torch import Tensor
from torch.nn.functional import softplus

from unida.data.conditions import CONDITIONS
from unida.heads.auto.evidence import OF_THE_IMAGE, OF_THE_TASK
from unida.heads.auto.rule import EvidenceRule
from unida.heads.auto.settings import AutoSettings
from unida.heads.auto.weighing import Weighing
from unida.heads.metrics import UNKNOWN, overall_score

STARTS, UNITS, DECAY, LIKELIHOOD = 3, 6, 1.5e-4, 0.1
KEPT = 24  # Of a task's known images, and of its unknown ones.
KINDS = {"preset": 1.0, "other classes": 0.4, "no shift": 0.1, "wider shift": 0.15, "synthetic": 0.4}
SETS = {"office31": 1.5, "animals": 1.0, "aerial": 1.2, "synthetic": 1.0}
# The blind score is a mean of four and the field score one of ten. Conditions that are not listed weigh a half.
WEIGHTS = dict.fromkeys(CONDITIONS, 1.0) | dict.fromkeys(["balanced", *SCENARIOS], 3.5)
WEIGHTS |= {"unrelated": 1.0, "nothing-known": 1.5}


@dataclass(frozen=True)
class Surveyed:
    """One task's evidence, with each image's closest class and its true one."""

    name: str
    kind: str
    condition: str
    evidence: Tensor
    closest: np.ndarray
    truth: np.ndarray

    def score(self, weighing: Weighing) -> float:
        return overall_score(self.truth, np.where(weighing(self.evidence).numpy() >= 0, self.closest, UNKNOWN))


def surveyed(name: str, kind: str, given: Practice) -> Surveyed:
    rule = EvidenceRule(AutoSettings(), torch.device("cpu"))
    anchor_of = rule.survey(given.task.task)
    images = rule.place(given.later.features[:, 0]) if given.later else rule.surroundings.anchors[anchor_of]
    fits, evidence = rule.classes.evidence(images)
    return Surveyed(name, kind, given.condition, evidence, fits.argmax(1).numpy(), given.task.truth(given.later))


def tasks_of(images: ImageSet, unrelated: Labelled | None, random: np.random.Generator) -> Iterator[Surveyed]:
    domains, presets = images.labelled(), []
    for pair in images.pairs("opda"):
        ours, theirs = {*pair.source.labels}, {*pair.target.labels}
        presets.append(Classes(sorted(ours & theirs), sorted(ours - theirs), sorted(theirs - ours)))
    kinds = {
        "preset": practice_tasks.pairs(domains, 6),
        "other classes": practice_tasks.pairs(domains, 6),
        "no shift": [practice_tasks.halves(domain) for domain in domains[:2]],
        "wider shift": [practice_tasks.farther(*pair, random) for pair in practice_tasks.pairs(domains, 4)[::3]],
    }
    closed = {scenario: images.pairs(scenario) for scenario in SCENARIOS}
    for kind, pairs in kinds.items():
        for place, (source, target) in enumerate(pairs):
            classes = presets[place % len(presets)] if kind == "preset" else Classes.drawn(source, target, random)
            for given in practice(source, target, classes, None if kind == "wider shift" else unrelated, random):
                if kind == "preset" and given.condition in closed:
                    pair = closed[given.condition][place % len(presets)]
                    given = Practice(given.condition, FieldTask.of(pair, images.task(pair)))
                yield surveyed(images.name, kind, given)


def synthetic_tasks(random: np.random.Generator) -> Iterator[Surveyed]:
    for source, target in practice_tasks.synthetic(random):
        for given in practice(source, target, Classes.drawn(source, target, random), None, random):
            yield surveyed("synthetic", "synthetic", given)


def fit(tasks: Sequence[Surveyed]) -> Weighing:
    """The mean of several fits, which is itself such a network, and steadier than any of them."""
    fits = [fit_once(tasks, seed) for seed in range(STARTS)]
    linear, hidden = torch.stack([one.linear for one in fits]).mean(0), torch.cat([one.hidden for one in fits], 1)
    return replace(fits[0], linear=linear, hidden=hidden, output=torch.cat([one.output for one in fits]) / STARTS)


def fit_once(tasks: Sequence[Surveyed], seed: int) -> Weighing:
    """Maximise the tasks' mean H with soft decisions, plus a little likelihood so that the output stays log-odds."""
    evidence, sign, weight, slot = (
        torch.cat(column) for column in zip(*map(_rows, tasks, range(len(tasks))), strict=True)
    )
    alike = Counter((task.name, task.kind, task.condition) for task in tasks)
    shares = torch.tensor(
        [
            SETS[t.name] * KINDS[t.kind] * WEIGHTS.get(t.condition, 0.5) / alike[t.name, t.kind, t.condition]
            for t in tasks
        ]
    )
    shares /= shares.sum()
    mixed = torch.tensor([0 < (task.truth == UNKNOWN).mean() < 1 for task in tasks])
    random, size = torch.Generator().manual_seed(seed), evidence.shape[1] + 1
    start = (
        torch.zeros(size),
        0.3 * torch.randn(size, UNITS, generator=random),
        0.1 * torch.randn(UNITS, generator=random),
    )
    linear, hidden, output = (part.requires_grad_() for part in start)
    weighing = Weighing(evidence.mean(0), evidence.std(0).clamp_min(1e-3), linear, hidden, output)
    optimiser = torch.optim.LBFGS(
        [linear, hidden, output], max_iter=150, history_size=20, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        margin = sign * weighing(evidence)
        unknown, known = torch.zeros(2 * len(tasks)).index_add(0, slot, weight * (2 * margin).sigmoid()).view(-1, 2).T
        soft_h = torch.where(mixed, 2 * known * unknown / (known + unknown + 1e-6), known + unknown)
        size = linear[:-1].square().sum() + hidden[:-1].square().sum() + output.square().sum() / 2
        total = LIKELIHOOD * (shares[slot // 2] * weight * softplus(-margin)).sum() - shares @ soft_h + DECAY * size
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    return Weighing(*(part.detach() for part in vars(weighing).values()))


def _rows(task: Surveyed, number: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A weighted sample of the images whose decision matters: the unknown, and the known whose class is right."""
    unknown, (_, kind, sizes) = task.truth == UNKNOWN, np.unique(task.truth, return_inverse=True, return_counts=True)
    weights = 1 / sizes[kind] / np.where(unknown, 1, max(1, len(sizes) - unknown.any()))
    order, rows, shares = task.evidence[:, 0].argsort().numpy(), [], []
    for side in (unknown, task.closest == task.truth):
        members = order[side[order]]
        total, many = weights[members].cumsum(), len(members) > KEPT
        rows += [*(members[total.searchsorted((np.arange(KEPT) + 0.5) / KEPT * total[-1])] if many else members)]
        shares += [*([total[-1] / KEPT] * KEPT if many else weights[members])]
    picked = np.array(rows, dtype=int)
    known = torch.from_numpy(~unknown[picked])
    return task.evidence[picked], 2.0 * known - 1, torch.tensor(shares, dtype=torch.float32), 2 * number + known.long()


def field_and_blind(tasks: Sequence[Surveyed], weighing: Weighing) -> tuple[float, float]:
    scores = defaultdict(list)
    for task in tasks:
        scores[task.condition].append(task.score(weighing))
    field, blind = (
        [statistics.fmean(scores[name]) for name in names] for names in (CONDITIONS, ["balanced", *SCENARIOS])
    )
    return statistics.fmean(field), statistics.fmean(blind)


def write(weighing: Weighing, out: Path) -> None:
    saved = {name: values.double().round(decimals=4).tolist() for name, values in vars(weighing).items()}
    lines = (
        f' "{name}": {json.dumps(value)}'
        for name, value in ({"evidence": [*OF_THE_IMAGE, *OF_THE_TASK]} | saved).items()
    )
    out.write_text("{\n" + ",\n".join(lines).replace("], [", "],\n  [") + "\n}\n")


def survey_set(arguments: argparse.Namespace, name: str) -> Iterator[Surveyed]:
    """The aerial pair, which is the hardest, is also seen through a second backbone."""
    random = np.random.default_rng([*name.encode()])
    if name == "synthetic":
        yield from synthetic_tasks(random)
        return
    other = ImageSet(arguments, "animals" if name == "office31" else "office31").labelled()[-1]
    yield from tasks_of(ImageSet(arguments, name), other, random)
    if name == "aerial":
        yield from tasks_of(
            ImageSet(argparse.Namespace(**vars(arguments) | {"backbone": arguments.second}), name), None, random
        )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--second", default="facebook/dinov2-small", help="the aerial pair's second backbone")
    options.add_argument("--out", type=Path, help="the file to write, such as heads/auto/weighing.json")
    arguments = options.parse_args()
    tasks = [task for name in SETS for task in survey_set(arguments, name)]
    weighing = fit(tasks)
    print(f"{len(tasks)} tasks. On each set's preset classes, with the set in the fit and left out of it:")
    print_row("", "field", "blind", "field, out", "blind, out")
    for name in DOMAINS:
        own = [task for task in tasks if task.name == name and task.kind == "preset"]
        without = fit([task for task in tasks if task.name != name])
        print_row(name, *field_and_blind(own, weighing), *field_and_blind(own, without))
    if arguments.out:
        write(weighing, arguments.out)


if __name__ == "__main__":
    main()
