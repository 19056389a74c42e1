"""Filling one store from several processes, here or through Slurm."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.errors import InputError, log, some
from ..extract.extraction.filling import fill
from ..extract.extraction.updating import store_for_shards
from ..extract.images import ImageSet
from ..extract.stores.store import Store, is_store
from ..system.progress import progress_bar
from ..system.slurm import run_jobs
from .cache import cached_stores
from .copies import in_two_classes
from .opening import extract_into, find_domains, report_skipped
from .waiting import say_how_long


def extract_on_slurm(
    domain: Path,
    out: Path,
    options: ImageOptions,
    views: int,
    jobs: int,
    slurm: Mapping[str, str] | None,
    overwrite: bool,
    unlabelled: bool,
) -> None:
    _listed(domain, options, unlabelled)  # What would stop every job stops the command.
    replace(options, device="cpu").extractor()  # Fetches the weights once, here: compute nodes often have no network.
    lenient = replace(options, strict=False)
    calls = [(domain, out, lenient, views, (shard, jobs), overwrite, unlabelled) for shard in range(jobs)]
    if errors := run_jobs(extract_shard, calls, out.with_name(f"{out.name}.logs"), slurm):
        raise InputError(f"{len(errors)} of {jobs} shards failed; run this again to finish. {errors[0]}")


def _listed(domain: Path, options: ImageOptions, unlabelled: bool) -> ImageSet:
    (images,) = find_domains([(domain, "none" if unlabelled else "optional")], options)
    if unlabelled:
        return ImageSet.of(replace(images.origin, numbers={}), images.paths, [""] * len(images))
    return images


def extract_shard(
    domain: Path,
    out: Path,
    options: ImageOptions,
    views: int,
    shard: tuple[int, int],
    overwrite: bool,
    unlabelled: bool,
) -> None:
    """Fill one `shard` of the store `out`, which is its number and the count of shards."""
    number, shards = shard
    listed = partial(_listed, domain, options, unlabelled)
    images = listed() if shards == 1 else None  # Of several shards, only the first lists the images.
    # A store that is extracted into itself is being mended, and keeps its backbone.
    mended = Store(out).provenance if is_store(out) and domain.resolve() == out.resolve() else None
    extractor = options.extractor(mended)
    other_stores = [domain] if is_store(domain) else []
    if images is not None and not is_store(out):
        say_how_long([images], extractor, views)
    if images is None:
        arguments = [str(Path(path).expanduser().resolve()) for path in (domain, options.root) if path]
        arguments += [str(given) for given in (options.label_column, options.label_level, unlabelled) if given]
        store = store_for_shards(out, arguments, listed, extractor, views, overwrite)
        with progress_bar(f"Extracting shard {number}/{shards}", "images") as progress:
            reusable = [*other_stores, *cached_stores(extractor.provenance)]
            computed, _ = fill([store], extractor, reusable, shard, progress)
        log.info("%s: %d images, %d extracted now by this shard.", domain, store.rows, computed)
        if store.finished or store.has_pending():
            report_skipped(domain, store.manifest["skipped"], options.strict)
            return
    # The last shard completes the store as a lone process would, and so sees any image that has changed meanwhile.
    store = extract_into(out, images or listed(), extractor, views, other_stores, overwrite)
    report_skipped(domain, store.manifest["skipped"], options.strict)
    _, copies = in_two_classes(ImageSet.of_store(store))
    if copies:
        log.warning(
            "%s has the same image in two classes, and as a source will go without: %s.", domain, some(copies, 20)
        )
