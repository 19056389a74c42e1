"""One run on cached features."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ..backbones.options import ImageOptions
from ..domains.cache import open_domains
from ..domains.opening import ListedDomain
from ..extract.locking import locked
from ..heads.model.model import fit_model
from ..methods.experiment import Experiment
from ..runs.memory import Memory
from ..runs.samples import Samples
from ..system.flags import as_flags
from ..tasks.pair import PairingRules
from ..tasks.wording import with_words
from .backbone_choice import choose_backbones
from .folder import RunFolder
from .identity import opening_record
from .monitors import Watching, training_monitor
from .refining import SKIPPED, refining_is_needless

log = logging.getLogger("unida")


def fit_cached(
    experiment: Experiment,
    listed: Sequence[ListedDomain],
    rules: PairingRules,
    options: ImageOptions,
    views: int | None,
    folder: RunFolder,
    watching: Watching,
) -> None:
    """Extract what the cache lacks, and train into `folder`. `listed` is the sources, and last the target."""
    choice = choose_backbones(experiment, listed, rules, options)
    options = experiment.image_options(choice.options, listed)
    reasons = [choice.reason] if choice.reason else []
    if refining_is_needless(listed, rules, options):
        options, reasons = replace(options, refine=False), [*reasons, SKIPPED]
    views = experiment.method.views_wanted if views is None else views
    pair = rules.pair(open_domains(listed, options, views, middle=experiment.reads_middle))
    device, store = options.torch_device, pair.source.domains[0].store
    assert store is not None
    pair = with_words(pair, device, rules.vocabulary) if experiment.settings.text else pair
    record = opening_record(experiment, pair, rules.split.name, store.provenance, device)
    record = replace(record, backbone_choice=" ".join(reasons) or None)
    with locked(folder.path):
        if folder.check(experiment, record.identity):
            log.info("%s already holds this very run.", folder.path)
            return
        task = pair.cached_task(experiment.views_read, device, experiment.reads_middle)
        with training_monitor(folder.path, watching, pair) as monitor:
            model, predictions = fit_model(experiment.head(device), task, monitor)
        model.head.findings.warnings += map(as_flags, choice.missing)
        samples = Samples.take(pair, task, model, predictions, Memory.take(pair, task, predictions, rules.vocabulary))
        folder.start(record)
        folder.finish(monitor.noted_in(record), pair, model, predictions, samples)
