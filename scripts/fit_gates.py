"""Choose the default head's settings and fit its gates: on all the fields, and again without each in turn."""

import functools
import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from image_sets import every_field, parser, print_row
from practice_tasks import Practice, practice
from torch import Tensor
from torch.nn.functional import softplus

from unida.heads.auto.gates import ABSOLUTE, RELATIVE, Gates
from unida.heads.auto.rule import RelativeRule
from unida.heads.auto.settings import AutoSettings
from unida.heads.metrics import UNKNOWN, overall_score

# Each setting starts at its first value, which is version 2's, and takes another if that scores higher.
CHOICES: dict[str, list[float]] = {
    "middle": [0.0, 0.75],
    "compaction": [3.0, 0.7],
    "width": [160, 96],
    "whitening": [0.4, 0.2],
    "lift": [0.0, 0.4],
}
KINDS = {"scenario": 3.0, "other classes": 2.0, "condition": 2.0}  # Each kind's weight within a field.
UNRELATED = 3.0  # A task with no known class weighs this much more, or a far domain's leniency would accept it.
START = [2.0, 0, 2], [2.0, 0, 0, 0, 2]  # For standardised evidence.
DECAY, LIKELIHOOD = 1e-4, 0.02
KEPT = 32  # Of a task's known images, and of its unknown ones.
POOR, GOOD = 50, 80  # Runs that score under the first should carry a warning, and those over the second none.
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Surveyed:
    """One task's evidence, with each image's closest class and its true one."""

    field: str
    kind: str
    evidence: Tensor
    closest: np.ndarray
    truth: np.ndarray
    clear_level: float

    @classmethod
    def of(cls, field: str, given: Practice, settings: Mapping[str, Any]) -> "Surveyed":
        rule = RelativeRule(AutoSettings(**settings), CPU)
        anchor_of = rule.survey(given.task.task_for(rule.settings.middle > 0))
        fits, evidence = rule.evidence(rule.surroundings.anchors[anchor_of])
        return cls(field, given.kind, evidence, fits.argmax(1).numpy(), given.task.truth(), rule.matches.clear_level)

    def score(self, gates: Gates) -> float:
        return overall_score(self.truth, np.where(gates(self.evidence).numpy() >= 0, self.closest, UNKNOWN))

    @functools.cached_property
    def rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """A sample of the images whose decision matters: their evidence, whether each is known, and their weights."""
        unknown = self.truth == UNKNOWN
        _, kind, sizes = np.unique(self.truth, return_inverse=True, return_counts=True)
        weights = 1 / sizes[kind] / np.where(unknown, 1, max(1, len(sizes) - unknown.any()))
        order, rows, shares = self.evidence[:, 0].argsort().numpy(), [], []
        for side in (unknown, self.closest == self.truth):
            members = order[side[order]]
            total, many = weights[members].cumsum(), len(members) > KEPT
            rows += [*(members[total.searchsorted((np.arange(KEPT) + 0.5) / KEPT * total[-1])] if many else members)]
            shares += [*([total[-1] / KEPT] * KEPT if many else weights[members])]
        picked = np.array(rows, dtype=int)
        return self.evidence[picked], torch.from_numpy(~unknown[picked]), torch.tensor(shares, dtype=torch.float32)


def shares_of(tasks: Sequence[Surveyed]) -> np.ndarray:
    """Every field weighs the same, however many tasks it has."""
    alike = Counter((task.field, task.kind) for task in tasks)
    shares = np.array([KINDS[task.kind] / alike[task.field, task.kind] for task in tasks])
    shares *= [UNRELATED if (task.truth == UNKNOWN).all() else 1 for task in tasks]
    return shares / shares.sum()


def mean_score(tasks: Sequence[Surveyed], gates: Gates) -> float:
    return float(shares_of(tasks) @ [task.score(gates) for task in tasks])


