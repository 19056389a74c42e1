"""A target that arrives over four weeks, with ten answers a week: update, against predict and against one pooled run.

One class that the source lacks first appears in week 3, and its images are answered by name from then on. The other
new classes are answered as unknown. A score is the accuracy over all the images without an answer.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from evaluation.data_sets import every_field, parser, print_row

import unida
from unida.api.run import Run
from unida.extract.files.tables import write_csv
from unida.tasks.pair import DomainPair

WEEKS = 4
ANSWERS = 10
LATE = 2  # The week in which the late class first appears, counted from 0.
GROWTH_WEEKS = 12


class Weeks:
    """A pair's images as list files. Their features are in the cache already."""

    def __init__(self, pair: DomainPair, folder: Path, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.folder = folder
        labels = np.array(pair.target.labels)
        files = [str(pair.target.file(row)) for row in range(len(pair.target))]
        late_class = random.choice(np.unique(labels[pair.truth < 0]))

        names = [*pair.classes, "unknown"]  # The number of an unknown image is -1, so it picks the last.
        self.truth = {}
        for file, label, number in zip(files, labels, pair.truth, strict=True):
            self.truth[file] = late_class if label == late_class else names[number]

        week_of = random.permutation(len(files)) % WEEKS
        is_late = labels == late_class
        week_of[is_late] = LATE + week_of[is_late] % (WEEKS - LATE)
        self.weeks = [self.write_target(f"week{week}", np.array(files)[week_of == week]) for week in range(WEEKS)]
        self.whole = self.write_target("whole", files)

        source_rows = [[str(pair.source.file(row)), label] for row, label in enumerate(pair.source.labels)]
        self.source = self._write_list("source", source_rows)
        self.answered: set[str] = set()

    def write_target(self, name: str, files: Iterable[str]) -> Path:
        """A list of these files, without their labels."""
        return self._write_list(name, [[file, ""] for file in files])

    def _write_list(self, name: str, rows: Sequence[Sequence[str]]) -> Path:
        path = self.folder / f"{name}.csv"
        write_csv(path, ["path", "label"], rows)
        return path

    def answer(self, run: Run, week: int) -> Path:
        """Answer the run's questions, and give the file of the answers."""
        asked = run.review(self.folder / f"asked{week}.csv", count=ANSWERS)
        self.answered |= {row["path"] for row in asked}
        rows = [row | {"label": f"new:{self.truth[row['path']]}"} for row in asked]  # A class that exists stays itself.
        path = self.folder / f"answers{week}.csv"
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
        return path

    def score(self, rows: Sequence[dict]) -> float:
        unanswered = [row for row in rows if row["path"] not in self.answered]
        return 100 * statistics.fmean(row["prediction"] == self.truth[row["path"]] for row in unanswered)


@contextmanager
def scratch_for(pair: DomainPair) -> Iterator[Path]:
    """A folder with a cache of its own, which borrows the pair's features, so that the weeks' stores are not kept."""
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict("os.environ", UNIDA_CACHE=scratch):
        for domain in (pair.source, pair.target):
            store = domain.origin.store.path
            Path(scratch, store.parent.name).mkdir(exist_ok=True)
            Path(scratch, store.parent.name, store.name).symlink_to(store)
        yield Path(scratch)


def megabytes_in(run: Path) -> float:
    return sum(file.stat().st_size for file in run.iterdir()) / 1e6


def four_weeks(weeks: Weeks, options: dict) -> list[float]:
    """One row of the table.

    Each of weeks 2 to 4 has three scores: the parent's, the update's, and the update's after that week's answers. Then
    comes the pooled run's on week 4, and last the scores on all weeks of the last update and of the pooled run.
    """
    folder = weeks.folder
    first = unida.adapt(weeks.source, weeks.weeks[0], folder / "new0", report=False, **options)
    answer_files = [weeks.answer(first, 0)]
    run = first.update(out=folder / "run0", checked=answer_files[-1], report=False)

    scores = []
    for week in range(1, WEEKS):
        images = weeks.weeks[week]
        parent = run
        unanswered = parent.update(images, folder / f"new{week}", report=False)
        answer_files.append(weeks.answer(unanswered, week))
        run = unanswered.update(out=folder / f"run{week}", checked=answer_files[-1], report=False)
        scores += [weeks.score(rows) for rows in (parent.predict(images), unanswered.predictions, run.predictions)]

    pooled = unida.adapt(weeks.source, weeks.whole, folder / "pooled", checked=answer_files, report=False, **options)
    last_week = {row["path"] for row in run.predictions}
    scores.append(weeks.score([row for row in pooled.predictions if row["path"] in last_week]))
    scores.append(weeks.score(run.predict(weeks.whole)))
    scores.append(weeks.score(pooled.predictions))
    return scores


def print_growth(pair: DomainPair, folder: Path, options: dict) -> None:
    """The time and the disk that each update takes, as the weeks go by."""
    weeks = Weeks(pair, folder, seed=0)
    shuffled = np.random.default_rng(0).permutation(list(weeks.truth))
    parts = np.array_split(shuffled, GROWTH_WEEKS)
    lists = [weeks.write_target(f"part{week}", files) for week, files in enumerate(parts)]

    run = unida.adapt(weeks.source, lists[0], folder / "0", report=False, **options)
    seconds = []
    sizes = []
    for week, images in enumerate(lists[1:], 1):
        started = time.perf_counter()
        run = run.update(images, folder / str(week), report=False)
        seconds.append(time.perf_counter() - started)
        sizes.append(megabytes_in(run.path))
    print(f"\n{GROWTH_WEEKS} weeks of {len(parts[0])} images")
    print_row("seconds for each update", *seconds, width=6)
    print_row("MB in its folder", *sizes, width=6)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--draws", type=int, default=1, help="of the weeks")
    options.add_argument("--without", nargs="*", default=[], help="sets to leave out")
    arguments = options.parse_args()
    given = {"backbone": arguments.backbone, "precision": arguments.precision}
    kinds = itertools.product(range(2, WEEKS + 1), ("predict", "new", "update"))
    print_row("", *(f"{kind} {week}" for week, kind in kinds), "pooled 4", "all: upd.", "pooled", width=10)

    means = []
    every_pair = []
    for data_set in every_field(arguments, arguments.without):
        pairs = [pair for pair in data_set.pairs("opda") if (pair.truth < 0).any()]
        every_pair += pairs
        rows = []
        for pair, seed in itertools.product(pairs, range(arguments.draws)):
            with scratch_for(pair) as scratch:
                rows.append(four_weeks(Weeks(pair, scratch, seed), given))
        if rows:
            means.append(np.mean(rows, axis=0))
            print_row(data_set.name, *means[-1], width=10)
    print_row("mean", *np.mean(means, axis=0), width=10)

    largest = max(every_pair, key=lambda pair: len(pair.target))
    with scratch_for(largest) as scratch:
        print_growth(largest, scratch, given)


if __name__ == "__main__":
    main()
