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


@dataclass(frozen=True)
class Outcome:
    score: float
    findings: Findings
    share: float  # The true share of unknowns.
    most_in_absent: int
    grouped: list[int]  # The grouped unknowns, and those of them that are of their group's commonest class.


def outcome(task: FieldTask, model: Model, predictions: Predictions) -> Outcome:
    truth = task.truth()
    predicted = predictions.prediction.cpu().numpy()
    group = predictions.group.cpu().numpy()
    findings = model.head.findings
    alike = 0
    for number in np.unique(group[group >= 0]).tolist():
        alike += int(np.unique(task.target.labels[group == number], return_counts=True)[1].max())
    in_absent = max((int((predicted == number).sum()) for number in findings.absent_classes or []), default=0)
    share = float((truth == UNKNOWN).mean())
    return Outcome(overall_score(truth, predicted), findings, share, in_absent, [int((group >= 0).sum()), alike])


def drawn_tasks(altered: Altered, condition: str, draws: int) -> list[FieldTask]:
    if condition == "burst":
        return [altered.with_a_burst(draw)[0] for draw in range(draws)]
    if condition == "off-centre":
        return [altered.with_subjects_off_centre()[0]]
    return [altered.task.under(condition, draw) for draw in range(1 if condition == "balanced" else draws)]


def outcomes(images: DataSet, method: str, draws: int) -> list[list[Outcome]]:
    """The runs of each condition."""
    pairs = [Altered.of(images, pair) for pair in images.pairs("opda")]
    runs = []
    for condition in EVERY_CONDITION:
        drawn = (task for pair in pairs for task in drawn_tasks(pair, condition, draws))
        runs.append([outcome(task, *images.fit(task, method)) for task in drawn])
    return runs


def condition_scores(runs: list[list[Outcome]]) -> list[float]:
    return [statistics.fmean(run.score for run in condition) for condition in runs]


def field_score(images: DataSet, draws: int) -> float:
    return statistics.fmean(condition_scores(outcomes(images, "auto", draws)))


def share_of(flags: Sequence[object]) -> str:
    return f"{sum(map(bool, flags))} of {len(flags)}"


def print_claims(runs: Sequence[Outcome]) -> None:
    ranges = [(run.findings.unknown_range, run.share) for run in runs if run.findings.unknown_range]
    grouped, alike = np.sum([run.grouped for run in runs], axis=0)
    print(f"  runs that give a range for the share of unknowns: {len(ranges)}")
    print(f"  the range holds the true share: {share_of([low <= true <= high for (low, high), true in ranges])}")
    print(f"  the most images in a class called absent: {max(run.most_in_absent for run in runs)}")
    print(f"  grouped images that are of their group's commonest class: {alike / max(1, grouped):.0%}")
    print(f"  warnings under {POOR}: {share_of([run.findings.warnings for run in runs if run.score < POOR])}")
    good = [run for run in runs if run.score > GOOD and run.share < 1]
    print(f"  warnings over {GOOD}, with some class shared: {share_of([run.findings.warnings for run in good])}")
    print(f"  warnings with no class shared: {share_of([run.findings.warnings for run in runs if run.share == 1])}")


def with_named_groups(task: FieldTask, predictions: Predictions) -> FieldTask:
    """The two largest groups become source classes, as with export and --add-source."""
    rows = np.flatnonzero(np.isin(predictions.group.cpu().numpy(), [0, 1]))
    named = replace(task.target[rows], labels=np.char.add("group ", predictions.group[rows].cpu().numpy().astype(str)))
    return FieldTask(task.source + named, task.target)


def print_unrelated(images: DataSet, others: Sequence[Labelled]) -> None:
    def rejected(model: Model) -> float:
        found = (model.predict(other[:300].array()).prediction for other in others)
        return statistics.fmean(100 * float((prediction == UNKNOWN).float().mean()) for prediction in found)

    shares = []
    for task in map(images.field_task, images.pairs("opda")):
        model, predictions = images.fit(task)
        shares.append((rejected(model), rejected(images.fit(with_named_groups(task, predictions))[0])))
    for title, column in zip(("", ", after two groups are added to the source"), np.transpose(shares), strict=True):
        print(f"  other sets' images that predict rejects{title}: {column.mean():.1f}%, at least {column.min():.1f}%")


def field_row(images: DataSet, method: str, draws: int) -> list[Outcome]:
    runs = outcomes(images, method, draws)
    means = condition_scores(runs)
    print_row(method, *means, statistics.fmean(means), width=8)
    return [run for condition in runs for run in condition]


def report(arguments: argparse.Namespace, name: str) -> list[Outcome]:
    images = DataSet(arguments, name)
    own = []
    print(f"\n{images.title}")
    print_row(
        "", *(condition.removeprefix("one-").replace("-", " ")[:7] for condition in EVERY_CONDITION), "field", width=8
    )
    for method in arguments.methods:
        runs = field_row(images, method, arguments.draws)
        own = runs if method == "auto" else own
    others = [domain for other in arguments.sets if other != name for domain in DataSet(arguments, other).labelled()]
    if own and others:
        print_unrelated(images, others)
    return own


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options.add_argument("--methods", nargs="+", default=["auto", "mlnet", "ovanet", "source-only"])
    options.add_argument("--draws", type=int, default=3)
    arguments = options.parse_args()
    if runs := [run for name in arguments.sets for run in report(arguments, name)]:
        print(f"\nOver auto's {len(runs)} runs:")
        print_claims(runs)


if __name__ == "__main__":
    main()
