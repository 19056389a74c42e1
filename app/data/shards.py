"""Filling one store from several processes, here or through Slurm."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..extract.errors import InputError
from ..system.slurm import run_jobs
from .cache import extract_into
from .domains import find_domain, report_skipped
from .image_options import ImageOptions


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
    listed = find_domain(domain, options.root)
    donors = [listed.path] if listed.store else []
    store = extract_into(out, listed, options.extractor(), views, shard, donors, overwrite)
    report_skipped(listed.path, store.manifest["skipped"], options.strict)
