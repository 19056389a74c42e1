"""Filling one store from several processes, here or through Slurm."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.errors import InputError, log
from ..extract.extraction.filling import fill
from ..extract.extraction.updating import store_for_shards
from ..extract.stores.provenance import Provenance
from ..extract.stores.store import Store, is_store, read_manifest
from ..system.progress import progress_bar
from ..system.slurm import run_jobs
from .opening import cached_stores, extract_into, find_domain, report_skipped


def extract_on_slurm(
    domain: Path,
    out: Path,
    options: ImageOptions,
    views: int,
    jobs: int,
    slurm: Mapping[str, str] | None,
    overwrite: bool,
) -> None:
    replace(options, device="cpu").extractor()  # Fetches the weights once, here: compute nodes often have no network.
    calls = [(domain, out, replace(options, strict=False), views, (shard, jobs), overwrite) for shard in range(jobs)]
    if errors := run_jobs(extract_shard, calls, out.with_name(f"{out.name}.logs"), slurm):
        raise InputError(f"{len(errors)} of {jobs} shards failed; run this again to finish. {errors[0]}")


def extract_shard(
    domain: Path, out: Path, options: ImageOptions, views: int, shard: tuple[int, int], overwrite: bool
) -> None:
    images = find_domain(domain, options.root) if shard[1] == 1 else None
    # A store that is extracted into itself is being mended, and keeps its backbone.
    mended = Store(out).provenance if is_store(out) and domain.resolve() == out.resolve() else None
    if is_store(out) and not overwrite:
        with suppress(InputError):  # What is wrong with the store is dealt with as it is filled.
            options = options.going_on_from(Provenance.from_json(read_manifest(out)["recipe"]))
    extractor = options.extractor(mended)
    other_stores = [domain] if is_store(domain) else []
    if images is None:
        arguments = [str(Path(path).expanduser().resolve()) for path in (domain, options.root) if path]
        store = store_for_shards(out, arguments, lambda: find_domain(domain, options.root), extractor, views, overwrite)
        with progress_bar(f"Extracting shard {shard[0]}/{shard[1]}", "images") as progress:
            computed, _ = fill(store, extractor, [*other_stores, *cached_stores(extractor.provenance)], shard, progress)
        log.info("%s: %d images, %d extracted now by this shard.", domain, store.rows, computed)
        if store.finished or store.has_pending():
            report_skipped(domain, store.manifest["skipped"], options.strict)
            return
    # The last shard completes the store as a lone process would, and so sees any image that has changed meanwhile.
    store = extract_into(out, images or find_domain(domain, options.root), extractor, views, other_stores, overwrite)
    report_skipped(domain, store.manifest["skipped"], options.strict)
