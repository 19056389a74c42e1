"""Tables that compare a sweep's lines: their differences, their likeness to the paper's, and the choice among them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .cells import Line, Number, Table
from .published import published_mean
from .rows import OWN, Row, grouped, headline, line_of, metric_name, score_of, scored_tasks, seed_means, task_of

_WIDEST = 50  # Points. An interval that reaches further than this each way spans the whole scale.
_LEAST_RANKED = 3
_TEST = (
    "A two-sided paired t-test over tasks and seeds, with Satterthwaite's degrees of freedom and no correction for the "
    "number of rows. An interval that holds 0 shows no effect, and its width what could be hidden."
)


def paired_test(differences: np.ndarray) -> tuple[float, float] | None:
    """Half the 95% interval of the mean of (tasks, seeds) differences, and the two-sided p-value of a mean of 0.

    It is a paired t-test with both tasks and seeds taken as samples. Their means each add their variance, which errs on
    the wide side. Seeds that change nothing then narrow nothing. The degrees of freedom are Satterthwaite's.
    """
    from scipy.special import stdtr, stdtrit

    samples = [means for means in (differences.mean(0), differences.mean(1)) if len(means) > 1]
    parts = [(means.var(ddof=1) / len(means), len(means) - 1) for means in samples]
    if not (variance := sum(part for part, _ in parts)):
        return (0.0, float(not differences.mean())) if parts else None
    freedom, error = variance**2 / sum(part**2 / free for part, free in parts), variance**0.5
    return float(stdtrit(freedom, 0.975) * error), float(2 * stdtr(freedom, -abs(differences.mean()) / error))


def differences(split: str, runs: Sequence[Row]) -> Table:
    """Each line against the first that has the same backbone, on the seeds for which both have every task."""
    metric = headline(runs)
    header = ["", "against", "difference", "95% interval", "p", "pairs"]
    table = Table(f"{split or 'All classes'}: differences in {metric_name(metric)}", header, notes=[_TEST])
    scored = [run for run in runs if score_of(run, metric) is not None and metric != "unknown_share"]
    tasks = list(dict.fromkeys(map(task_of, scored)))
    for alike in grouped(scored, lambda run: run["point"].get("backbone")).values():
        lines: dict[str, dict[Any, Any]] = {
            line: {(task_of(run), run["seed"]): score_of(run, metric) for run in mine}
            for line, mine in grouped(alike, line_of).items()
        }
        (first, base), *others = lines.items()
        for line, scores in others:
            both = scores.keys() & base.keys()
            seeds = [seed for seed in {seed for _, seed in both} if all((task, seed) in both for task in tasks)]
            if seeds:
                gaps = np.array([[scores[task, seed] - base[task, seed] for seed in seeds] for task in tasks])
                span, p = _interval_and_p(gaps)
                table.rows.append(Line(line, [first, Number(gaps.mean(), signed=True), span, p, str(gaps.size)]))
    return table


def _interval_and_p(gaps: np.ndarray) -> tuple[str, str]:
    if (test := paired_test(gaps)) is None:
        return "-", "-"
    mean, (half, p) = gaps.mean(), test
    span = f"{max(-100, mean - half):+.1f} to {min(100, mean + half):+.1f}"
    return "too few tasks or seeds to tell" if half > _WIDEST else span, f"{p:.3f}" if p >= 0.001 else "<0.001"


def against_the_paper(splits: Mapping[str, Sequence[Row]]) -> Table:
    """For each split, how closely the lines that the paper also has follow its figures."""
    note = (
        "Over the rows that the MLNet paper also has: Spearman's correlation of their means with the published ones, "
        "and the mean distance from those."
    )
    table = Table("Likeness to the published table", ["", "rows", "rank correlation", "mean error"], notes=[note])
    for split, runs in splits.items():
        metric, tasks = headline(runs), scored_tasks(runs)
        ours, theirs = [], []
        for mine in grouped((run for run in runs if run["published"]), line_of).values():
            published = published_mean(mine[0]["published"]["name"], split, tasks)
            means = seed_means(mine, metric, tasks)
            if published and means:
                ours.append(statistics.fmean(means.values()))
                theirs.append(published)
        if len(set(theirs)) >= _LEAST_RANKED:
            error = float(np.abs(np.subtract(ours, theirs)).mean())
            table.rows.append(Line(split, [str(len(ours)), _rank_correlation(ours, theirs), Number(error)]))
    return table


def choices(splits: Mapping[str, Sequence[Row]]) -> Table:
    """For each split, the best line by the target's labels and by the label-free criterion."""
    header = ["", "oracle choice", "its score", "label-free choice", "its score", "rank correlation"]
    note = "Score: H, or known accuracy where there are no unknowns. Label-free: agreement with the default head."
    table = Table(
        "Choosing among the variants",
        header,
        notes=[
            note,
            "The oracle chooses among all rows. The label-free choice and Spearman's rank correlation leave out "
            "auto and recovery, which agree with that head by design.",
        ],
    )
    for split, runs in splits.items():
        tasks, labelled = len(set(map(task_of, runs))), scored_tasks(runs)
        true, free = {}, {}
        for line, mine in grouped(runs, line_of).items():
            if not mine[0]["guided"] and (agreement := seed_means(mine, "agreement", tasks)):
                free[line] = statistics.fmean(agreement.values())
            if scores := seed_means(mine, OWN, labelled):
                true[line] = statistics.fmean(scores.values())
        if len(free) < 2 and len(true) < 2:
            continue
        chosen = max(free, key=free.__getitem__) if len(free) > 1 else "-"
        best = max(true, key=true.__getitem__, default="-")
        both = [line for line in free if line in true]
        shown = [Number(true.get(line)) for line in (best, chosen)]
        correlation = _rank_correlation([true[line] for line in both], [free[line] for line in both])
        table.rows.append(Line(split or "All classes", [best, shown[0], chosen, shown[1], correlation]))
    return table


def _rank_correlation(first: list[float], second: list[float]) -> str:
    from scipy.stats import spearmanr

    varies = len(first) > 2 and len(set(first)) > 1 and len(set(second)) > 1
    return f"{spearmanr(first, second).statistic:.2f}" if varies else "-"
