"""Stage one as users call it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..backbones.choice import chosen_precision
from ..backbones.loading import with_available_backbones
from ..backbones.options import ImageOptions
from ..domains.feature_store import FeatureStore
from ..domains.opening import report_skipped
from ..domains.shards import extract_on_slurm, extract_shard
from ..extract.errors import InputError
from ..extract.stores.provenance import Provenance
from ..extract.stores.store import Store, is_store, read_manifest
from ..system.slurm import check_executor

_MAX_SHARDS = 10_000  # Slurm takes about a thousand jobs in an array by default.


def extract_features(
    domain: str | Path,
    out: str | Path,
    *,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    preprocessing: str | None = None,
    image_size: int | None = None,
    precision: str | None = None,
    fast: bool = False,
    refine: bool = False,
    views: int = 1,
    shard: str | None = None,
    root: str | Path | None = None,
    label_column: str | None = None,
    label_level: int | None = None,
    unlabelled: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    executor: str = "local",
    jobs: int = 4,
    slurm: Mapping[str, str] | None = None,
) -> FeatureStore:
    """Fill the store `out` from a folder or list of images, computing only what it lacks. As `unida extract`."""
    options = ImageOptions(
        backbone=backbone,
        weights=weights,
        preprocessing=preprocessing,
        image_size=image_size,
        precision=chosen_precision(precision, fast),
        refine=refine,
        root=root,
        label_column=label_column,
        label_level=label_level,
        strict=strict,
        device=device,
    )
    out = Path(out).expanduser()
    if is_store(out) and not overwrite:
        with suppress(InputError):  # What is wrong with the store is dealt with as it is filled.
            options = options.going_on_from(Provenance.from_json(read_manifest(out)["recipe"]))
    options = with_available_backbones(options)
    if check_executor(executor, jobs, slurm) == "local":
        extract_shard(Path(domain).expanduser(), out, options, views, _parse_shard(shard), overwrite, unlabelled)
    elif shard is not None:
        raise InputError(
            "`executor='slurm'` makes its own shards. Leave out `shard=`, and set their number with `jobs=`."
        )
    else:
        extract_on_slurm(Path(domain).expanduser(), out, options, views, jobs, slurm, overwrite, unlabelled)
        report_skipped(Path(domain), Store(out).manifest["skipped"], strict)
    return FeatureStore(out)


def _parse_shard(shard: str | None) -> tuple[int, int]:
    """From I/N to the shard's number and the count of shards."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard or "0/1")
    if match:
        number, count = map(int, match.groups())
        if number <= count and 1 <= count <= _MAX_SHARDS:
            return number, count
    raise InputError(f"`shard=` cannot be '{shard}'. Write I/N, such as 0/4, with I from 0 to N - 1 or from 1 to N.")
