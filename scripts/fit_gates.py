"""Choose the default head's settings and fit its gates: on all the fields, and again without each in turn."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from evaluation.data_sets import GOOD, POOR, every_field, parser, print_row
from evaluation.fitting import Evidence, evidence_of, maximise, mean_score, save, shares_of
from evaluation.practice_tasks import Practice, practice
from torch import Tensor

from unida.heads.auto.gates import ABSOLUTE, RELATIVE, Gates
from unida.heads.auto.head import Auto
from unida.heads.auto.settings import AutoSettings
from unida.heads.core.metrics import UNKNOWN

# Each setting starts at its first value, which is version 2's, and takes another if that scores higher.
CHOICES: dict[str, list[float]] = {
    "middle": [0.0, 0.75],
    "compaction": [3.0, 0.7],
    "width": [160, 96],
    "whitening": [0.4, 0.2],
    "lift": [0.0, 0.4],
}
START = [2.0, 0, 2], [2.0, 0, 0, 0, 2]  # For standardised evidence.
DECAY = 1e-4
CPU = torch.device("cpu")


def gather_evidence(field: str, given: Practice, settings: Mapping[str, Any]) -> Evidence:
    head = Auto(AutoSettings(**settings), CPU)
    anchor_of = head.fit_evidence(given.task.task_for(head.settings.middle > 0))
    fits, evidence, _ = head.evidence(head.graph.anchors[anchor_of])
    return Evidence(field, given.kind, evidence, fits.argmax(1).numpy(), given.task.truth(), head.matches.clear_level)


def fit_gates(tasks: Sequence[Evidence]) -> Gates:
    mean, spread = evidence_of(tasks).mean(0), evidence_of(tasks).std(0).clamp_min(1e-2)
    gates = Gates(*(torch.tensor(values, requires_grad=True) for values in START), torch.zeros(()))

    def penalty() -> Tensor:
        return DECAY * (gates.relative[:-1].square().sum() + gates.absolute[:-1].square().sum())

    def unscaled(weights: Tensor, columns: slice) -> Tensor:
        slopes = weights[:-1] / spread[columns]
        return torch.cat([slopes, weights[-1:] - slopes @ mean[columns]]).detach()

    maximise(tasks, lambda evidence: gates((evidence - mean) / spread), [gates.relative, gates.absolute], penalty)
    return Gates(unscaled(gates.relative, RELATIVE), unscaled(gates.absolute, ABSOLUTE), gates.far)


def far_level(tasks: Sequence[Evidence], gates: Gates) -> float:
    """The clear level under which a warning best tells the poor runs from the good ones."""
    tasks = [task for task in tasks if (task.truth != UNKNOWN).any()]
    scores, levels = np.array([task.score(gates) for task in tasks]), np.arange(0, 1, 0.01)
    warned, shares = np.array([task.clear_level for task in tasks]) < levels[:, None], shares_of(tasks)
    found, false = (warned @ (shares * side) / max(1e-9, shares @ side) for side in (scores < POOR, scores > GOOD))
    return float(levels[(found - false).argmax()])


def choose(evidence_for: Callable[..., list[Evidence]], left_out: str | None) -> dict[str, Any]:
    """The settings and the gates that serve the other fields best."""

    def tried(settings: dict[str, float]) -> tuple[float, dict[str, float], list[Evidence], Gates]:
        tasks = [task for task in evidence_for(**settings) if task.field != left_out]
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
    options.add_argument(
        "--left-out", type=Path, help="for the fits without each, such as scripts/evaluation/left_out.json"
    )
    arguments = options.parse_args()
    fields = every_field(arguments)

    @functools.cache
    def evidence_for(**settings: float) -> list[Evidence]:
        print(f"Surveying the tasks with {settings}", file=sys.stderr, flush=True)
        cut = ((images.name, given) for images in fields for given in practice(images, arguments.splits))
        return [gather_evidence(name, given, settings) for name, given in cut]

    whole, without = choose(evidence_for, None), {images.name: choose(evidence_for, images.name) for images in fields}
    print(f"On {len(evidence_for(**whole['settings']))} tasks, the settings to ship are {whole['settings']}.")
    print_row("mean score of the tasks", "in the fit", "left out")
    for name, fitted in without.items():
        own = (
            ([t for t in evidence_for(**one["settings"]) if t.field == name], one["gates"]) for one in (whole, fitted)
        )
        print_row(name, *(mean_score(tasks, Gates.from_json(gates, CPU)) for tasks, gates in own))
    save(arguments.out, whole["gates"])
    save(arguments.left_out, without)


if __name__ == "__main__":
    main()
