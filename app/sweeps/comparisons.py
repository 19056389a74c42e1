"""Tables that compare a sweep's lines: their differences, and the choice among them."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from .cells import Line, Number, Table
from .rows import Row, grouped, headline, line_of, metric_name, seed_means, task_of

_WIDEST = 50  # Points. An interval that reaches further than this each way spans the whole scale.


def paired_interval(differences: np.ndarray) -> float | None:
    """Half the 95% interval of the mean of (tasks, seeds) differences, with both taken as samples.

    The tasks' means and the seeds' means each add their variance, which errs on the wide side. Seeds that change
    nothing then narrow nothing. The degrees of freedom are Satterthwaite's.
    """
    from scipy.special import stdtrit

    samples = [means for means in (differences.mean(0), differences.mean(1)) if len(means) > 1]
    parts = [(means.var(ddof=1) / len(means), len(means) - 1) for means in samples]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0 if parts else None
    return float(stdtrit(variance**2 / sum(part**2 / free for part, free in parts), 0.975) * variance**0.5)


def differences(split: str, runs: Sequence[Row]) -> Table:
    """Each line against the first that has the same backbone, on the tasks and seeds that both have whole."""
    metric = headline(runs)
    note = "Paired over tasks and seeds. An interval that holds 0 shows no effect, and its width what could be hidden."
    header = ["", "against", "difference", "95% interval", "pairs"]
    table = Table(f"{split or 'All classes'}: differences in {metric_name(metric)}", header, notes=[note])
    scored = [run for run in runs if run["scores"].get(metric) is not None and metric != "unknown_share"]
    for alike in grouped(scored, lambda run: run["point"].get("backbone")).values():
        (first, base), *others = (
            (line, {(task_of(run), run["seed"]): run["scores"][metric] for run in mine})
            for line, mine in grouped(alike, line_of).items()
        )
        for line, scores in others:
            both = [key for key in scores if key in base]
            tasks = list(dict.fromkeys(task for task, _ in both))
            seeds = [seed for seed in {seed for _, seed in both} if all((task, seed) in both for task in tasks)]
            if seeds:
                gaps = np.array([[scores[task, seed] - base[task, seed] for seed in seeds] for task in tasks])
                mean, half = gaps.mean(), paired_interval(gaps)
                span = "-" if half is None else f"{max(-100, mean - half):+.1f} to {min(100, mean + half):+.1f}"
                span = "too few tasks or seeds to tell" if half and half > _WIDEST else span
                table.rows.append(Line(line, [first, Number(mean, signed=True), span, str(gaps.size)]))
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
        tasks = len(set(map(task_of, runs)))
        metric = "h_score" if any(run["scores"].get("h_score") is not None for run in runs) else "known_accuracy"
        true, free = {}, {}
        for line, mine in grouped(runs, line_of).items():
            if not mine[0].get("guided") and (agreement := seed_means(mine, "agreement", tasks)):
                free[line] = statistics.fmean(agreement.values())
            if scores := seed_means(mine, metric, tasks):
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
