"""Choose the default head's settings and fit its weights: on all the fields, and again without each in turn."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from evaluation.calibrating import fit_calibration
from evaluation.data_sets import every_field, parser, print_row
from evaluation.fitting import Evidence, evidence_of, maximise, mean_score, save, unscaled
from evaluation.practice_tasks import Practice, practice
from torch import Tensor
from torch.nn.functional import pad

from unida.heads.auto.gates import COLUMNS, Gates, as_tensors
from unida.heads.auto.head import Auto
from unida.heads.auto.settings import AutoSettings

# Each setting starts at its first value, and takes another if that scores higher.
CHOICES: dict[str, list[float]] = {"middle": [0.75, 1.0], "width": [96, 128]}
START = 2.0  # Each test's first weight and its constant, for standardised evidence. The others start at nought.
DECAY = 1e-4
BEST = 12  # Of each image's classes. The others have next to no probability.
CPU = torch.device("cpu")


def gather_evidence(field: str, given: Practice, settings: Mapping[str, Any]) -> Evidence:
    head = Auto(AutoSettings(**settings), CPU)
    anchor_of, _ = head.fit_evidence(given.task.task_for(head.settings.middle > 0))
    fits, evidence, _ = head.evidence(head.graph.anchors[anchor_of])
    clear_level, _, spread = head.matches.levels
    best = pad(fits / clear_level, (0, BEST), value=-30).topk(BEST).values
    levels = torch.stack([clear_level, spread, head.task_values[0]])
    return Evidence(field, given.kind, evidence, fits.argmax(1).numpy(), given.task.truth(), best, levels)


def fit_gates(tasks: Sequence[Evidence]) -> Gates:
    mean = evidence_of(tasks).mean(0)
    spread = evidence_of(tasks).std(0).clamp_min(1e-2)
    starts = {name: [START, *[0] * (len(mean[part]) - 1), START] for name, part in COLUMNS.items()}
    tests = {name: torch.tensor(values, requires_grad=True) for name, values in starts.items()}

    def penalty() -> Tensor:
        return DECAY * torch.cat([weights[:-1] for weights in tests.values()]).square().sum()

    maximise(tasks, lambda evidence: Gates(**tests)((evidence - mean) / spread), list(tests.values()), penalty)
    return Gates(**{name: unscaled(tests[name], mean[part], spread[part]) for name, part in COLUMNS.items()})


def rounded(fitted: object) -> dict[str, Any]:
    return {name: values.double().round(decimals=2).tolist() for name, values in vars(fitted).items()}


def choose(evidence_for: Callable[..., list[Evidence]], left_out: str | None) -> dict[str, Any]:
    """The settings, the gates and the calibration that serve the other fields best."""

    def tried(settings: dict[str, float]) -> tuple[float, dict[str, float], list[Evidence], Gates]:
        tasks = [task for task in evidence_for(**settings) if task.field != left_out]
        gates = fit_gates(tasks)
        return mean_score(tasks, gates), settings, tasks, gates

    best = tried({name: values[0] for name, values in CHOICES.items()})
    for name, values in CHOICES.items():
        best = max([best, *(tried(best[1] | {name: value}) for value in values[1:])], key=lambda trial: trial[0])
    _, settings, tasks, gates = best
    return {"settings": settings, "gates": rounded(gates), "calibration": rounded(fit_calibration(tasks, gates))}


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

    whole = choose(evidence_for, None)
    without = {images.name: choose(evidence_for, images.name) for images in fields}
    print(f"On {len(evidence_for(**whole['settings']))} tasks, the settings to ship are {whole['settings']}.")
    print_row("mean score of the tasks", "in the fit", "left out")
    for name, fitted in without.items():
        own = (
            ([t for t in evidence_for(**one["settings"]) if t.field == name], one["gates"]) for one in (whole, fitted)
        )
        print_row(name, *(mean_score(tasks, Gates(**as_tensors(gates, CPU))) for tasks, gates in own))
    save(arguments.out, {name: whole[name] for name in ("gates", "calibration")})
    save(arguments.left_out, without)


if __name__ == "__main__":
    main()
