"""Stage two as users call it: two domains in, a run folder out."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .attribute_tables import read_attributes
from .backbone_choice import ImageOptions
from .domains import find_domain, open_domains
from .experiments import Experiment
from .extract.errors import InputError
from .extract.replacement import locked
from .fine_tuning import fine_tune
from .heads.model import fit_model, require_attributes
from .monitors import summary_writer, training_monitor
from .pairing import Pairing
from .processes import Processes
from .run_format import REPORT
from .run_writing import RunFolder, map_points, opening_record
from .runs import Run
from .selection import select_source, select_target, source_labels, target_labels
from .splits import Split, find_split
from .stored_features import stored_features

log = logging.getLogger("unida")


def adapt(
    source: str | Path,
    target: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    recipe: str | None = None,
    seed: int | None = None,
    reject: str | float | None = None,
    split: str | None = None,
    source_classes: str | Sequence[str] | None = None,
    target_classes: str | Sequence[str] | None = None,
    add_source: str | Path | Sequence[str | Path] = (),
    attributes: str | Path | None = None,
    unlabelled: bool = False,
    end_to_end: bool = False,
    tensorboard: bool = False,
    report: bool = True,
    overwrite: bool = False,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    preprocessing: str | None = None,
    image_size: int | None = None,
    precision: str | None = None,
    views: int | None = None,
    root: str | Path | None = None,
    strict: bool = False,
    device: str | None = None,
) -> Run:
    """Give each target image a source class or "unknown", and write the run folder `out`. As `unida adapt`."""
    named = {name: value for name, value in (("seed", seed), ("reject", reject)) if value is not None}
    experiment = Experiment.build(method, {**(settings or {}), **named}, recipe, end_to_end)
    options = ImageOptions(
        backbone=backbone,
        weights=weights,
        preprocessing=preprocessing,
        image_size=image_size,
        precision=precision,
        root=root,
        strict=strict,
        device=device,
    )
    if not end_to_end and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("Several processes only share an --end-to-end run. Add that, or start unida without torchrun.")

    # Everything that can be refused is refused here, before the slow part.
    folder, chosen = RunFolder(Path(out).expanduser(), overwrite), _split(split, source_classes, target_classes)
    folder.check(experiment)
    added = [add_source] if isinstance(add_source, str | Path) else add_source
    found = [find_domain(given, root) for given in (source, *added, target)]
    kept = source_labels([(domain.path, domain.labels) for domain in found[:-1]], chosen)
    target_labels(found[-1].path, found[-1].labels, chosen, unlabelled)
    require_attributes(experiment.method, attributes is not None)
    table = None if attributes is None else read_attributes(attributes)
    if table:
        table.scaled(sorted({label for labels in kept for label in labels if label}))
    if tensorboard:
        summary_writer()
    _require_writable(folder.path)

    if end_to_end:
        with Processes.joined(options) as processes:
            fine_tune(experiment, found, chosen, unlabelled, table, options, folder, processes, tensorboard)
            report = report and processes.leads
    else:
        domains = open_domains(found, options, experiment.method.views_wanted if views is None else views)
        pairing = Pairing(select_source(domains[:-1], chosen), select_target(domains[-1], chosen, unlabelled), table)
        _fit_cached(experiment, pairing, chosen, options, folder, tensorboard)
    run = Run(folder.path)
    if report and not (folder.path / REPORT).exists():
        run.report()
    return run


def _fit_cached(
    experiment: Experiment, pairing: Pairing, split: Split, options: ImageOptions, folder: RunFolder, tensorboard: bool
) -> None:
    device, store = options.torch_device, pairing.source.domains[0].store
    assert store is not None
    record = opening_record(experiment, pairing, split.name, store.recipe, device)
    with locked(folder.path):
        if folder.check(experiment, record["identity"]):
            log.info("%s already holds this very run.", folder.path)
            return
        task = pairing.task(lambda images: stored_features(images, experiment.views_read, device))
        with training_monitor(folder.path, tensorboard) as monitor:
            model, answers = fit_model(experiment.head(device), task, monitor)
        folder.start(record)
        folder.finish(record, pairing, model, answers, map_points(task, model, answers))


def _split(preset: str | None, source: str | Sequence[str] | None, target: str | Sequence[str] | None) -> Split:
    def names(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
        if given is None:
            return None
        listed = tuple(
            filter(None, (str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)))
        )
        if not listed:
            raise InputError("A list of classes is empty. Name some, as in --source-classes cat,dog.")
        return listed

    if preset is None:
        return Split(None, names(source), names(target))
    if source is not None or target is not None:
        raise InputError("--split already names the classes. Leave it out, or --source-classes and --target-classes.")
    return find_split(preset)


def _require_writable(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder if folder.is_dir() else folder.parent).close()
