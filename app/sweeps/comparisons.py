"""Tables that compare configurations: their differences, their likeness to the paper's, and the choice among them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .cells import Number, Table, TableRow
from .choosing import Choice, choose_settings, criterion_in_words
from .published import published_mean
from .rows import (
    UNLABELLED_METRIC,
    RunRow,
    by_configuration,
    count_scored_tasks,
    grouped,
    main_metric,
    metric_name,
    overall_mean,
    score_of,
    task_of,
)

_MOST_HALF_WIDTH = 50  # Points. An interval that reaches further than this each way spans the whole scale.
_LEAST_RANKED = 3  # Any two rows have a rank correlation of 1 or -1.
_TEST_NOTE = (
    "A two-sided paired t-test over tasks and seeds, with Satterthwaite's degrees of freedom and no correction for the "
    "number of rows. An interval that holds 0 shows no effect, and its width what could be hidden. Seeds that change "
    "nothing count once."
)


class PairedTest(NamedTuple):
    half_width: float  # Of the 95% interval of the mean difference.
    p_value: float  # Two-sided, for a mean difference of 0.


def paired_test(differences: np.ndarray) -> PairedTest | None:
    """A paired t-test of (tasks, seeds) differences, or None if they are too few to have a variance.

    Both the tasks and the seeds are taken as samples. Their means each add their variance, which errs on the wide side.
    Seeds that change nothing then narrow nothing. The degrees of freedom are Satterthwaite's.
    """
    from scipy.special import stdtr, stdtrit  # Student's distribution function, and its inverse.

    by_seed = differences.mean(0)
    by_task = differences.mean(1)
    samples = [means for means in (by_seed, by_task) if len(means) > 1]
    variances = [means.var(ddof=1) / len(means) for means in samples]
    variance = sum(variances)
    if not variance:
        are_identical = bool(samples) and not differences.any()
        return PairedTest(half_width=0.0, p_value=1.0) if are_identical else None

    freedom = variance**2 / sum(part**2 / (len(means) - 1) for part, means in zip(variances, samples, strict=True))
    standard_error = variance**0.5
    half_width = stdtrit(freedom, 0.975) * standard_error
    p_value = 2 * stdtr(freedom, -abs(differences.mean()) / standard_error)
    return PairedTest(float(half_width), float(p_value))


def differences(split: str, runs: Sequence[RunRow]) -> Table:
    """Each configuration against the first that has the same backbone."""
    metric = main_metric(runs)
    header = ["", "against", "difference", "95% interval", "p", "pairs"]
    table = Table(f"{split or 'All classes'}: differences in {metric_name(metric)}", header, notes=[_TEST_NOTE])
    if metric == UNLABELLED_METRIC:
        return table

    scored = [run for run in runs if score_of(run, metric) is not None]
    tasks = list(dict.fromkeys(map(task_of, scored)))
    for with_one_backbone in grouped(scored, lambda run: run["point"].get("backbone")).values():
        (first, first_runs), *others = by_configuration(with_one_backbone).items()
        for name, its_runs in others:
            gaps = _paired_differences(its_runs, first_runs, metric, tasks)
            if gaps is not None:
                interval, p_value = _test_in_words(gaps)
                mean = Number(gaps.mean(), signed=True)
                table.rows.append(TableRow(name, [first, mean, interval, p_value, str(gaps.size)]))
    return table


def _paired_differences(
    runs: Sequence[RunRow], baseline: Sequence[RunRow], metric: str, tasks: Sequence[tuple[str, str]]
) -> np.ndarray | None:
    """(tasks, seeds), on the seeds for which both have every task. None if there is no such seed."""
    ours: dict[Any, Any] = {(task_of(run), run["seed"]): score_of(run, metric) for run in runs}
    theirs: dict[Any, Any] = {(task_of(run), run["seed"]): score_of(run, metric) for run in baseline}
    in_both = ours.keys() & theirs.keys()
    shared_seeds = {seed for _, seed in in_both}
    seeds = [seed for seed in shared_seeds if all((task, seed) in in_both for task in tasks)]
    if not seeds:
        return None

    gaps = np.array([[ours[task, seed] - theirs[task, seed] for seed in seeds] for task in tasks])
    of_the_first_seed = gaps[:, :1]
    seeds_change_nothing = (gaps == of_the_first_seed).all()
    return of_the_first_seed if seeds_change_nothing else gaps


def _test_in_words(gaps: np.ndarray) -> tuple[str, str]:
    """The 95% interval and the p-value, as a table shows them."""
    test = paired_test(gaps)
    if test is None:
        return "-", "-"
    p_value = f"{test.p_value:.3f}" if test.p_value >= 0.001 else "<0.001"
    if test.half_width > _MOST_HALF_WIDTH:
        return "too few tasks or seeds to tell", p_value
    low = max(-100, gaps.mean() - test.half_width)
    high = min(100, gaps.mean() + test.half_width)
    return f"{low:+.1f} to {high:+.1f}", p_value


def against_the_paper(splits: Mapping[str, Sequence[RunRow]]) -> Table:
    """For each split, how closely the configurations that the MLNet paper also has follow its figures."""
    note = (
        "Over the rows that the MLNet paper also has: Spearman's correlation of their means with the published ones, "
        "and the mean distance from those."
    )
    table = Table("Likeness to the published table", ["", "rows", "rank correlation", "mean error"], notes=[note])
    for split, runs in splits.items():
        metric = main_metric(runs)
        tasks = count_scored_tasks(runs)
        ours = []
        theirs = []
        for its_runs in by_configuration(run for run in runs if run["published"]).values():
            published = published_mean(its_runs[0]["published"]["name"], split, tasks)
            mean = overall_mean(its_runs, metric, tasks)
            if published and mean is not None:
                ours.append(mean)
                theirs.append(published)
        if len(set(theirs)) >= _LEAST_RANKED:
            mean_error = float(np.abs(np.subtract(ours, theirs)).mean())
            table.rows.append(TableRow(split, [str(len(ours)), _rank_correlation(ours, theirs), Number(mean_error)]))
    return table


def choices(splits: Mapping[str, Sequence[RunRow]]) -> Table:
    """For each method with several settings, the best by the target's labels and by the label-free criterion."""
    header = ["", "oracle choice", "its score", "label-free choice", "its score", "rank correlation"]
    table = Table("Choosing each method's setting", header)
    names_the_split = len(splits) > 1
    doubts = []
    for split, runs in splits.items():
        for choice in choose_settings(runs):
            if choice.has_alternatives:
                name = f"{choice.method}, {split}" if names_the_split else choice.method
                table.rows.append(TableRow(name, _beside_the_oracle(choice, runs)))
                doubts += [f"{split}: {doubt}" if names_the_split else doubt for doubt in choice.doubts()]

    if table.rows:
        any_runs = next(iter(splits.values()))
        table.notes = [
            f"The label-free choice is by {criterion_in_words(any_runs)}, averaged over tasks and seeds. The score is "
            "that of the split's own table, and the correlation is Spearman's, between that score and the criterion.",
            *doubts,
        ]
    return table


def _beside_the_oracle(choice: Choice, runs: Sequence[RunRow]) -> list[Number | str]:
    """The cells of one row of `choices`. `runs` are all of the split's."""
    metric = main_metric(runs)
    tasks = count_scored_tasks(runs)
    scores = {}
    for name, its_runs in choice.configurations.items():
        mean = overall_mean(its_runs, metric, tasks)
        if metric != UNLABELLED_METRIC and mean is not None:
            scores[name] = mean

    oracle = max(scores, key=lambda name: scores[name], default="-")
    chosen = choice.chosen if choice.tells_any_apart else "cannot tell"
    with_both = [name for name in choice.values if name in scores]
    correlation = _rank_correlation([scores[name] for name in with_both], [choice.values[name] for name in with_both])
    return [
        choice.setting(oracle),
        Number(scores.get(oracle)),
        choice.setting(chosen),
        Number(scores.get(chosen)),
        correlation,
    ]


def _rank_correlation(first: list[float], second: list[float]) -> str:
    from scipy.stats import spearmanr

    both_vary = len(set(first)) > 1 and len(set(second)) > 1
    if len(first) < _LEAST_RANKED or not both_vary:
        return "-"
    return f"{spearmanr(first, second).statistic:.2f}"
