"""A run's report: what goes on the page. Its counts and scores come from the run's tables as they are now."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..extract.errors import counted, log
from ..extract.images import Picture, digest_array
from ..heads.core.metrics import UNKNOWN
from ..pages.privacy import Shortened
from ..pages.thumbnails import source_key, thumbnails
from ..pages.writing import embedded, figure_style, write_page
from ..runs import integrity
from ..runs.groups import blank_note
from ..runs.record import RunRecord
from ..runs.score_names import SCORE_MEANINGS, SCORE_NAMES
from ..runs.stored import StoredRun
from ..runs.table import STATUSES, PredictionTable
from ..system import run_files
from ..system.notes import noted_warnings, noting_warnings
from . import summary
from .confusion import Confusion, accuracies, commonest_errors
from .figures import CAPTIONS, RunFigures
from .finder import Finder
from .galleries import Galleries
from .verdict import Verdict

_MOST_LINES = 500
_MOST_ERRORS = 10


@noting_warnings()
def write_run_report(stored: StoredRun, root: str | Path | None = None) -> Path:
    run = stored.path
    record = stored.record
    metrics = stored.metrics()
    table = PredictionTable.read(stored)
    nearest = stored.nearest()
    if damage := stored.damage(name for name in run_files.RESULTS if name != run_files.PREDICTIONS):
        log.warning("This run is damaged: %s. Restore that, or adapt again.", integrity.damage_in_words(damage))
    record = _recounted(record, table)
    finder = Finder.of(table, nearest)
    closed_set = table.confidence if run_files.IMAGES in damage else stored.closed_set_confidence()
    galleries = Galleries.of(record, table, finder.rows, closed_set)
    every_example = stored.examples()
    examples = {name: every_example.get(name, [])[:count] for name, count in galleries.examples.items()}
    sources = {number: nearest.images.picture(number) for number in finder.sources_to_picture(galleries.pictured())}
    flips = record.changes.flips if record.changes else []
    flipped_rows = _rows_of(flips, stored, table, finder.rows)
    earlier = [_picture_of(flip, record) for flip in flips if flip["digest"] not in flipped_rows]
    others = [*chain.from_iterable(examples.values()), *sources.values(), *earlier]
    paths = dict.fromkeys(table.paths[row] for row in [*galleries.pictured(), *flipped_rows.values()])
    pictures = _pictures(stored, root, list(paths), others)

    def shown(flip: Mapping[str, str]) -> dict[str, object]:
        row = flipped_rows.get(flip["digest"])
        name = source_key(_picture_of(flip, record)) if row is None else table.paths[row]
        return {**flip, "row": row, "picture": pictures.get(name)}

    scores = table.scores() if len(table.scored) else {}
    if scores and metrics and not table.edited:
        scores = metrics | scores
    # Folders such as dates are no classes, and scores against them would only mislead.
    unmatched = bool(scores) and scores["known_accuracy"] is None
    scored = bool(scores) and not unmatched
    drawn = RunFigures(stored, table)
    with figure_style():
        figures = _captioned(drawn.plain())
        scored_figures = _captioned(drawn.against_labels(confusion=False)) if scored else []
    data = finder.data(table, nearest)
    data["threshold"] = record.cut
    shortened = Shortened(_places_of(stored))
    data["folders"] = list(map(shortened, data["folders"]))
    data["source_pictures"] = {n: pictures[source_key(p)] for n, p in sources.items() if source_key(p) in pictures}
    domains = {"source": record.source, "target": record.target}
    hint = []
    if unmatched:
        hint.append(f"{summary.NO_CLASS_MATCHES} If they are, {scores['unknown_accuracy']:.0f}% are rightly unknown.")
    return write_page(
        run / run_files.REPORT,
        Path(__file__).with_suffix(".html"),
        run=run.resolve().name,
        record=record,
        shortened=shortened,
        flips=list(map(shown, flips)),
        table=table,
        verdict=Verdict.of(record, scores, len(table.scored), _as_in_a_command(run)),
        warnings=[*dict.fromkeys([*record.warnings, *hint, *noted_warnings(), *record.notes])],
        method=summary.method_line(record),
        findings=summary.findings(record),
        changes=summary.change_lines(record.changes) if record.changes else [],
        scores=[
            (name, scores[key], SCORE_MEANINGS[key])
            for key, name in SCORE_NAMES.items()
            if scored and scores.get(key) is not None
        ],
        data=data,
        listed=finder.rows,
        statuses=[(number, STATUSES[number]) for number in np.unique(table.status).tolist() if number],
        galleries=galleries,
        examples={
            name: [pictures[key] for key in map(source_key, of_class) if key in pictures]
            for name, of_class in examples.items()
        },
        pictures=pictures,
        figures=figures,
        scored_figures=scored_figures,
        confusion=Confusion.of(table) if scored else None,
        errors=commonest_errors(table, _MOST_ERRORS) if scored else [],
        accuracies=accuracies(table) if scored else [],
        skipped=[entry | {"domain": role} for role, domain in domains.items() for entry in domain.skipped],
        most=_MOST_LINES,
    )


def _as_in_a_command(run: Path) -> str:
    """As it was typed, unless that is a whole path, which a report does not tell."""
    return run.name if run.is_absolute() else str(run)


def _rows_of(
    flips: Sequence[Mapping[str, str]], run: StoredRun, table: PredictionTable, listed: np.ndarray
) -> dict[str, int]:
    """By their digests, the flipped images that are among the `listed` rows of the run's own table."""
    if not flips or run.damage([run_files.IMAGES]):
        return {}
    images = run.images([table.paths[row] for row in listed])
    places = np.flatnonzero(images.among(digest_array(bytes.fromhex(flip["digest"]) for flip in flips)))
    return {bytes(images.digests[place]).hex(): int(listed[place]) for place in places}


