"""A target that arrives over four weeks, with ten answers a week: update, against predict and against one pooled run.

One class that the source lacks first appears in week 3, and its images are answered by name from then on. The other
new classes are answered as unknown. A score is the accuracy over all the images without an answer.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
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
LATE = 2


class Weeks:
    """A pair's images as list files. Their features are in the cache already."""

    def __init__(self, pair: DomainPair, folder: Path, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.folder = folder
        labels = np.array(pair.target.labels)
        files = [str(pair.target.file(row)) for row in range(len(pair.target))]
        late = random.choice(np.unique(labels[pair.truth < 0]))
        names = [*pair.classes, "unknown"]
        self.truth = {
            file: late if label == late else names[own]
            for file, label, own in zip(files, labels, pair.truth, strict=True)
        }
        week = random.permutation(len(files)) % WEEKS
        week[labels == late] = LATE + week[labels == late] % (WEEKS - LATE)
        self.weeks = [self._list(f"week{n}", ([file, ""] for file in np.array(files)[week == n])) for n in range(WEEKS)]
        self.whole = self._list("whole", ([file, ""] for file in files))
        self.source = self._list(
            "source", ([str(pair.source.file(row)), name] for row, name in enumerate(pair.source.labels))
        )
        self.answered: set[str] = set()

    def _list(self, name: str, rows: Sequence[Sequence[str]]) -> Path:
        write_csv(self.folder / f"{name}.csv", ["path", "label"], rows)
        return self.folder / f"{name}.csv"

    def answers(self, run: Run, week: int) -> Path:
        asked = run.review(self.folder / f"asked{week}.csv", count=ANSWERS)
        self.answered |= {row["path"] for row in asked}
        said = [row | {"label": f"new:{self.truth[row['path']]}"} for row in asked]  # A class that exists stays itself.
        write_csv(self.folder / f"said{week}.csv", list(said[0]), (list(row.values()) for row in said))
        return self.folder / f"said{week}.csv"

    def score(self, rows: Sequence[dict]) -> float:
        return 100 * statistics.fmean(
            row["prediction"] == self.truth[row["path"]] for row in rows if row["path"] not in self.answered
        )


@contextmanager
def scratch_for(pair: DomainPair) -> Iterator[Path]:
    """A folder with a cache of its own, which borrows the pair's features, so that the weeks' stores are not kept."""
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict("os.environ", UNIDA_CACHE=scratch):
        for store in (images.origin.store.path for images in (pair.source, pair.target)):
            Path(scratch, store.parent.name).mkdir(exist_ok=True)
            Path(scratch, store.parent.name, store.name).symlink_to(store)
        yield Path(scratch)


def size_of(run: Path) -> float:
    return sum(file.stat().st_size for file in run.iterdir()) / 1e6


def four_weeks(weeks: Weeks, options: dict) -> list[float]:
    """For weeks 2 to 4, the parent's score and the update's, before and after that week's answers. Last, week 4's and
    all weeks' scores by the last update and by the pooled run.
    """
    folder = weeks.folder
    files = []
    scores = []
    run = unida.adapt(weeks.source, weeks.weeks[0], folder / "new0", report=False, **options)
    for week, images in enumerate(weeks.weeks):
        parent = run
        fresh = parent.update(images, folder / f"new{week}", report=False) if week else parent
        files.append(weeks.answers(fresh, week))
        run = fresh.update(out=folder / f"run{week}", checked=files[-1], report=False)
        if week:
            scores += [weeks.score(rows) for rows in (parent.predict(images), fresh.predictions, run.predictions)]
    pooled = unida.adapt(weeks.source, weeks.whole, folder / "pooled", checked=files, report=False, **options)
    last = {row["path"] for row in run.predictions}
    on_last = weeks.score([row for row in pooled.predictions if row["path"] in last])
    return [*scores, on_last, weeks.score(run.predict(weeks.whole)), weeks.score(pooled.predictions)]


def growth(pair: DomainPair, folder: Path, options: dict, count: int) -> None:
    weeks = Weeks(pair, folder, 0)
    files = np.array_split(np.random.default_rng(0).permutation(list(weeks.truth)), count)
    lists = [weeks._list(f"part{week}", ([file, ""] for file in own)) for week, own in enumerate(files)]
    run = unida.adapt(weeks.source, lists[0], folder / "0", report=False, **options)
    seconds = []
    sizes = []
    for week, images in enumerate(lists[1:], 1):
        started = time.perf_counter()
        run = run.update(images, folder / str(week), report=False)
        seconds = [*seconds, time.perf_counter() - started]
        sizes = [*sizes, size_of(run.path)]
    print(f"\n{count} weeks of {len(files[0])} images")
    print_row("seconds for each update", *seconds, width=6)
    print_row("MB in its folder", *sizes, width=6)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--draws", type=int, default=1, help="of the weeks")
    options.add_argument("--without", nargs="*", default=[], help="sets to leave out")
    arguments = options.parse_args()
    means = []
    largest = None
    given = {"backbone": arguments.backbone, "precision": arguments.precision}
    kinds = itertools.product(range(2, WEEKS + 1), ("predict", "new", "update"))
    print_row("", *(f"{kind} {week}" for week, kind in kinds), "pooled 4", "all: upd.", "pooled", width=10)
    for images in every_field(arguments, arguments.without):
        pairs = [pair for pair in images.pairs("opda") if (pair.truth < 0).any()]
        rows = []
        for pair, seed in itertools.product(pairs, range(arguments.draws)):
            largest = pair if largest is None or len(pair.target) > len(largest.target) else largest
            with scratch_for(pair) as scratch:
                rows.append(four_weeks(Weeks(pair, scratch, seed), given))
        if rows:
            means.append(np.mean(rows, axis=0))
            print_row(images.name, *means[-1], width=10)
    print_row("mean", *np.mean(means, axis=0), width=10)
    with scratch_for(largest) as scratch:
        growth(largest, scratch, given, 12)


if __name__ == "__main__":
    main()
