"""The default head on what ordinary targets hold, and whether its confidence is true, in every field."""

from collections import Counter

import numpy as np
from evaluation.altered_pictures import BURSTS, FRAMES, Altered
from evaluation.answering import Fitted
from evaluation.data_sets import DataSet, every_field, parser, print_table
from evaluation.field_tasks import Labelled

from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.model.model import Predictions

SURE = 0.9


def percent(flags: list[np.ndarray]) -> float:
    """Not a number if there are none."""
    joined = np.concatenate([np.empty(0), *flags])
    return 100 * joined.mean() if len(joined) else np.nan


def largest_class(images: DataSet) -> Labelled:
    domain = images.labelled()[0]
    return domain.of([Counter(domain.labels.tolist()).most_common(1)[0][0]])


def pictures_row(images: DataSet, foreign: Labelled) -> list[float]:
    """`foreign` is a class of another field."""
    kept = []
    plain = []
    moved = []
    empty = []
    far = []
    for altered in (Altered.of(images, pair) for pair in images.pairs("opda")):
        truth = altered.task.truth()
        before = images.fit(altered.task)[1]
        for task, row in map(altered.with_a_burst, range(BURSTS)):
            if before.prediction[row] == truth[row]:
                kept.append(images.fit(task)[1].prediction[-FRAMES:].cpu().numpy() == truth[row])
        task, rows = altered.with_subjects_off_centre()
        rows = rows[truth[rows] != UNKNOWN]
        plain.append(before.scores.closest.cpu().numpy()[rows] == truth[rows])
        moved.append(images.fit(task)[1].scores.closest.cpu().numpy()[rows] == truth[rows])
        for found, new in ((far, foreign), (empty, altered.empty_frames())):
            task = altered.with_a_big_new_class(new)
            found.append(images.fit(task)[1].prediction.cpu().numpy()[task.truth() == UNKNOWN] == UNKNOWN)
    return list(map(percent, (kept, plain, moved, far, empty)))


def confidence_row(truths: list[np.ndarray], runs: list[Predictions]) -> list[float]:
    """Over the images that have no answer."""
    columns = []
    for truth, run in zip(truths, runs, strict=True):
        left = np.ones(len(truth), bool) if run.checked is None else ~run.checked.cpu().numpy()
        columns.append([truth[left], run.prediction.cpu().numpy()[left], run.confidence.cpu().numpy()[left]])
    truth, predicted, confidence = map(np.concatenate, zip(*columns, strict=True))
    right = truth == predicted
    sure = confidence >= SURE
    shown = right, confidence, right[sure & (predicted != UNKNOWN)], sure[right]
    return [percent([values]) for values in shown]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--answers", type=int, nargs="*", default=[40], help="also judge the confidence after so many")
    options.add_argument("--no-pictures", action="store_true", help="only judge the confidence")
    arguments = options.parse_args()
    fields = every_field(arguments)
    if not arguments.no_pictures:
        titles = "burst: kept", "plain", "off centre", "far: found", "empty: found"
        # Office-31's objects are far from every other field, and the last field's images from Office-31's.
        lenders = [one for one in fields if one.name == "office31"] + fields[::-1]
        foreign = {images.name: next((one for one in lenders if one is not images), images) for images in fields}
        rows = {images.name: pictures_row(images, largest_class(foreign[images.name])) for images in fields}
        print_table(rows, "pictures", *titles)
    tasks = {one.name: [Fitted.of(one, one.field_task(pair)) for pair in one.distinct_pairs()] for one in fields}
    for count in (0, *arguments.answers):
        rows = {}
        for name, own in tasks.items():
            truths = [one.task.truth() for one in own]
            runs = [one.learn(one.review(count, 40))[1] for one in own]
            scored = zip(truths, runs, strict=True)
            h = [overall_score(truth, run.prediction.cpu().numpy()) for truth, run in scored if UNKNOWN in truth]
            rows[name] = [*confidence_row(truths, runs), float(np.mean(h))]
        print_table(rows, f"after {count} answers", "right", "confidence", f"{SURE}: right", f"right: {SURE}", "H")


if __name__ == "__main__":
    main()
