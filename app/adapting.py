"""Stage two as users call it: two domains in, a run folder out."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .answers.table import CheckedFiles
from .backbones.options import ImageOptions, chosen_precision
from .domains.opening import ListedDomain, find_domain
from .extract.backbones.text import reads_text
from .extract.errors import InputError
from .extract.files.vocabulary import read_names
from .fitting.end_to_end import fine_tune
from .fitting.fit import fit_cached
from .fitting.folder import RunFolder
from .fitting.monitors import Watching, summary_writer
from .fitting.processes import Processes
from .formats.run_files import REPORT
from .heads.core.head import Head
from .heads.core.training import TrainingSettings
from .heads.model.model import require_attributes, require_words
from .methods.experiment import Experiment
from .run import Run, as_list
from .runs.stored import StoredRun
from .system.notes import noting_warnings
from .tasks.attribute_tables import read_attributes
from .tasks.pair import PairingRules
from .tasks.splits import choose_split
from .tasks.wording import require_text


@noting_warnings()
def adapt(
    source: str | Path,
    target: str | Path,
    out: str | Path,
    *,
    method: str | type[Head] | None = None,
    settings: Mapping[str, Any] | None = None,
    recipe: str | None = None,
    seed: int | None = None,
    reject: str | float | None = None,
    expect_unknown: str | float | Sequence[float] | None = None,
    split: str | None = None,
    source_classes: str | Sequence[str] | None = None,
    target_classes: str | Sequence[str] | None = None,
    add_source: str | Path | Sequence[str | Path] = (),
    checked: str | Path | Sequence[str | Path] = (),
    min_precision: float | None = None,
    attributes: str | Path | None = None,
    vocabulary: str | Path | None = None,
    unlabelled: bool = False,
    end_to_end: bool = False,
    tensorboard: bool = False,
    oracle_every: int | None = None,
    report: bool = True,
    overwrite: bool = False,
    with_weights: bool = False,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    preprocessing: str | None = None,
    image_size: int | None = None,
    precision: str | None = None,
    fast: bool = False,
    refine: bool = False,
    views: int | None = None,
    root: str | Path | None = None,
    strict: bool = False,
    device: str | None = None,
) -> Run:
    """Give each target image a source class or "unknown", and write the run folder `out`. As `unida adapt`."""
    shortcuts = {"seed": seed, "reject": reject, "expect_unknown": expect_unknown}
    named = {name: value for name, value in shortcuts.items() if value is not None}
    experiment = Experiment.build(method, {**(settings or {}), **named}, recipe, end_to_end)
    options = ImageOptions(
        backbone=backbone,
        weights=weights,
        preprocessing=preprocessing,
        image_size=image_size,
        precision=chosen_precision(precision, fast),
        refine=refine,
        root=root,
        strict=strict,
        device=device,
    )
    if not end_to_end and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(
            "Several processes only share an `end_to_end=True` run. Add that, or start unida without torchrun."
        )

    # Everything that can be refused is refused here, before the slow part.
    folder, chosen = RunFolder(Path(out).expanduser(), overwrite), choose_split(split, source_classes, target_classes)
    experiment = folder.resumed(experiment.for_split(chosen))
    folder.check(experiment)
    options = replace(options, backbone=options.backbone or folder.earlier_paper_backbone())
    added, tables = as_list(add_source), as_list(checked)
    listed = [*(find_domain(given, root) for given in (source, *added)), find_domain(target, root, not unlabelled)]
    require_attributes(experiment.method, attributes is not None)
    table = None if attributes is None else read_attributes(attributes)
    names = None if vocabulary is None else read_names(Path(vocabulary).expanduser())
    reader = _reader(experiment, listed, options)
    require_text(reader, names, table)
    require_words(experiment.method, reader is not None and reads_text(reader))
    rules = PairingRules(chosen, unlabelled, table, CheckedFiles.read(tables, min_precision), names)
    rules.check(listed)
    scored = not unlabelled and any(listed[-1].labels)
    folder.spare([source, *added, target, *tables, attributes, vocabulary, weights], scored, attributes is not None)
    if tensorboard:
        summary_writer()
    if oracle_every is not None and not (
        oracle_every > 0 and scored and isinstance(experiment.settings, TrainingSettings)
    ):
        raise InputError("`oracle_every=` needs a number above 0, a labelled target, and a method that takes steps.")
    watching = Watching(tensorboard, oracle_every)
    if with_weights and any(domain.store and not domain.store.provenance for domain in listed):
        raise InputError("Imported features have no backbone to keep. Leave out `with_weights=True`.")
    _require_writable(folder.path)

    if end_to_end:
        with Processes.joined(options) as processes:
            fine_tune(experiment, listed, rules, options, folder, processes, watching)
            report = report and processes.leads
    else:
        fit_cached(experiment, listed, rules, options, views, folder, watching)
    run = Run(folder.path)
    if with_weights and not end_to_end:
        StoredRun.open(folder.path).carry_backbones()
    if report and not (folder.path / REPORT).exists():
        run.report()
    return run


def _reader(experiment: Experiment, listed: Sequence[ListedDomain], options: ImageOptions) -> str | None:
    """The backbone that would read this run's text, if it can."""
    made = next((domain.store.provenance for domain in listed if domain.store), None)
    name = made.backbone if made and (options.automatic or not options.backbone) else options.backbone
    return str(name) if name and experiment.settings.text and not experiment.end_to_end else None


def _require_writable(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder if folder.is_dir() else folder.parent).close()
