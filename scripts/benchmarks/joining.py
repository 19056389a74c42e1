"""What --backbone auto and --refine take, against extracting with each backbone once."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import unida
from unida.extract.backbones.backbones import CANDIDATES
from unida.fitting import frozen_backbone
from unida.system.places import cache_folder

from . import synthetic
from .measuring import Table, measure


def with_empty_cache(scratch: Path) -> Path:
    """But for the vocabulary, which is embedded once on a machine and not once for each job."""
    text, cache = cache_folder() / "text", Path(tempfile.mkdtemp(dir=scratch))
    text.mkdir(parents=True, exist_ok=True)
    (cache / "text").symlink_to(text)
    os.environ["UNIDA_CACHE"] = str(cache)
    return cache


def each_once(scratch: Path) -> Callable[[], object]:
    cache, extract = with_empty_cache(scratch), unida.extract_features
    jobs = [(scratch / domain, name) for name in CANDIDATES for domain in ("labelled", "unlabelled")]
    return lambda: [extract(domain, cache / f"{n}.zarr", backbone=name) for n, (domain, name) in enumerate(jobs)]


def adapting(scratch: Path, refine: bool) -> Callable[[], object]:
    frozen_backbone.NEAR = 2  # The generated domains are alike, and the second pass is what is to be timed.
    given, adapt = (scratch / "labelled", scratch / "unlabelled", with_empty_cache(scratch) / "run"), unida.adapt
    return lambda: adapt(*given, backbone="auto", refine=refine, report=False)


def joining_rows(table: Table, scratch: Path, count: int) -> None:
    for number, file in enumerate(sorted(synthetic.images(scratch / "images", count).iterdir())[:count]):
        folder = scratch / ("labelled/cloud", "labelled/stone", "unlabelled", "unlabelled")[number % 4]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    baseline = "each backbone once", measure(each_once, scratch)
    table.row(f"adapt --backbone auto, {count} images", measure(adapting, scratch, False), baseline)
    table.row("  with --refine", measure(adapting, scratch, True), baseline)
