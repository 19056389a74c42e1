"""An update is a fit whose source, earlier images and earlier answers are what its parent remembers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..answers.reading import read_checked
from ..backbones.carried import carry
from ..domains.opening import find_domains
from ..extract.errors import InputError
from ..extract.inputs.label_choice import Use
from ..methods.experiment import Experiment
from ..runs.folder import RunFolder
from ..runs.migration.settings import settings_for_an_update
from ..system import run_files
from ..tasks.pair import PairingRules
from .fit import fit
from .kept_head import KeptHead
from .parent import Parent


def update(
    parent: Parent,
    images: str | Path | None,
    added: Sequence[str | Path],
    checked: Sequence[str | Path],
    precision: float | None,
    unlabelled: bool,
    folder: RunFolder,
    with_weights: bool,
) -> None:
    if folder.path.resolve().is_relative_to(parent.run.path.resolve()):
        raise InputError(f"An update never changes {parent.run.path}. Choose an `out=` outside it.")
    brings_images = images is not None or bool(added)
    brings_answers = bool(checked or parent.edits)
    if not (brings_images or brings_answers or precision or with_weights or parent.renamed.names):
        raise InputError("There is nothing to update with. Give new images, `checked=` or `add_source=`.")
    kept = None if brings_images else KeptHead.of(parent, new_answers=brings_answers)
    folder.check(_experiment(parent, kept))
    folder.spare([images, *added, *checked], labels=True, attributes=bool(parent.run.record.attributes))

    rounds, notes = read_checked(checked)
    rules = replace(parent.rules(rounds, notes), unlabelled=unlabelled)
    if precision is not None:
        rules = replace(rules, precision=precision)
    go_on(parent, rules, folder, kept, images, added, with_weights)


def go_on(
    parent: Parent,
    rules: PairingRules,
    folder: RunFolder,
    kept: KeptHead | None,
    images: str | Path | None = None,
    added: Sequence[str | Path] = (),
    with_weights: bool = False,
) -> None:
    """Write the run that these `rules` make of the parent. Without a head that is `kept`, one is fitted."""
    run = parent.run
    options = replace(parent.options, views=1)
    # An end-to-end parent's backbone is in its folder, which the new run must not depend on.
    carries = with_weights or run.record.end_to_end or (run.path / run_files.CARRIED).is_dir()
    extractor = run.extractor(options) if carries else None

    named: list[tuple[str | Path, Use]] = [(domain, "optional") for domain in added]
    if images is not None:
        named.append((images, "none" if rules.unlabelled else "optional"))
    listed = find_domains(named, options)
    sources = [parent.source(), *listed[: len(added)]]
    target = parent.renamed.images(parent.target() if images is None else listed[-1])
    fit(_experiment(parent, kept), [*sources, target], rules, options, folder, parent=parent, kept=kept)
    if extractor:
        carry(folder.path, extractor)


def _experiment(parent: Parent, kept: KeptHead | None) -> Experiment:
    run = parent.run
    method = run.method(parent.method)
    if kept:
        settings = kept.model.head.settings
    else:
        settings = method.Settings.build(run.record.method, settings_for_an_update(run.record, method))
    return Experiment(run.record.method, method, settings, run.record.recipe, end_to_end=False, given=frozenset())
