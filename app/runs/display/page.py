"""A run's report: what goes on the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...data.tasks.names import UNKNOWN_NAME
from ...report.pages import embedded, figure_style, write_page
from ...report.thumbnails import thumbnails
from ...storage import run_format
from ...storage.run_record import RunRecord
from ..contents import integrity
from ..contents.samples import source_examples
from .figures import CAPTIONS, RunFigures
from .galleries import Galleries, Prediction
from .summary import findings, method_line, named_scores

_MOST_LINES = 500


def write_run_report(
    run: Path, record: RunRecord, predictions: Sequence[Prediction], metrics: Mapping[str, float | None] | None
) -> Path:
    galleries, root, stored = Galleries.of(record, predictions), record.target.root, source_examples(run, record)
    digests = integrity.digests_of(run, record, galleries.pictured()) if root else {}
    wanted = {path: (Path(root or "", path), digest) for path, digest in digests.items()}
    examples = {name: [f"\0{name}\0{place}" for place in range(count)] for name, count in galleries.examples.items()}
    for name, keys in examples.items():
        wanted |= dict(zip(keys, stored.get(name, []), strict=False))
    drawn = RunFigures(run, record, predictions, metrics is not None)
    with figure_style():
        figures, scored_figures = (
            [(CAPTIONS[name], embedded(figure)) for name, figure in part.items()]
            for part in (drawn.plain(), drawn.against_labels())
        )
    domains = {"source": record.source, "target": record.target}
    skipped = [entry | {"domain": role} for role, domain in domains.items() for entry in domain.skipped]
    return write_page(
        run / run_format.REPORT,
        Path(__file__).with_suffix(".html"),
        record=record,
        method=method_line(record),
        findings=findings(record),
        galleries=galleries,
        examples=examples,
        pictures=thumbnails(run / run_format.THUMBNAILS, wanted),
        figures=figures,
        scores=named_scores(metrics),
        scored_figures=scored_figures,
        accuracies=_accuracies(drawn.labelled, record.new_classes),
        skipped=skipped,
        most=_MOST_LINES,
    )


def _accuracies(rows: Sequence[Prediction], new_classes: Sequence[str]) -> list[tuple[str, bool, int, float]]:
    """Each target class: its name, whether the source has it, its size and its accuracy."""
    as_scored = dict.fromkeys(new_classes, UNKNOWN_NAME)
    sizes = Counter((row["answer"] == UNKNOWN_NAME, row["label"]) for row in rows)
    right = Counter(
        row["label"] for row in rows if as_scored.get(row["prediction"], row["prediction"]) == row["answer"]
    )
    return [(label, not unknown, size, 100 * right[label] / size) for (unknown, label), size in sorted(sizes.items())]
