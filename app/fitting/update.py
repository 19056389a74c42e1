"""An update is a fit whose source, earlier images and earlier answers are what its parent remembers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..answers.reading import read_checked
from ..backbones.carried import carry
from ..domains.opening import find_domains
from ..extract.errors import InputError
from ..extract.inputs.label_choice import Use
from ..formats import run_files
from ..methods.experiment import Experiment
from ..tasks.pair import PairingRules
from .fit import fit
from .folder import RunFolder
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
    run, options = parent.run, replace(parent.options, views=1)
    if folder.path.resolve().is_relative_to(run.path.resolve()):
        raise InputError(f"An update never changes {run.path}. Choose an `out=` outside it.")
    if images is None and not (added or checked or precision or with_weights or parent.renamed.names):
        raise InputError("There is nothing to update with. Give new images, `checked=` or `add_source=`.")
    method = run.method(parent.method)
    kept = None if images is not None or added else KeptHead.of(parent, new_answers=bool(checked))
    settings = kept.model.head.settings if kept else method.Settings.build(run.record.method, run.settings(method))
    experiment = Experiment(run.record.method, method, settings, run.record.recipe, end_to_end=False, given=frozenset())
    folder.check(experiment)
    folder.spare([images, *added, *checked], labels=True, attributes=bool(run.record.attributes))
    # An end-to-end parent's backbone is in its folder, which the new run must not depend on.
    carries = with_weights or run.record.end_to_end or (run.path / run_files.CARRIED).is_dir()
    extractor = run.extractor(options) if carries else None

    if precision is None and images is None and run.record.checked and any(answer.audit for answer in run.answers):
        precision = run.record.checked.precision  # The promise holds for as long as the target stays.
    rounds, notes = read_checked(checked)
    rules = PairingRules(
        unlabelled=unlabelled,
        table=parent.renamed.table(parent.memory.table, run.record.classes),
        vocabulary=parent.memory.vocabulary,
        files=rounds,
        notes=notes,
        precision=precision,
        answers=parent.renamed.answers(run.answers),
        earlier=parent.earlier_images([row for rows in rounds for row in rows if row.label]),
        lineage=parent.lineage,
    )
    named: list[tuple[str | Path, Use]] = [(domain, "optional") for domain in added]
    if images is not None:
        named.append((images, "none" if unlabelled else "optional"))
    listed = find_domains(named, options)
    sources, target = [parent.source(), *listed[: len(added)]], parent.target() if images is None else listed[-1]
    fit(experiment, [*sources, parent.renamed.images(target)], rules, options, folder, parent=parent, kept=kept)
    if extractor:
        carry(folder.path / run_files.CARRIED, extractor)
