"""Stage two as users call it: two domains in, a run folder out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..answers.reading import read_checked
from ..backbones.carried import carry
from ..backbones.choice import chosen_precision
from ..backbones.options import ImageOptions
from ..domains.opening import find_domains
from ..extract.backbones.text import reads_text
from ..extract.errors import InputError, log
from ..extract.files.vocabulary import read_names
from ..extract.images import ImageSet
from ..extract.inputs.label_choice import Use
from ..fitting.fit import fit
from ..fitting.monitors import Watching
from ..fitting.processes import started_by_torchrun
from ..heads.core.head import Head
from ..heads.model.fitting import require_attributes, require_words
from ..methods.experiment import Experiment
from ..runs.folder import RunFolder
from ..runs.migration.resuming import as_it_began
from ..system.notes import noting_warnings
from ..system.run_files import REPORT
from ..tasks.attribute_tables import read_attributes
from ..tasks.pair import PairingRules
from ..tasks.splits import choose_split
from ..tasks.wording import require_text
from .run import Run, as_list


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
    label_column: str | None = None,
    label_level: int | None = None,
    strict: bool = False,
    device: str | None = None,
) -> Run:
    """Give each target image a source class or "unknown", and write the run folder `out`. As `unida adapt`."""
    settings = _with_shortcuts(settings or {}, seed=seed, reject=reject, expect_unknown=expect_unknown)
    experiment = Experiment.build(method, settings, recipe, end_to_end)
    options = ImageOptions(
        backbone=backbone,
        weights=weights,
        preprocessing=preprocessing,
        image_size=image_size,
        precision=chosen_precision(precision, fast),
        refine=refine,
        views=views,
        root=root,
        label_column=label_column,
        label_level=label_level,
        strict=strict,
        device=device,
    )
    if not end_to_end and started_by_torchrun():
        raise InputError(
            "Several processes only share an `end_to_end=True` run. Add that, or start unida without torchrun."
        )

    # Everything that can be refused is refused here, before the slow part.
    folder = RunFolder(Path(out).expanduser(), overwrite)
    classes = choose_split(split, source_classes, target_classes)
    experiment, options = as_it_began(folder.path, experiment.for_split(classes), options, overwrite)
    folder.check(experiment)
    sources = [source, *as_list(add_source)]
    listed = _find_images(sources, target, unlabelled, options)
    require_attributes(experiment.method, attributes is not None)
    rounds, notes = read_checked(as_list(checked))
    rules = PairingRules(
        split=classes,
        unlabelled=unlabelled,
        table=None if attributes is None else read_attributes(attributes),
        vocabulary=None if vocabulary is None else read_names(Path(vocabulary).expanduser()),
        files=rounds,
        notes=notes,
        precision=min_precision,
    )
    _require_text(experiment, listed, rules, options)
    scored = not unlabelled and any(listed[-1].labels)
    inputs = [*sources, target, *as_list(checked), attributes, vocabulary, weights]
    folder.spare(inputs, labels=scored, attributes=attributes is not None)
    watching = Watching(tensorboard, oracle_every)
    watching.check(experiment.settings, scored)
    if with_weights and any(images.origin.imported for images in listed):
        raise InputError("Imported features have no backbone to keep. Leave out `with_weights=True`.")

    for warning in experiment.store_warnings(options, listed):
        log.warning("%s", warning)
    leads = fit(experiment, listed, rules, options, folder, watching)
    run = Run(folder.path)
    if with_weights and not end_to_end:
        carry(folder.path, run.stored.extractor(ImageOptions(device="cpu")))
    if report and leads and not (folder.path / REPORT).exists():
        run.report()
    return run


def _with_shortcuts(settings: Mapping[str, Any], **shortcuts: Any) -> dict[str, Any]:
    """A few settings also have an argument of their own, which wins."""
    given = {name: value for name, value in shortcuts.items() if value is not None}
    return {**settings, **given}


def _find_images(
    sources: Sequence[str | Path], target: str | Path, unlabelled: bool, options: ImageOptions
) -> list[ImageSet]:
    """The sources, and last the target. Only the first source must have labels."""
    first, *added = sources
    domains: list[tuple[str | Path, Use]] = [(first, "needed")]
    domains += [(domain, "optional") for domain in added]
    domains.append((target, "none" if unlabelled else "optional"))
    return find_domains(domains, options)


def _require_text(
    experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
) -> None:
    """Refuse what needs text, unless the run's backbone will read it."""
    backbone = options.backbone
    stored = next((images.origin.provenance for images in listed if images.origin.store), None)
    if stored and (options.automatic or not backbone):
        backbone = stored.backbone
    uses_text = experiment.settings.text and not experiment.end_to_end
    reader = str(backbone) if backbone and uses_text else None
    require_text(reader, rules.vocabulary, rules.table)
    require_words(experiment.method, reader is not None and reads_text(reader))
