"""Which networks and image sizes --backbone auto should join, and what that choice scores on a field left out of it.

Every join of the SIZES is scored by its transfer score. The sizes are those at which the slowest join still takes only
about half the work of the three networks in full.
"""

import itertools
import statistics
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from evaluation.data_sets import DataSet, parser, print_row, subfolders, with_changes
from transfer_score import Outcome

from unida.extract.backbones.backbones import DEFAULT_BACKBONE, TEXT_BACKBONE

SIZES = {DEFAULT_BACKBONE: (128, 160), "facebook/dinov2-small": (112,), TEXT_BACKBONE: (128, 160)}
_TITLE_WIDTH = 38  # That of a join of all three.

Join = dict[str, int]  # The size of each backbone's images.


def joins() -> Iterator[Join]:
    """Each backbone takes part at one of its sizes, or not at all."""
    for sizes in itertools.product(*([None, *of_one] for of_one in SIZES.values())):
        join = {name: size for name, size in zip(SIZES, sizes, strict=True) if size}
        if join:
            yield join


def title_of(join: Join) -> str:
    return " + ".join(f"{name.rpartition('/')[2][:6]} {size}" for name, size in join.items())


def transfer_scores(join: Join, arguments: Namespace) -> list[float]:
    """One for each field."""
    joined = with_changes(arguments, backbone="+".join(join))
    scores = []
    for folder in subfolders(arguments.data):
        data_set = DataSet(joined, folder.name, folder=folder, sizes=join)
        tasks = map(data_set.field_task, data_set.distinct_pairs())
        scores.append(statistics.fmean(Outcome.of(data_set, task).score for task in tasks))
    return scores


def left_out_score(scores: np.ndarray) -> float:
    """The mean of the (joins, fields) scores, when each field takes the join that is best on the others."""
    on_the_others = scores.sum(1, keepdims=True) - scores
    chosen = on_the_others.argmax(0)
    return float(scores[chosen, np.arange(len(chosen))].mean())


def main() -> None:
    arguments = parser(__doc__, "a folder of pairs").parse_args()
    print_row("transfer score".ljust(_TITLE_WIDTH), *(folder.name for folder in subfolders(arguments.data)), "mean")
    rows = []
    for join in joins():
        rows.append(transfer_scores(join, arguments))
        print_row(title_of(join).ljust(_TITLE_WIDTH), *rows[-1], statistics.fmean(rows[-1]))

    scores = np.array(rows)
    print()
    print_row("the best join (an oracle)", scores.mean(1).max())
    print_row("chosen without each field", left_out_score(scores))


if __name__ == "__main__":
    main()
