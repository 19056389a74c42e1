"""Fit the two slopes by which the default head weighs text: on all the fields, and again without each in turn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from evaluation.data_sets import DataSet, every_field, parser, print_row
from evaluation.fitting import Evidence, Odds, evidence_of, maximise, mean_score, save
from torch import Tensor

DECAY = 3e-4


def gather_evidence(images: DataSet) -> Iterator[Evidence]:
    """The evidence is the gates' log-odds, and then what text says for and against."""
    for task in map(images.field_task, images.distinct_pairs()):
        head = images.head()
        anchor_of, _ = head.fit_evidence(task.task_for(middle=True))
        fits, evidence, read = head.evidence(head.graph.anchors[anchor_of])
        evidence = torch.cat([head.gates(evidence)[:, None], read], 1).cpu()
        yield Evidence(images.name, "scenario", evidence, fits.argmax(1).cpu().numpy(), task.truth())


def with_slopes(slopes: Tensor) -> Odds:
    return lambda evidence: evidence[:, 0] + evidence[:, 1:] @ slopes


def fit_slopes(tasks: Sequence[Evidence]) -> Tensor:
    scaled = torch.zeros(2, requires_grad=True)
    size = evidence_of(tasks)[:, 1:].square().mean(0).sqrt().clamp_min(1e-4)
    maximise(tasks, lambda evidence: with_slopes(scaled / size)(evidence), [scaled], lambda: DECAY * scaled @ scaled)
    return (scaled / size).detach().round()


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(backbone="auto")
    options.add_argument("--out", type=Path, help="for the fit on all the fields, such as heads/auto/text.json")
    options.add_argument(
        "--left-out", type=Path, help="for the fits without each, such as scripts/evaluation/left_out_text.json"
    )
    options.add_argument("--without", nargs="*", default=[], help="sets that take no part")
    arguments = options.parse_args()
    tasks = [task for images in every_field(arguments, arguments.without) for task in gather_evidence(images)]
    whole = fit_slopes(tasks)
    fields = dict.fromkeys(task.field for task in tasks)
    without = {name: fit_slopes([task for task in tasks if task.field != name]) for name in fields}
    print_row("mean score of the tasks", "no slopes", "in the fit", "left out")
    for name, slopes in without.items():
        own = [task for task in tasks if task.field == name]
        print_row(name, *(mean_score(own, with_slopes(one)) for one in (torch.zeros(2), whole, slopes)))
    save(arguments.out, {"slopes": whole.tolist()})
    save(arguments.left_out, {name: slopes.tolist() for name, slopes in without.items()})


if __name__ == "__main__":
    main()
