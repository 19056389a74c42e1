"""Tables that compare a sweep's lines: their differences, their likeness to the paper's, and the choice among them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .cells import Line, Number, Table
from .choosing import Choice, choose_settings, criterion_in_words
from .published import published_mean
from .rows import Row, grouped, headline, line_of, metric_name, score_of, scored_tasks, seed_means, task_of

_WIDEST = 50  # Points. An interval that reaches further than this each way spans the whole scale.
_LEAST_RANKED = 3
_TEST = (
    "A two-sided paired t-test over tasks and seeds, with Satterthwaite's degrees of freedom and no correction for the "
    "number of rows. An interval that holds 0 shows no effect, and its width what could be hidden. Seeds that change "
    "nothing count once."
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
        return (0.0, 1.0) if parts and not differences.any() else None
    freedom = variance**2 / sum(part**2 / free for part, free in parts)
    error = variance**0.5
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
                if (gaps == gaps[:, :1]).all():
                    gaps = gaps[:, :1]
                span, p = _interval_and_p(gaps)
                table.rows.append(Line(line, [first, Number(gaps.mean(), signed=True), span, p, str(gaps.size)]))
    return table


def _interval_and_p(gaps: np.ndarray) -> tuple[str, str]:
    if (test := paired_test(gaps)) is None:
        return "-", "-"
    mean = gaps.mean()
    (half, p) = test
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
        metric = headline(runs)
        tasks = scored_tasks(runs)
        ours = []
        theirs = []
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
    """For each method with several settings, the best by the target's labels and by the label-free criterion."""
    header = ["", "oracle choice", "its score", "label-free choice", "its score", "rank correlation"]
    table = Table("Choosing each method's setting", header)
    doubts = []
    for split, runs in splits.items():
        for choice in choose_settings(runs):
            if len(choice.lines) > 1:
                name = f"{choice.method}, {split}" if len(splits) > 1 else choice.method
                table.rows.append(Line(name, _beside_the_oracle(choice, runs)))
                doubts += [f"{split}: {doubt}" if len(splits) > 1 else doubt for doubt in choice.doubts()]
    if table.rows:
        criterion = criterion_in_words(next(iter(splits.values())))
        table.notes = [
            f"The label-free choice is by {criterion}, averaged over tasks and seeds. The score is that of the split's "
            "own table, and the correlation is Spearman's, between that score and the criterion.",
            *doubts,
        ]
    return table


def _beside_the_oracle(choice: Choice, runs: Sequence[Row]) -> list[Number | str]:
    metric = headline(runs)
    tasks = scored_tasks(runs)
    scores = {}
    for line, mine in choice.lines.items():
        if metric != "unknown_share" and (means := seed_means(mine, metric, tasks)):
            scores[line] = statistics.fmean(means.values())
    best = max(scores, key=scores.__getitem__, default="-")
    chosen = choice.chosen if choice.tells_any_apart else "cannot tell"
    both = [line for line in choice.values if line in scores]
    correlation = _rank_correlation([scores[line] for line in both], [choice.values[line] for line in both])
    return [
        choice.setting(best),
        Number(scores.get(best)),
        choice.setting(chosen),
        Number(scores.get(chosen)),
        correlation,
    ]


def _rank_correlation(first: list[float], second: list[float]) -> str:
    from scipy.stats import spearmanr

    varies = len(first) > 2 and len(set(first)) > 1 and len(set(second)) > 1
    return f"{spearmanr(first, second).statistic:.2f}" if varies else "-"
