"""The charts of a run's report. Each draws a bounded number of marks, whatever the size of the target."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..heads.core.metrics import UNKNOWN, ccr_curve
from .writing import short

_KNOWN = "#2b6cb0"
_UNKNOWN = "#dd6b20"
_NAMED = 40  # More classes than this are not named on a chart.
_POINTS = 1500


def _axes(across: str, up: str, size: tuple[float, float] = (5.2, 3.4)) -> tuple[Figure, Axes]:
    figure = Figure(size)
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up)
    return figure, axes


def score_histogram(scores: np.ndarray, rejected: np.ndarray, threshold: float | None) -> Figure:
    figure, axes = _axes("unknown score", "images", (5.2, 4.4))
    parts = [scores[~rejected], scores[rejected]]
    axes.hist(parts, 50, stacked=True, color=[_KNOWN, _UNKNOWN], label=["known", "unknown"])
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", label="threshold")
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure


def map_places(points: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Where t-SNE puts the source's sample and the target's."""
    from sklearn.manifold import TSNE

    rows = np.concatenate([points["source"], points["target"]]).astype(np.float32)
    # A little noise keeps t-SNE defined when many rows are equal, or only one direction varies.
    rows = np.pad(rows, [(0, 0), (0, 2)])
    rows += np.random.default_rng(0).normal(0, 1e-4, rows.shape).astype(np.float32)
    places = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, angle=0.7, random_state=0).fit_transform(rows)
    return np.split(places, [len(points["source"])])


def true_map(target: np.ndarray, labels: np.ndarray, unknown: np.ndarray) -> Figure:
    names, numbers = np.unique(labels, return_inverse=True)
    colours = colormaps["tab20" if len(names) <= 20 else "turbo"].resampled(max(20, len(names)))(numbers)
    across, up = target.T
    figure, axes = _axes("", "", (5.2, 4.4))
    axes.scatter(across[~unknown], up[~unknown], s=9, c=colours[~unknown], label="shared classes")
    axes.scatter(across[unknown], up[unknown], 14, colours[unknown], marker="x", linewidths=0.8, label="new classes")
    return _as_a_map(figure, target, numbers, names.tolist())


def domain_map(
    source: np.ndarray, target: np.ndarray, points: Mapping[str, np.ndarray], classes: Sequence[str]
) -> Figure:
    labels = points["source_class"]
    predictions = points["target_class"]
    colour = colormaps["tab20"]
    known = predictions != UNKNOWN
    across, up = target.T
    figure, axes = _axes("", "", (5.2, 4.4))
    rings: dict = {"facecolors": "none", "edgecolors": colour(labels % 20), "linewidths": 0.8}
    axes.scatter(source[:, 0], source[:, 1], s=18, label="source", **rings)
    axes.scatter(across[known], up[known], s=9, c=colour(predictions[known] % 20), label="target, known")
    axes.scatter(across[~known], up[~known], s=12, c="black", marker="x", linewidths=0.6, label="target, unknown")
    from_answers = predictions > labels.max()
    places = np.concatenate([source, target[from_answers]])
    labels = np.concatenate([labels, predictions[from_answers]])
    return _as_a_map(figure, places, labels, classes)


def _as_a_map(figure: Figure, places: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Figure:
    """With a legend in place of the axes, and each class's name at the middle of its `places`."""
    axes = figure.axes[0]
    if len(names) <= _NAMED:
        for label in np.unique(labels):
            middle = tuple(np.median(places[labels == label], axis=0))
            axes.annotate(short(names[label]), middle, (0, 7), textcoords="offset points", fontsize=7, ha="center")
    axes.set_axis_off()
    figure.legend(frameon=False, loc="outside lower center", ncols=len(axes.collections))
    return figure


def training_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _axes("step", "weighted loss")
    shown = history[:: max(1, len(history) // 500)]
    for name in [name for name in history[0] if name != "step"]:
        axes.plot([entry["step"] for entry in shown], [entry[name] for entry in shown], label=name)
    axes.legend(frameon=False, ncols=2)
    return figure


def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Figure:
    """`counts` is square, with a row for each true class, so that only right answers lie on the diagonal."""
    side = min(24, max(5.2, 0.14 * len(names) + 1.5))
    figure, axes = _axes("prediction", "truth", (side + 1.2, side))
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    figure.colorbar(image, label="% of the row", shrink=min(1, 5 / side))
    size = min(7, 60 * side / len(names) / 1.4)
    axes.set_xticks(range(len(names)), list(map(short, names)), rotation=90, fontsize=size)
    axes.set_yticks(range(len(names)), list(map(short, names)), fontsize=size)
    if np.count_nonzero(counts) <= _POINTS:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 55 else "black"
            count = str(counts[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=0.8 * size)
    return figure


def ccr_against_fpr(runs: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Figure:
    """For each run's name: the truth, the closest classes and the unknown scores."""
    curves = {name: np.array(ccr_curve(*columns)) for name, columns in runs.items()}
    figure = overlaid(curves, "FPR: unknown images accepted", "CCR: known images accepted and right")
    figure.axes[0].set(xlim=(0, 1), ylim=(0, 1.01))
    return figure


def overlaid(curves: Mapping[str, np.ndarray], across: str, up: str) -> Figure:
    """Each curve is (2, points). A lone one needs no legend."""
    figure, axes = _axes(across, up)
    lines = [
        axes.plot(*curve[:, np.unique(np.linspace(0, curve.shape[1] - 1, _POINTS).astype(int))])[0]
        for curve in curves.values()
    ]
    if len(curves) > 1:
        axes.legend(lines, [short(name, 40) for name in curves], frameon=False)
    return figure


def confidences(truth: np.ndarray, confidence: np.ndarray, scores: np.ndarray) -> Figure:
    figure, axes = _axes("closed-set confidence", "open-set confidence (1 − unknown score)")
    shown = np.random.default_rng(0).permutation(len(truth))[:_POINTS]
    for unknown, colour, label in ((False, _KNOWN, "truly known"), (True, _UNKNOWN, "truly unknown")):
        mine = shown[(truth[shown] == UNKNOWN) == unknown]
        axes.scatter(confidence[mine], 1 - scores[mine], 7, colour, alpha=0.5, linewidths=0, label=label)
    axes.legend(frameon=False)
    return figure
