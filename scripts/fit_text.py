"""Fit the two slopes by which the default head weighs text: on all the fields, and again without each in turn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from evaluation.data_sets import DataSet, every_field, parser, print_row
from evaluation.fitting import Odds, TaskEvidence, evidence_of, maximise, mean_score, save
from torch import Tensor

DECAY = 3e-4  # The penalty on the squared slopes, for evidence of unit size.

# The columns of the evidence.
GATES = 0  # The gates' log-odds.
TEXT = slice(1, 3)  # What text says for the closest class, and against.


def gather_evidence(images: DataSet) -> Iterator[TaskEvidence]:
    for pair in images.distinct_pairs():
        task = images.field_task(pair)
        head = images.head()
        anchor_of, _ = head.fit_evidence(task.task_for(middle=True))
        class_scores, for_the_gates, from_text = head.evidence(head.graph.anchors[anchor_of])
        evidence = torch.cat([head.gates(for_the_gates)[:, None], from_text], 1).cpu()
        closest = class_scores.argmax(1).cpu().numpy()
        yield TaskEvidence(images.name, "scenario", evidence, closest, task.truth())


def with_slopes(slopes: Tensor) -> Odds:
    return lambda evidence: evidence[:, GATES] + evidence[:, TEXT] @ slopes


def fit_slopes(tasks: Sequence[TaskEvidence]) -> Tensor:
    size = evidence_of(tasks)[:, TEXT].square().mean(0).sqrt().clamp_min(1e-4)
    scaled_slopes = torch.zeros(2, requires_grad=True)

    def odds(evidence: Tensor) -> Tensor:
        return with_slopes(scaled_slopes / size)(evidence)

    def penalty() -> Tensor:
        return DECAY * scaled_slopes @ scaled_slopes

    maximise(tasks, odds, [scaled_slopes], penalty)
    return (scaled_slopes / size).detach().round()


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(backbone="auto")
    options.add_argument("--out", type=Path, help="for the fit on all the fields, such as heads/auto/text.json")
    options.add_argument(
        "--left-out", type=Path, help="for the fits without each, such as scripts/evaluation/left_out_text.json"
    )
    options.add_argument("--without", nargs="*", default=[], help="sets that take no part")
    arguments = options.parse_args()

    tasks: list[TaskEvidence] = []
    for images in every_field(arguments, arguments.without):
        tasks.extend(gather_evidence(images))
    whole = fit_slopes(tasks)
    fields = dict.fromkeys(task.field for task in tasks)
    without = {name: fit_slopes([task for task in tasks if task.field != name]) for name in fields}

    print_row("mean score of the tasks", "no slopes", "in the fit", "left out")
    for name, slopes in without.items():
        own = [task for task in tasks if task.field == name]
        scores = [mean_score(own, with_slopes(one)) for one in (torch.zeros(2), whole, slopes)]
        print_row(name, *scores)
    save(arguments.out, {"slopes": whole.tolist()})
    save(arguments.left_out, {name: slopes.tolist() for name, slopes in without.items()})


if __name__ == "__main__":
    main()
