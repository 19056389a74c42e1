"""The default head on what ordinary targets hold, and whether its confidence is true, in every field."""

from collections import Counter

import numpy as np
from evaluation.altered_pictures import BURSTS, FRAMES, Altered
from evaluation.answering import Fitted
from evaluation.data_sets import DataSet, every_field, parser, print_table
from evaluation.field_tasks import Labelled

from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.model.model import Predictions

SURE = 0.9  # A prediction with this confidence should be right as often.
ROUND = 40  # Answers.


def percent(flags: list[np.ndarray]) -> float:
    """The mean over all of the arrays together, or NaN if they are empty."""
    joined = np.concatenate([np.empty(0), *flags])
    return 100 * joined.mean() if len(joined) else np.nan


def foreign_class(data_set: DataSet, fields: list[DataSet]) -> Labelled:
    """The largest class of another field.

    Office-31's objects are far from every other field, and the last field's images from Office-31's.
    """
    office = [field for field in fields if field.name == "office31"]
    others = [field for field in office + fields[::-1] if field is not data_set]
    lender = others[0] if others else data_set
    domain = lender.labelled()[0]
    ((largest, _),) = Counter(domain.labels.tolist()).most_common(1)
    return domain.only_classes([largest])


def bursts_kept(altered: Altered, before: Predictions) -> list[np.ndarray]:
    """For each burst of an image that was right `before`, which of its frames are right too."""
    truth = altered.task.truth()
    kept = []
    for draw in range(BURSTS):
        task, row = altered.with_a_burst(draw)
        if before.prediction[row] == truth[row]:
            of_the_frames = altered.data_set.predictions(task).prediction[-FRAMES:]
            kept.append(of_the_frames.cpu().numpy() == truth[row])
    return kept


def found_as_unknown(altered: Altered, new: Labelled) -> np.ndarray:
    """Which of the `new` images are rejected, when they are most of the target."""
    task = altered.with_a_big_new_class(new)
    predicted = altered.data_set.predictions(task).prediction.cpu().numpy()
    return predicted[task.truth() == UNKNOWN] == UNKNOWN


def pictures_row(data_set: DataSet, foreign: Labelled) -> list[float]:
    """`foreign` is a class of another field."""
    kept = []
    right_when_plain = []
    right_when_moved = []
    far_found = []
    empty_found = []
    for pair in data_set.pairs("opda"):
        altered = Altered.of(data_set, pair)
        truth = altered.task.truth()
        before = data_set.predictions(altered.task)
        kept += bursts_kept(altered, before)

        task, moved = altered.with_subjects_off_centre()
        after = data_set.predictions(task)
        known = moved[truth[moved] != UNKNOWN]
        right_when_plain.append(before.scores.closest.cpu().numpy()[known] == truth[known])
        right_when_moved.append(after.scores.closest.cpu().numpy()[known] == truth[known])

        far_found.append(found_as_unknown(altered, foreign))
        empty_found.append(found_as_unknown(altered, altered.empty_frames()))
    return [percent(flags) for flags in (kept, right_when_plain, right_when_moved, far_found, empty_found)]


def confidence_row(tasks: list[Fitted], answers: int) -> list[float]:
    """After so many answers: how true the confidence is on the images that have none, and last the mean H."""
    right = []
    confidences = []
    right_when_sure = []
    sure_when_right = []
    h_scores = []
    for fitted in tasks:
        _, run = fitted.learn(fitted.review(answers, ROUND))
        truth = fitted.task.truth()
        predicted = run.prediction.cpu().numpy()
        confidence = run.confidence.cpu().numpy()
        is_left = np.ones(len(truth), bool) if run.checked is None else ~run.checked.cpu().numpy()
        is_right = truth == predicted
        is_sure = confidence >= SURE

        right.append(is_right[is_left])
        confidences.append(confidence[is_left])
        right_when_sure.append(is_right[is_left & is_sure & (predicted != UNKNOWN)])
        sure_when_right.append(is_sure[is_left & is_right])
        if UNKNOWN in truth:
            h_scores.append(overall_score(truth, predicted))
    percents = [percent(values) for values in (right, confidences, right_when_sure, sure_when_right)]
    return [*percents, float(np.mean(h_scores))]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--answers", type=int, nargs="*", default=[40], help="also judge the confidence after so many")
    options.add_argument("--no-pictures", action="store_true", help="only judge the confidence")
    arguments = options.parse_args()
    fields = every_field(arguments)
    if not arguments.no_pictures:
        rows = {field.name: pictures_row(field, foreign_class(field, fields)) for field in fields}
        print_table(rows, "pictures", "burst: kept", "plain", "off centre", "far: found", "empty: found")

    tasks = {}
    for field in fields:
        tasks[field.name] = [Fitted.of(field, field.field_task(pair)) for pair in field.distinct_pairs()]
    for count in (0, *arguments.answers):
        rows = {name: confidence_row(its_tasks, count) for name, its_tasks in tasks.items()}
        print_table(rows, f"after {count} answers", "right", "confidence", f"{SURE}: right", f"right: {SURE}", "H")


if __name__ == "__main__":
    main()
