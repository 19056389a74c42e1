"""End-to-end mode: the same methods on live features, with gradients into the backbone."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .attribute_tables import AttributeTable
from .backbone_choice import ImageOptions
from .domains import Domain, Found, cache_folder, report_skipped
from .experiments import Experiment
from .extract.errors import InputError
from .extract.extraction import Extractor
from .extract.live import Canvases, LiveBackbone
from .extract.replacement import locked
from .extract.survey import Survey, known_digests, survey
from .heads.features import Task
from .heads.model import fit_model
from .live_features import LiveFeatures
from .monitors import training_monitor
from .pairing import Pairing
from .processes import Processes
from .progress import progress_bar
from .run_format import BACKBONE, write_tensors
from .run_writing import RunFolder, map_points, opening_record
from .selection import Selection, select_source, select_target
from .splits import Split

log = logging.getLogger("unida")


def starting_backbone(experiment: Experiment, found: Sequence[Found], options: ImageOptions) -> Extractor:
    """The backbone that the options or the recipe name, or else the one that made the given stores."""
    like = next((domain.store.recipe for domain in found if domain.store), None)
    options = experiment.image_options(options)
    if options.precision not in (None, "fp32", "bf16"):
        raise InputError(f"--end-to-end cannot train in {options.precision}. Use --precision bf16 or fp32.")
    extractor = options.extractor(like and replace(like, precision=options.precision or "bf16"))
    if extractor.recipe.precision == "fp16":  # Gradients underflow in it.
        return replace(extractor, recipe=replace(extractor.recipe, precision="fp32"))
    return extractor


def live_domain(found: Found) -> Domain:
    listing = found.images()
    surveyed = survey(listing, known_digests(found.store)).without_unreadable(found.store)
    if not surveyed.index.paths:
        raise InputError(f"None of the images of {found.path} can be opened. Check that they are under {listing.root}.")
    return Domain(found.path, listing.root, surveyed.index, surveyed.skipped, None)


def fine_tune(
    experiment: Experiment,
    found: Sequence[Found],
    split: Split,
    unlabelled: bool,
    table: AttributeTable | None,
    options: ImageOptions,
    folder: RunFolder,
    processes: Processes,
    tensorboard: bool = False,
) -> None:
    """Train into `folder`, or go on from its checkpoint. `found` is the sources, and last the target."""

    def pair(domains: list[Domain]) -> Pairing:
        return Pairing(select_source(domains[:-1], split), select_target(domains[-1], split, unlabelled), table)

    start, domains = starting_backbone(experiment, found, options), [live_domain(domain) for domain in found]
    if start.backbone.weights.resolve().parent == folder.path.resolve():
        raise InputError(f"{folder.path} holds the backbone that this run starts from. Choose another --out.")
    pairing = pair(domains)
    with progress_bar("Decoding", "images") as progress:
        files = dict([*_files(pairing.source), *_files(pairing.target)])
        canvases = Canvases(files, start.recipe.preprocessing, cache_folder(), progress)
    if canvases.unreadable:
        domains = [_without(domain, canvases.unreadable) for domain in domains]
        pairing = pair(domains)
    for domain in domains:
        report_skipped(domain.path, domain.skipped, options.strict)
    record = opening_record(experiment, pairing, split.name, start.recipe, processes.device)
    record |= {"architecture": start.backbone.architecture, "processes": processes.count}

    with locked(folder.path) if processes.leads else nullcontext():
        processes.wait()
        if folder.check(experiment, record["identity"]):
            log.info("%s already holds this very run.", folder.path)
            return
        task, backbone = _live_task(experiment, pairing, start, canvases, processes)
        processes.wait()
        if processes.leads:
            folder.start(record)
        processes.wait()
        on_gpu = [processes.device] if processes.device.type == "cuda" else []
        tuned_kernels = torch.backends.cudnn.flags(True, benchmark=True, allow_tf32=start.recipe.precision != "fp32")
        with (
            training_monitor(folder.path, tensorboard, processes) as monitor,
            torch.random.fork_rng(on_gpu),
            tuned_kernels,
        ):
            model, answers = fit_model(experiment.head(processes.device), task, monitor)
        points = map_points(task, model, answers)
        if processes.leads:
            write_tensors(folder.path / BACKBONE, backbone.network.state_dict())
            folder.finish(record, pairing, model, answers, points)
        processes.wait()


def _live_task(
    experiment: Experiment, pairing: Pairing, start: Extractor, canvases: Canvases, processes: Processes
) -> tuple[Task, LiveBackbone]:
    settings: Any = experiment.settings
    recipe, frozen = start.recipe, (settings.frozen_stages, settings.frozen_batch_norm)
    backbone = LiveBackbone(start.backbone.build(), recipe.preprocessing, recipe.precision, *frozen).to(
        processes.device
    )
    canvases.move_to(processes.device)
    example = canvases.take(torch.zeros(1, dtype=torch.long, device=processes.device))
    parallel = processes.parallel(backbone, example, min(settings.batch_size, len(pairing.target)))

    def features(images: Selection) -> LiveFeatures:
        places = torch.tensor([canvases.row[digest] for digest, _ in _files(images)])
        return LiveFeatures(canvases, places, backbone, parallel, processes)

    return pairing.task(features), backbone


def _files(images: Selection) -> list[tuple[bytes, Path]]:
    """Each image's digest and file."""
    rows = [(images.domains[part], row) for part, row in zip(images.parts, images.rows, strict=True)]
    return [
        (bytes(domain.index.digests[row]), Path(domain.root or "", domain.index.paths[row])) for domain, row in rows
    ]


def _without(domain: Domain, unreadable: dict[str, str]) -> Domain:
    left = Survey(domain.index, np.zeros(len(domain.index.paths)), domain.skipped).without(unreadable)
    if not left.index.paths:
        raise InputError(f"None of the images of {domain.path} can be read. Convert them to JPEG or PNG.")
    return replace(domain, index=left.index, skipped=left.skipped)
