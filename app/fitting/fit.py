"""The one fit. A first run and an update, on cached features or end to end, all take these steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..backbones.options import ImageOptions
from ..extract.errors import log
from ..extract.images import ImageSet
from ..heads.core.features import SomeFeatures, Task
from ..heads.model.fitting import fit_model
from ..heads.model.model import Predictions
from ..heads.model.naming import name_groups
from ..methods.experiment import Experiment
from ..runs.folder import RunFolder
from ..runs.groups import name_note
from ..runs.memory import Memory
from ..runs.record import GroupName, RunRecord
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import with_words
from .changes import Comparison
from .frozen_backbone import FrozenBackbone
from .identity import opening_record
from .kept_head import KeptHead
from .monitors import UNWATCHED, Watching, training_monitor
from .parent import Parent
from .processes import Processes
from .results import Fitted, write_results
from .tuned_backbone import TunedBackbone


def fit(
    experiment: Experiment,
    listed: Sequence[ImageSet],
    rules: PairingRules,
    options: ImageOptions,
    folder: RunFolder,
    watching: Watching = UNWATCHED,
    parent: Parent | None = None,
    kept: KeptHead | None = None,
    finish: Callable[[Fitted], None] | None = None,
) -> bool:
    """Train into `folder`, or go on from its checkpoint. `listed` is the sources, and last the target.

    `finish` takes the place of writing the run. Returns whether this process leads, as only one of several may write.
    """
    rules.check(listed)
    folder.require_writable()
    with Processes.joined(options, experiment.end_to_end) as processes:
        backbone: FrozenBackbone | TunedBackbone
        if experiment.end_to_end:
            backbone = TunedBackbone(experiment, listed, options, folder.path, processes)
        else:
            backbone = FrozenBackbone(experiment, listed, rules, options)
        pair = rules.pair(backbone.images)
        if experiment.settings.text and not experiment.end_to_end:
            parents_folder = parent.run.path if parent else None  # It may carry the backbone that reads the text.
            pair = with_words(pair, processes.device, rules.vocabulary, parents_folder)
        record = opening_record(experiment, pair, rules.split.name, backbone.provenance, options, processes.device)
        record = backbone.noted_in(record)
        if parent:
            record = parent.continued_by(record, pair)

        with processes.locking(folder.path):
            if folder.check(experiment, record.identity):
                log.info("%s already holds this very run.", folder.path)
                return processes.leads
            fitted = _train(experiment, record, pair, backbone, kept, folder, watching, processes)
            if finish:
                finish(fitted)
            else:
                write_run(fitted, folder, rules.vocabulary, parent, same_head=bool(kept), leads=processes.leads)
    return processes.leads


def _train(
    experiment: Experiment,
    record: RunRecord,
    pair: DomainPair,
    backbone: FrozenBackbone | TunedBackbone,
    kept: KeptHead | None,
    folder: RunFolder,
    watching: Watching,
    processes: Processes,
) -> Fitted:
    """Fit the method, or only what lies on top of a head that is `kept`."""
    task = kept.task(pair) if kept else backbone.task(pair)
    checkpoint = None
    if experiment.end_to_end:
        processes.in_the_leader(lambda: folder.start_checkpoints(record))
        checkpoint = folder.checkpoint()
    with training_monitor(folder.path, checkpoint, watching, pair, processes) as monitor, backbone.training():
        if kept:
            model, predictions = kept.fit(pair, task)
        else:
            model, predictions = fit_model(experiment.head(processes.device), task, monitor)
    model.head.findings.warnings += backbone.warnings
    save_backbone = backbone.save if isinstance(backbone, TunedBackbone) else None
    return Fitted(monitor.noted_in(record), pair, task, model, predictions, backbone.features, save_backbone)


def write_run(
    fitted: Fitted,
    folder: RunFolder,
    vocabulary: list[str] | None = None,
    parent: Parent | None = None,
    same_head: bool = False,
    leads: bool = True,
) -> None:
    """Every process must call it, since all of them compute the live features that a run remembers."""
    pair = fitted.pair
    task = fitted.task
    predictions = fitted.predictions
    prediction = predictions.prediction.cpu().numpy()
    groups = predictions.group.cpu().numpy() + 1
    memory = Memory.take(pair, task, prediction, groups, vocabulary, parent.memory.room if parent else 0)
    names = _group_names(pair, task, predictions)
    if parent:
        comparison = Comparison(parent, pair, fitted.model, predictions)
        fitted = replace(fitted, record=replace(fitted.record, changes=comparison.changes(same_head=same_head)))
        names |= parent.group_names(pair, groups)
    if not leads:
        return
    with folder.replacing(fitted.record.features) as staged:
        if fitted.save_backbone:
            fitted.save_backbone(staged)
        if parent:
            parent.hand_on_thumbnails(staged, memory)
            comparison.write_flips(staged)
        write_results(staged, fitted, memory, names)


def _group_names(pair: DomainPair, task: Task, predictions: Predictions) -> dict[int, GroupName]:
    if not (task.words and pair.wording):
        return {}
    target = task.target
    group = predictions.group
    if task.latest is not None:
        target = SomeFeatures(target, task.latest.nonzero()[:, 0])
        group = group[task.latest]
    named = name_groups(task.words, target, group)
    return {number + 1: name_note(name, pair.wording.vocabulary) for number, name in named.items()}