def _picture_of(flip: Mapping[str, str], record: RunRecord) -> Picture:
    return Path(flip["file"]), bytes.fromhex(flip["digest"]) if record.features else None


def _captioned(figures: Mapping[str, Figure]) -> list[tuple[str, str]]:
    return [(CAPTIONS[name], embedded(figure)) for name, figure in figures.items()]


def _pictures(
    run: StoredRun, root: str | Path | None, paths: Sequence[str], sources: Sequence[Picture]
) -> dict[str, str]:
    images = run.images(paths, root)
    folder = images.origin.root
    wanted = dict(zip(paths, images.pictures(), strict=True)) if folder else {}
    at_hand = {source_key(picture): picture for picture in sources if run.record.source.root}
    made = thumbnails(run.path / run_files.THUMBNAILS, run.thumbnails(), wanted | at_hand)
    if missing := len(wanted.keys() - made.keys()):
        log.warning(
            "The report has no picture of %s, which moved from %s or changed. Give the folder to `unida report` "
            "with `root=`.",
            *(counted(missing, "image"), folder),
        )
    return made


def _recounted(record: RunRecord, table: PredictionTable) -> RunRecord:
    """What the record would have said of a table that has been edited."""
    if not table.edited:
        return record
    notes = {note["group"]: note for note in record.groups}
    sizes = Counter(table.group[table.group > 0].tolist())
    groups = [notes.get(group, blank_note(group, 0)).copy() for group in sorted(sizes)]
    for note in groups:
        note["images"] = sizes[note["group"]]
    unknown = int((table.prediction == UNKNOWN).sum())
    predicted = {table.names[n] for n in np.unique(table.prediction) if n >= 0}
    new = int((table.prediction >= table.source_classes).sum())
    return replace(
        record,
        groups=groups,
        unknown_images=unknown,
        unknown_share=unknown / len(table.paths),
        unknown_range=None,
        absent_classes=[name for name in record.absent_classes if name not in predicted],
        checked=record.checked and replace(record.checked, in_new_classes=new),
    )


def _places_of(run: StoredRun) -> list[str | Path | None]:
    """The whole paths that a run's messages may name."""
    record = run.record
    domains = [*record.source.absolute, *record.target.absolute, record.source.root, record.target.root]
    backbones = [part.backbone for part in record.features.plain_parts] if record.features else []
    return [run.path.resolve(), *domains, *backbones, record.changes.parent if record.changes else None]
