"""Each method's score under the field conditions, and whether what the default head says of itself is true."""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from evaluation.altered_pictures import Altered
from evaluation.data_sets import DOMAINS, GOOD, POOR, DataSet, parser, print_row
from evaluation.field_tasks import FieldTask, Labelled

from unida.heads.core.findings import Findings
from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.model.model import Model, Predictions
from unida.tasks.conditions import CONDITIONS

EVERY_CONDITION = (*CONDITIONS, "burst", "off-centre")
_UNRELATED_IMAGES = 300  # Of each domain of another set.


@dataclass(frozen=True)
class Outcome:
    score: float
    findings: Findings
    unknown_share: float  # The true one.
    most_in_absent: int  # The most images in a class that the run calls absent.
    grouped: int  # The images that are in a group of unknowns,
    grouped_alike: int  # and those of them that are of their group's commonest class.


def outcome_of(data_set: DataSet, task: FieldTask, method: str) -> Outcome:
    model, predictions = data_set.fit(task, method)
    truth = task.truth()
    predicted = predictions.prediction.cpu().numpy()
    group = predictions.group.cpu().numpy()
    findings = model.head.findings

    grouped_alike = 0
    for number in np.unique(group[group >= 0]):
        _, class_sizes = np.unique(task.target.labels[group == number], return_counts=True)
        grouped_alike += int(class_sizes.max())
    in_absent = [int((predicted == number).sum()) for number in findings.absent_classes or []]
    return Outcome(
        score=overall_score(truth, predicted),
        findings=findings,
        unknown_share=float((truth == UNKNOWN).mean()),
        most_in_absent=max(in_absent, default=0),
        grouped=int((group >= 0).sum()),
        grouped_alike=grouped_alike,
    )


def drawn_tasks(altered: Altered, condition: str, draws: int) -> list[FieldTask]:
    if condition == "burst":
        return [altered.with_a_burst(draw)[0] for draw in range(draws)]
    if condition == "off-centre":
        return [altered.with_subjects_off_centre()[0]]
    if condition == "balanced":  # Every draw would be the same.
        return [altered.task.under(condition, 0)]
    return [altered.task.under(condition, draw) for draw in range(draws)]


def outcomes(data_set: DataSet, method: str, draws: int) -> list[list[Outcome]]:
    """The runs of each condition."""
    pairs = [Altered.of(data_set, pair) for pair in data_set.pairs("opda")]
    runs = []
    for condition in EVERY_CONDITION:
        of_this_condition = []
        for pair in pairs:
            of_this_condition += [outcome_of(data_set, task, method) for task in drawn_tasks(pair, condition, draws)]
        runs.append(of_this_condition)
    return runs


def condition_scores(runs: list[list[Outcome]]) -> list[float]:
    return [statistics.fmean(run.score for run in condition) for condition in runs]


def field_score(data_set: DataSet, draws: int) -> float:
    runs = outcomes(data_set, "auto", draws)
    return statistics.fmean(condition_scores(runs))


def warned_in_words(runs: Sequence[Outcome]) -> str:
    warned = sum(bool(run.findings.warnings) for run in runs)
    return f"{warned} of {len(runs)}"


def range_holds(run: Outcome) -> bool:
    low, high = run.findings.unknown_range
    return low <= run.unknown_share <= high


def print_claims(runs: Sequence[Outcome]) -> None:
    with_a_range = [run for run in runs if run.findings.unknown_range]
    print(f"  runs that give a range for the share of unknowns: {len(with_a_range)}")
    print(f"  the range holds the true share: {sum(map(range_holds, with_a_range))} of {len(with_a_range)}")
    print(f"  the most images in a class called absent: {max(run.most_in_absent for run in runs)}")

    grouped = sum(run.grouped for run in runs)
    alike = sum(run.grouped_alike for run in runs)
    print(f"  grouped images that are of their group's commonest class: {alike / max(1, grouped):.0%}")

    poor = [run for run in runs if run.score < POOR]
    good = [run for run in runs if run.score > GOOD and run.unknown_share < 1]
    nothing_shared = [run for run in runs if run.unknown_share == 1]
    print(f"  warnings under {POOR}: {warned_in_words(poor)}")
    print(f"  warnings over {GOOD}, with some class shared: {warned_in_words(good)}")
    print(f"  warnings with no class shared: {warned_in_words(nothing_shared)}")


def with_named_groups(task: FieldTask, predictions: Predictions) -> FieldTask:
    """The two largest groups become source classes, as with export and --add-source."""
    group = predictions.group.cpu().numpy()
    rows = np.flatnonzero(np.isin(group, [0, 1]))
    names = np.char.add("group ", group[rows].astype(str))
    named = replace(task.target[rows], labels=names)
    return FieldTask(task.source + named, task.target)


def percent_rejected(model: Model, domains: Sequence[Labelled]) -> float:
    shares = []
    for domain in domains:
        predicted = model.predict(domain[:_UNRELATED_IMAGES].array()).prediction
        shares.append(100 * float((predicted == UNKNOWN).float().mean()))
    return statistics.fmean(shares)


def print_unrelated(data_set: DataSet, others: Sequence[Labelled]) -> None:
    """How many images of unrelated domains `predict` rejects."""
    before = []
    after = []
    for task in data_set.field_tasks("opda"):
        model, predictions = data_set.fit(task)
        before.append(percent_rejected(model, others))
        model, _ = data_set.fit(with_named_groups(task, predictions))
        after.append(percent_rejected(model, others))
    for when, shares in (("", before), (", after two groups are added to the source", after)):
        print(f"  other sets' images that predict rejects{when}: {np.mean(shares):.1f}%, at least {min(shares):.1f}%")


def print_set(arguments: argparse.Namespace, name: str) -> list[Outcome]:
    """Print the table of one set, and give the runs of `auto`."""
    data_set = DataSet(arguments, name)
    print(f"\n{data_set.title}")
    headings = [condition.removeprefix("one-").replace("-", " ")[:7] for condition in EVERY_CONDITION]
    print_row("", *headings, "field", width=8)

    runs_of_auto = []
    for method in arguments.methods:
        runs = outcomes(data_set, method, arguments.draws)
        means = condition_scores(runs)
        print_row(method, *means, statistics.fmean(means), width=8)
        if method == "auto":
            runs_of_auto = [run for of_a_condition in runs for run in of_a_condition]

    unrelated = []
    for other in arguments.sets:
        if other != name:
            unrelated += DataSet(arguments, other).labelled()
    if runs_of_auto and unrelated:
        print_unrelated(data_set, unrelated)
    return runs_of_auto


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options.add_argument("--methods", nargs="+", default=["auto", "mlnet", "ovanet", "source-only"])
    options.add_argument("--draws", type=int, default=3)
    arguments = options.parse_args()
    runs = []
    for name in arguments.sets:
        runs += print_set(arguments, name)
    if runs:
        print(f"\nOver auto's {len(runs)} runs:")
        print_claims(runs)


if __name__ == "__main__":
    main()
