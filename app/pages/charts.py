"""The charts of a run's report. Each draws a bounded number of points, whatever the size of the target."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..heads.core.metrics import UNKNOWN, ccr_curve
from .writing import short

_KNOWN_COLOUR = "#2b6cb0"
_UNKNOWN_COLOUR = "#dd6b20"
_PALETTE_SIZE = 20  # The colours in matplotlib's tab20.
_USUAL_SIZE = (5.2, 3.4)  # Inches.
_TALL_SIZE = (5.2, 4.4)  # With room for a legend below.
_MOST_NAMED = 40  # The names of more classes would hide a map.

# A chart is embedded as an SVG, which grows with each point or number in it.
_MOST_POINTS = 1500
_LOSS_POINTS = 500


def _axes(x_label: str, y_label: str, size: tuple[float, float] = _USUAL_SIZE) -> tuple[Figure, Axes]:
    figure = Figure(size)
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure, axes


def score_histogram(scores: np.ndarray, rejected: np.ndarray, threshold: float | None) -> Figure:
    figure, axes = _axes("unknown score", "images", _TALL_SIZE)
    parts = [scores[~rejected], scores[rejected]]
    axes.hist(parts, bins=50, stacked=True, color=[_KNOWN_COLOUR, _UNKNOWN_COLOUR], label=["known", "unknown"])
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", label="threshold")
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure


def map_places(points: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Give where t-SNE puts the source's sample and the target's, each as (images, 2)."""
    from sklearn.manifold import TSNE

    rows = np.concatenate([points["source"], points["target"]]).astype(np.float32)
    # A little noise keeps t-SNE defined when many rows are equal, or only one direction varies.
    rows = np.pad(rows, [(0, 0), (0, 2)])
    rows += np.random.default_rng(0).normal(0, 1e-4, rows.shape).astype(np.float32)
    perplexity = min(30, (len(rows) - 1) / 3)  # scikit-learn's default, or less if there are too few neighbours.
    tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.7, random_state=0)  # Quicker and rougher than its default.
    places = tsne.fit_transform(rows)
    return np.split(places, [len(points["source"])])


def true_map(target: np.ndarray, labels: np.ndarray, unknown: np.ndarray) -> Figure:
    """Draw the `target`'s places, (images, 2), by their true `labels`. The mask `unknown` is true in new classes."""
    names, numbers = np.unique(labels, return_inverse=True)
    colour_map = colormaps["tab20" if len(names) <= _PALETTE_SIZE else "turbo"]
    colours = colour_map.resampled(max(_PALETTE_SIZE, len(names)))(numbers)
    x, y = target.T
    figure, axes = _axes("", "", _TALL_SIZE)
    axes.scatter(x[~unknown], y[~unknown], s=9, c=colours[~unknown], label="shared classes")
    axes.scatter(x[unknown], y[unknown], s=14, c=colours[unknown], marker="x", linewidths=0.8, label="new classes")
    return _as_a_map(figure, target, numbers, names.tolist())


def domain_map(
    source: np.ndarray, target: np.ndarray, points: Mapping[str, np.ndarray], classes: Sequence[str]
) -> Figure:
    """Draw the places of both domains, each (images, 2): the source by its labels and the target by its predictions."""
    labels = points["source_class"]
    predictions = points["target_class"]
    known = predictions != UNKNOWN
    palette = colormaps["tab20"]
    source_colours = palette(labels % _PALETTE_SIZE)
    known_colours = palette(predictions[known] % _PALETTE_SIZE)

    x, y = target.T
    figure, axes = _axes("", "", _TALL_SIZE)
    rings: dict = {"facecolors": "none", "edgecolors": source_colours, "linewidths": 0.8}
    axes.scatter(source[:, 0], source[:, 1], s=18, label="source", **rings)
    axes.scatter(x[known], y[known], s=9, c=known_colours, label="target, known")
    axes.scatter(x[~known], y[~known], s=12, c="black", marker="x", linewidths=0.6, label="target, unknown")

    # A class that answers brought has no source images, so its name goes among its target images.
    in_new_class = predictions > labels.max()
    named_places = np.concatenate([source, target[in_new_class]])
    named_labels = np.concatenate([labels, predictions[in_new_class]])
    return _as_a_map(figure, named_places, named_labels, classes)


def _as_a_map(figure: Figure, places: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Figure:
    """Put a legend in place of the axes, and each class's name at the middle of its `places`."""
    axes = figure.axes[0]
    if len(names) <= _MOST_NAMED:
        for label in np.unique(labels):
            middle = tuple(np.median(places[labels == label], axis=0))
            axes.annotate(short(names[label]), middle, (0, 7), textcoords="offset points", fontsize=7, ha="center")
    axes.set_axis_off()
    figure.legend(frameon=False, loc="outside lower center", ncols=len(axes.collections))
    return figure


def training_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _axes("step", "weighted loss")
    shown = history[:: max(1, len(history) // _LOSS_POINTS)]
    losses = [name for name in history[0] if name != "step"]
    for loss in losses:
        axes.plot([entry["step"] for entry in shown], [entry[loss] for entry in shown], label=loss)
    axes.legend(frameon=False, ncols=2)
    return figure


def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Figure:
    """`counts` is square, with a row for each true class, so that only right answers lie on the diagonal."""
    inches = min(24, max(5.2, 0.14 * len(names) + 1.5))
    figure, axes = _axes("prediction", "truth", (inches + 1.2, inches))
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    figure.colorbar(image, label="% of the row", shrink=min(1, 5 / inches))

    font_size = min(7, 60 * inches / len(names) / 1.4)
    tick_labels = [short(name) for name in names]
    axes.set_xticks(range(len(names)), tick_labels, rotation=90, fontsize=font_size)
    axes.set_yticks(range(len(names)), tick_labels, fontsize=font_size)
    if np.count_nonzero(counts) <= _MOST_POINTS:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 55 else "black"
            count = str(counts[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=0.8 * font_size)
    return figure


def ccr_against_fpr(runs: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Figure:
    """Draw a curve for each run, from its images' true classes, closest classes and unknown scores."""
    curves = {name: np.array(ccr_curve(*columns)) for name, columns in runs.items()}
    figure = overlaid(curves, "FPR: unknown images accepted", "CCR: known images accepted and right")
    figure.axes[0].set(xlim=(0, 1), ylim=(0, 1.01))
    return figure


def overlaid(curves: Mapping[str, np.ndarray], x_label: str, y_label: str) -> Figure:
    """Draw the curves, each (2, points), on one pair of axes. A lone one needs no legend."""
    figure, axes = _axes(x_label, y_label)
    lines = []
    for x, y in curves.values():
        shown = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int))
        lines += axes.plot(x[shown], y[shown])
    if len(curves) > 1:
        axes.legend(lines, [short(name, 40) for name in curves], frameon=False)
    return figure


def confidences(truth: np.ndarray, confidence: np.ndarray, scores: np.ndarray) -> Figure:
    """Draw a sample of the images by their closed-set `confidence` and their unknown `scores`."""
    figure, axes = _axes("closed-set confidence", "open-set confidence (1 − unknown score)")
    shown = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    is_unknown = truth[shown] == UNKNOWN
    for rows, colour, label in (
        (shown[~is_unknown], _KNOWN_COLOUR, "truly known"),
        (shown[is_unknown], _UNKNOWN_COLOUR, "truly unknown"),
    ):
        axes.scatter(confidence[rows], 1 - scores[rows], s=7, c=colour, alpha=0.5, linewidths=0, label=label)
    axes.legend(frameon=False)
    return figure
