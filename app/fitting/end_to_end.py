"""End-to-end mode: the same methods on live features, with gradients into the backbone."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backbones.options import ImageOptions
from ..domains.opening import ListedDomain, OpenDomain, report_skipped
from ..extract.errors import InputError
from ..extract.extraction.digests import Survey, known_digests, survey
from ..extract.extraction.extractor import Extractor
from ..extract.inference.canvases import Canvases
from ..extract.inference.live import LiveBackbone
from ..extract.locking import locked
from ..formats.files import write_tensors
from ..formats.run_files import BACKBONE
from ..heads.core.features import Task
from ..heads.model.model import fit_model
from ..methods.experiment import Experiment
from ..runs.samples import Samples
from ..system.places import cache_folder
from ..system.progress import progress_bar
from ..tasks.pair import DomainPair, PairingRules
from .folder import RunFolder
from .identity import opening_record
from .live_features import LiveFeatures, Pixels
from .monitors import UNWATCHED, Watching, training_monitor
from .processes import Processes

log = logging.getLogger("unida")


def starting_backbone(experiment: Experiment, listed: Sequence[ListedDomain], options: ImageOptions) -> Extractor:
    """The backbone that the options or the provenance name, or else the one that made the given stores."""
    like = next((domain.store.provenance for domain in listed if domain.store), None)
    options = experiment.image_options(options, listed)
    if options.automatic:
        raise InputError("Fine-tuning takes one backbone, and not auto. Name it with `backbone=`.")
    if options.precision not in (None, "fp32", "bf16"):
        raise InputError(f"`end_to_end=True` cannot train in {options.precision}. Use `precision='bf16'` or fp32.")
    extractor = options.extractor(like and replace(like, precision=options.precision or "bf16")).single("Fine-tuning")
    if extractor.provenance.precision == "fp16":  # Gradients underflow in it.
        return replace(extractor, provenance=replace(extractor.provenance, precision="fp32"))
    return extractor


def live_domain(listed: ListedDomain) -> OpenDomain:
    listing = listed.images()
    surveyed = survey(listing, known_digests(listed.store)).without_unreadable(listed.store)
    return OpenDomain(listed.path, listing.root, surveyed.index, surveyed.skipped, None, listing.numbers)


def fine_tune(
    experiment: Experiment,
    listed: Sequence[ListedDomain],
    rules: PairingRules,
    options: ImageOptions,
    folder: RunFolder,
    processes: Processes,
    watching: Watching = UNWATCHED,
) -> None:
    """Train into `folder`, or go on from its checkpoint. `listed` is the sources, and last the target."""

    start, domains = starting_backbone(experiment, listed, options), [live_domain(domain) for domain in listed]
    if start.backbone.weights.resolve().parent == folder.path.resolve():
        raise InputError(f"{folder.path} holds the backbone that this run starts from. Choose another `out=`.")
    canvases = dict(_decoded(domain, start) for domain in domains)
    domains = list(canvases)
    pair = rules.pair(domains)
    for domain in domains:
        report_skipped(domain.path, domain.skipped, options.strict)
    record = opening_record(experiment, pair, rules.split.name, start.provenance, processes.device)
    record = replace(record, architecture=start.backbone.architecture, processes=processes.count)

    with locked(folder.path) if processes.leads else nullcontext():
        processes.wait()
        if folder.check(experiment, record.identity):
            log.info("%s already holds this very run.", folder.path)
            return
        task, backbone = _live_task(experiment, pair, start, canvases, processes)
        processes.wait()
        if processes.leads:
            folder.start(record)
        processes.wait()
        on_gpu = [processes.device] if processes.device.type == "cuda" else []
        tuned_kernels = torch.backends.cudnn.flags(
            True, benchmark=True, allow_tf32=start.provenance.precision != "fp32"
        )
        with (
            training_monitor(folder.path, watching, pair, processes) as monitor,
            torch.random.fork_rng(on_gpu),
            tuned_kernels,
        ):
            model, predictions = fit_model(experiment.head(processes.device), task, monitor)
        samples = Samples.take(pair, task, model, predictions)
        if processes.leads:
            write_tensors(folder.path / BACKBONE, backbone.network.state_dict())
            folder.finish(monitor.noted_in(record), pair, model, predictions, samples)
        processes.wait()


def _live_task(
    experiment: Experiment,
    pair: DomainPair,
    start: Extractor,
    canvases: Mapping[OpenDomain, Canvases],
    processes: Processes,
) -> tuple[Task, LiveBackbone]:
    settings: Any = experiment.settings
    provenance, frozen = start.provenance, (settings.frozen_stages, settings.frozen_batch_norm)
    backbone = LiveBackbone(start.backbone.build(), provenance.preprocessing, provenance.precision, *frozen).to(
        processes.device
    )
    pixels = {id(images): Pixels(images, canvases, processes.device) for images in (pair.target, pair.source)}
    example = pixels[id(pair.source)].take(torch.zeros(1, dtype=torch.long))
    parallel = processes.parallel(backbone, example, min(settings.batch_size, len(pair.target)))
    return pair.task(lambda images: LiveFeatures(pixels[id(images)], backbone, parallel, processes)), backbone


def _decoded(domain: OpenDomain, start: Extractor) -> tuple[OpenDomain, Canvases]:
    """The domain without the images that turn out to be unreadable, and its pixels."""
    index = domain.index
    files = list(zip(index.paths, map(bytes, index.digests), strict=True))
    with progress_bar(f"Decoding {domain.path.name}", "images") as progress:
        places = {digest: Path(domain.root or "", path) for path, digest in files}
        canvases = Canvases.of(places, start.provenance.preprocessing, cache_folder() / "pixels", progress)
    whole = Survey(domain.root or domain.path, index, np.zeros(len(index.paths)), domain.skipped)
    left = whole.without({path: canvases.unreadable[digest] for path, digest in files if digest in canvases.unreadable})
    return replace(domain, index=left.index, skipped=left.skipped), canvases