def fit_gates(tasks: Sequence[Surveyed]) -> Gates:
    """Maximise the mean score with soft decisions, plus a little likelihood so that the output stays log-odds."""
    evidence, known, weight = (torch.cat(column) for column in zip(*(task.rows for task in tasks), strict=True))
    number = torch.arange(len(tasks)).repeat_interleave(torch.tensor([len(task.rows[1]) for task in tasks]))
    shares = torch.from_numpy(shares_of(tasks)).float()
    mixed = torch.tensor([0 < (task.truth == UNKNOWN).mean() < 1 for task in tasks])
    mean, spread = evidence.mean(0), evidence.std(0).clamp_min(1e-2)
    start = Gates(*(torch.tensor(values, requires_grad=True) for values in START), torch.zeros(()))
    optimiser = torch.optim.LBFGS([start.relative, start.absolute], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        margin = start((evidence - mean) / spread) * (2.0 * known - 1)
        right = torch.zeros(2 * len(tasks)).index_add(0, 2 * number + known, weight * (2 * margin).sigmoid())
        of_unknown, of_known = right.view(-1, 2).T
        both = of_known + of_unknown
        soft_score = torch.where(mixed, 2 * of_known * of_unknown / (both + 1e-6), both)
        size = start.relative[:-1].square().sum() + start.absolute[:-1].square().sum()
        total = LIKELIHOOD * (shares[number] * weight) @ softplus(-margin) - shares @ soft_score + DECAY * size
        total.backward()
        return total

    def unscaled(weights: Tensor, columns: slice) -> Tensor:
        slopes = weights[:-1] / spread[columns]
        return torch.cat([slopes, weights[-1:] - slopes @ mean[columns]]).detach()

    with torch.enable_grad():
        optimiser.step(loss)
    return Gates(unscaled(start.relative, RELATIVE), unscaled(start.absolute, ABSOLUTE), start.far)


def far_level(tasks: Sequence[Surveyed], gates: Gates) -> float:
    """The clear level under which a warning best tells the poor runs from the good ones."""
    tasks = [task for task in tasks if (task.truth != UNKNOWN).any()]
    scores, levels = np.array([task.score(gates) for task in tasks]), np.arange(0, 1, 0.01)
    warned, shares = np.array([task.clear_level for task in tasks]) < levels[:, None], shares_of(tasks)
    found, false = (warned @ (shares * side) / max(1e-9, shares @ side) for side in (scores < POOR, scores > GOOD))
    return float(levels[(found - false).argmax()])


def choose(surveys: Callable[..., list[Surveyed]], left_out: str | None) -> dict[str, Any]:
    """The settings and the gates that serve the other fields best."""

    def tried(settings: dict[str, float]) -> tuple[float, dict[str, float], list[Surveyed], Gates]:
        tasks = [task for task in surveys(**settings) if task.field != left_out]
        gates = fit_gates(tasks)
        return mean_score(tasks, gates), settings, tasks, gates

    best = tried({name: values[0] for name, values in CHOICES.items()})
    for name, values in CHOICES.items():
        best = max([best, *(tried(best[1] | {name: value}) for value in values[1:])], key=lambda trial: trial[0])
    _, settings, tasks, gates = best
    weights = {name: [round(value, 2) for value in getattr(gates, name).tolist()] for name in ("relative", "absolute")}
    return {"settings": settings, "gates": weights | {"far": round(far_level(tasks, gates), 2)}}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--splits", type=int, default=4, help="other divisions of each field's classes")
    options.add_argument("--out", type=Path, help="for the fit on all the fields, such as heads/auto/gates.json")
    options.add_argument("--left-out", type=Path, help="for the fits without each, such as scripts/left_out.json")
    arguments = options.parse_args()
    fields = every_field(arguments)

    @functools.cache
    def surveys(**settings: float) -> list[Surveyed]:
        print(f"Surveying the tasks with {settings}", file=sys.stderr, flush=True)
        cut = ((images.name, given) for images in fields for given in practice(images, arguments.splits))
        return [Surveyed.of(name, given, settings) for name, given in cut]

    whole, without = choose(surveys, None), {images.name: choose(surveys, images.name) for images in fields}
    print(f"On {len(surveys(**whole['settings']))} tasks, the settings to ship are {whole['settings']}.")
    print_row("mean score of the tasks", "in the fit", "left out")
    for name, fitted in without.items():
        own = (([t for t in surveys(**one["settings"]) if t.field == name], one["gates"]) for one in (whole, fitted))
        print_row(name, *(mean_score(tasks, Gates.from_json(gates, CPU)) for tasks, gates in own))
    for file, saved in ((arguments.out, whole["gates"]), (arguments.left_out, without)):
        if file:
            file.write_text(
                "{\n" + ",\n".join(f' "{key}": {json.dumps(part)}' for key, part in saved.items()) + "\n}\n"
            )


if __name__ == "__main__":
    main()
