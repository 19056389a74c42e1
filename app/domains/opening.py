"""From what the user names as a DOMAIN to its images, and through the cache of stores to their features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.errors import InputError, counted, log, some
from ..extract.extraction.digests import read_digests, without_unreadable
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.updating import update_store
from ..extract.images import ImageSet, Origin
from ..extract.inference.negatives import Negatives
from ..extract.inputs.label_choice import LabelChoice, Use
from ..extract.inputs.reading import list_images
from ..extract.stores.provenance import require_compatible
from ..extract.stores.store import Store, is_store
from ..system.progress import progress_bar
from ..system.run_files import is_run
from .cache import cache_path, cached_stores
from .feature_store import mending_advice
from .waiting import lacking, say_how_long


def find_domain(
    domain: str | Path,
    root: str | Path | None = None,
    choice: LabelChoice = LabelChoice(),  # noqa: B008
) -> ImageSet:
    """The images of a folder, a list or a store. Where labels are wanted, the log says where they came from."""
    path = Path(domain).expanduser()
    if is_store(path):
        images = ImageSet.of_store(Store(path))
    else:
        images = list_images(path, Path(root).expanduser() if root else None, choice)
    if not choice.wanted:
        return images
    classes = sorted(set(images.labels) - {""})
    if classes:
        count = counted(len(classes), "class", "classes")
        log.info("%s: %s from %s: %s.", path, count, images.origin.labels_from, some(classes))
    else:
        log.info("%s: no labels.", path)
    return images


def find_domains(domains: Sequence[tuple[str | Path, Use]], options: ImageOptions) -> list[ImageSet]:
    """Each domain comes with the use of its labels. A column or a level in the options must serve one of them."""
    sets = [find_domain(domain, options.root, options.labels(use)) for domain, use in domains]
    if (options.label_column or options.label_level) and not any(images.origin.chosen for images in sets):
        wanted = f"a column {options.label_column}" if options.label_column else f"a level {options.label_level}"
        option = "`label_column=`" if options.label_column else "`label_level=`"
        given = some([str(domain) for domain, _ in domains]) or "what is given"
        raise InputError(f"Nothing in {given} has {wanted}. Check {option}, or leave it out.")
    return sets


def with_digests(images: ImageSet) -> ImageSet:
    """The readable images, each known by its content, and without features."""
    digested, _ = read_digests(images.as_files(), images)
    return without_unreadable(digested, images)


def with_features(
    sets: Sequence[ImageSet],
    options: ImageOptions,
    views: int = 1,
    like: Origin | None = None,
    announce: bool = True,
    negatives: Negatives | None = None,
) -> list[ImageSet]:
    """Extract what the cache lacks of the sets that have no features. All must match each other, and `like`.

    `announce` says beforehand how long that will take.
    """
    ready = [images.origin for images in sets if images.origin.parts]
    if like and like.parts:
        ready.insert(0, like)
    stores = [origin.store.require_finished().path for origin in ready if origin.store]
    waiting = [images.origin.path for images in sets if not images.origin.parts]
    extractor = _matching_extractor(ready, waiting, options)
    if extractor:
        extractor = replace(extractor, negatives=negatives)
    if extractor and announce:
        say_how_long(sets, extractor, views)

    opened = []
    for place, images in enumerate(sets):
        if extractor and not images.origin.parts:
            out = cache_path(images, extractor.provenance, views)
            later = sum(lacking(other, extractor, views) for other in sets[place + 1 :] if not other.origin.parts)
            store = extract_into(out, images, extractor, views, stores, overwrite=True, later=later)
            images = ImageSet.of_store(store, images.origin)
        elif advice := mending_advice(images):
            log.warning("%s", advice)
        report_skipped(images.origin.path, images.origin.skipped, options.strict)
        opened.append(images)
    return opened


def _matching_extractor(ready: Sequence[Origin], waiting: Sequence[Path], options: ImageOptions) -> Extractor | None:
    """The extractor for the `waiting` domains, if one is needed. Refuses features unlike the `ready` ones."""
    if not ready:
        return options.extractor() if waiting else None
    first, *others = ready
    if waiting and first.provenance is None:
        raise InputError(
            f"{first.path} comes from imported features, so the images of {waiting[0]} cannot be "
            "matched to it. Compute their features in the same way, and `unida import` them."
        )
    extractor = None
    if waiting or (first.provenance and options.name_a_backbone):
        extractor = options.extractor(first.provenance, run=first.path if is_run(first.path) else None)
    for other in others:
        _require_alike(first, other)
    if extractor:
        name = str(waiting[0]) if waiting else "the backbone in the options"
        require_compatible(str(first.path), first.provenance, name, extractor.provenance)
    return extractor


def _require_alike(first: Origin, other: Origin) -> None:
    require_compatible(str(first.path), first.provenance, str(other.path), other.provenance)
    if other.dimension != first.dimension:
        raise InputError(
            f"{first.path} has features of dimension {first.dimension}, but those of {other.path} "
            f"have dimension {other.dimension}. Make both with the same network."
        )


def report_skipped(domain: Path, skipped: Sequence[dict[str, str]], strict: bool) -> None:
    if not skipped:
        return
    files = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 20)
    if strict:
        raise InputError(f"{domain} has files that cannot be used: {files}. Fix or remove them, or drop `strict=True`.")
    log.warning("%s: skipped %s.", domain, files)


def extract_into(
    out: Path,
    images: ImageSet,
    extractor: Extractor,
    views: int,
    other_stores: Sequence[Path],
    overwrite: bool,
    later: int = 0,
) -> Store:
    """Each part of joined features also gets a store of its own in the cache, which any other run can use.

    `later` is the number of images in the domains that come after this one.
    """
    reusable = [*other_stores, *cached_stores(extractor.provenance)]
    parts = [cache_path(images, part.provenance, views) for part in extractor.parts]
    with progress_bar(f"Extracting {images.origin.short_name}", "images", later) as progress:
        store, computed = update_store(out, images.as_files(), extractor, views, reusable, progress, overwrite, parts)
    log.info("%s: %d images, %d extracted now.", images.origin.path, store.rows, computed)
    return store
