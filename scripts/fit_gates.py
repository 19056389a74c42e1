"""Choose the default head's settings and fit its weights: on all the fields, and again without each in turn."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from evaluation.calibrating import ScoredTask, fit_calibration
from evaluation.data_sets import every_field, parser, print_row
from evaluation.fitting import evidence_of, maximise, mean_score, save, unscaled
from evaluation.practice_tasks import Practice, practice
from torch import Tensor
from torch.nn.functional import pad

from unida.heads.auto.gates import COLUMNS, Gates, as_tensors
from unida.heads.auto.head import Auto
from unida.heads.auto.settings import AutoSettings

# Each setting starts at its first value, and takes another if that scores higher.
CHOICES: dict[str, list[float]] = {"middle": [0.75, 1.0], "width": [96, 128]}
START = 2.0  # Each test's first weight and its intercept, for standardised evidence. The others start at zero.
DECAY = 1e-4  # The penalty on the squared weights of standardised evidence.
BEST = 12  # Of each image's classes. The others have next to no probability.
NO_CLASS = -30  # A relative score that has no probability, which fills up where a task has fewer classes.
CPU = torch.device("cpu")

Survey = Callable[..., list[ScoredTask]]  # From settings, as keywords, to the evidence of every task.


class Attempt(NamedTuple):
    """The gates that were fitted under some settings, and their mean score."""

    settings: dict[str, float]
    tasks: list[ScoredTask]
    gates: Gates
    score: float


def gather_evidence(field: str, given: Practice, settings: Mapping[str, Any]) -> ScoredTask:
    head = Auto(AutoSettings(**settings), CPU)
    anchor_of, _ = head.fit_evidence(given.task.task_for(head.settings.middle > 0))
    class_scores, evidence, _ = head.evidence(head.graph.anchors[anchor_of])
    relative_scores = pad(class_scores / head.matches.clear, (0, BEST), value=NO_CLASS)
    return ScoredTask(
        field=field,
        kind=given.kind,
        evidence=evidence,
        closest=class_scores.argmax(1).numpy(),
        truth=given.task.truth(),
        best_scores=relative_scores.topk(BEST).values,
        clear_level=head.matches.clear,
        spread=head.matches.spread,
        domain_gap=head.task_values.domain_gap,
    )


def fit_gates(tasks: Sequence[ScoredTask]) -> Gates:
    table = evidence_of(tasks)
    mean = table.mean(0)
    spread = table.std(0).clamp_min(1e-2)
    tests = {name: starting_weights(len(columns)) for name, columns in COLUMNS.items()}

    def odds(evidence: Tensor) -> Tensor:
        return Gates(**tests)((evidence - mean) / spread)

    def penalty() -> Tensor:
        return DECAY * torch.cat([weights[:-1] for weights in tests.values()]).square().sum()

    maximise(tasks, odds, list(tests.values()), penalty)
    return Gates(**{name: unscaled(tests[name], mean[columns], spread[columns]) for name, columns in COLUMNS.items()})


def starting_weights(columns: int) -> Tensor:
    weights = torch.zeros(columns + 1)
    weights[0] = START
    weights[-1] = START
    return weights.requires_grad_()


def choose(survey: Survey, left_out: str | None) -> dict[str, Any]:
    """The settings, the gates and the calibration that serve the other fields best, in the form of left_out.json."""

    def attempt(settings: dict[str, float]) -> Attempt:
        tasks = [task for task in survey(**settings) if task.field != left_out]
        gates = fit_gates(tasks)
        return Attempt(settings, tasks, gates, mean_score(tasks, gates))

    best = attempt({name: values[0] for name, values in CHOICES.items()})
    for name, values in CHOICES.items():
        for value in values[1:]:
            other = attempt(best.settings | {name: value})
            if other.score > best.score:
                best = other

    calibration = fit_calibration(best.tasks, best.gates)
    return {"settings": best.settings, "gates": rounded(best.gates), "calibration": rounded(calibration)}


def rounded(fitted: object) -> dict[str, Any]:
    return {name: values.double().round(decimals=2).tolist() for name, values in vars(fitted).items()}


def score_on(field: str, chosen: Mapping[str, Any], survey: Survey) -> float:
    """The mean score of one field's tasks, under what `choose` gave."""
    tasks = [task for task in survey(**chosen["settings"]) if task.field == field]
    return mean_score(tasks, Gates(**as_tensors(chosen["gates"], CPU)))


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
    def survey(**settings: float) -> list[ScoredTask]:
        print(f"Surveying the tasks with {settings}", file=sys.stderr, flush=True)
        tasks = []
        for images in fields:
            for given in practice(images, arguments.splits):
                tasks.append(gather_evidence(images.name, given, settings))
        return tasks

    whole = choose(survey, None)
    without = {images.name: choose(survey, images.name) for images in fields}

    print(f"On {len(survey(**whole['settings']))} tasks, the settings to ship are {whole['settings']}.")
    print_row("mean score of the tasks", "in the fit", "left out")
    for name, left_out in without.items():
        print_row(name, score_on(name, whole, survey), score_on(name, left_out, survey))
    save(arguments.out, {name: whole[name] for name in ("gates", "calibration")})
    save(arguments.left_out, without)


if __name__ == "__main__":
    main()
