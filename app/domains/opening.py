"""From what the user names as a DOMAIN to its images, and through the cache of stores to their features."""

from collections.abc import Sequence
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.errors import InputError, counted, log, some
from ..extract.extraction.digests import read_digests, without_unreadable
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.updating import update_store
from ..extract.images import ImageSet, Origin
from ..extract.inputs.label_choice import LabelChoice, Use
from ..extract.inputs.reading import list_images
from ..extract.stores.provenance import require_compatible
from ..extract.stores.store import Store, is_store
from ..system.progress import progress_bar
from .cache import cache_path, cached_stores
from .feature_store import mending_advice
from .waiting import lacking, say_how_long


def find_domain(
    domain: str | Path,
    root: str | Path | None = None,
    choice: LabelChoice = LabelChoice(),  # noqa: B008
) -> ImageSet:
    """Where labels are wanted, it says where they came from."""
    path = Path(domain).expanduser()
    if is_store(path):
        images = ImageSet.of_store(Store(path))
    else:
        images = list_images(path, Path(root).expanduser() if root else None, choice)
    if choice.wanted and (classes := sorted(set(images.labels) - {""})):
        count = counted(len(classes), "class", "classes")
        log.info("%s: %s from %s: %s.", path, count, images.origin.labels_from, some(classes))
    elif choice.wanted:
        log.info("%s: no labels.", path)
    return images


def find_domains(domains: Sequence[tuple[str | Path, Use]], options: ImageOptions) -> list[ImageSet]:
    """Each comes with the use of its labels. A column or a level that the options name must serve one of them."""
    sets = [find_domain(domain, options.root, options.labels(use)) for domain, use in domains]
    if (options.label_column or options.label_level) and not any(images.origin.chosen for images in sets):
        wanted = f"a column {options.label_column}" if options.label_column else f"a level {options.label_level}"
        option = "`label_column=`" if options.label_column else "`label_level=`"
        given = some([str(domain) for domain, _ in domains]) or "what is given"
        raise InputError(f"Nothing in {given} has {wanted}. Check {option}, or leave it out.")
    return sets


def with_digests(images: ImageSet) -> ImageSet:
    """Known by their content, and without features."""
    return without_unreadable(read_digests(images.as_files(), images)[0], images)


def with_features(
    sets: Sequence[ImageSet], options: ImageOptions, views: int = 1, like: Origin | None = None, announce: bool = True
) -> list[ImageSet]:
    """Extract what the cache lacks of the sets that have no features. All must match each other, and `like`."""
    ready = [origin for origin in (like, *(images.origin for images in sets)) if origin and origin.parts]
    stores = [origin.store.require_finished() for origin in ready if origin.store]
    waiting = [images.origin.path for images in sets if not images.origin.parts]
    provenance = ready[0].provenance if ready else None
    if waiting and ready and provenance is None:
        raise InputError(
            f"{ready[0].path} comes from imported features, so the images of {waiting[0]} cannot be "
            "matched to it. Compute their features in the same way, and `unida import` them."
        )
    extractor = options.extractor(provenance) if waiting or (provenance and options.name_a_backbone) else None
    for other in ready[1:]:
        _require_alike(ready[0], other)
    if ready and extractor:
        name = str(waiting[0]) if waiting else "the backbone in the options"
        require_compatible(str(ready[0].path), provenance, name, extractor.provenance)

    if extractor and announce:
        say_how_long(sets, extractor, views)
    opened = []
    for place, images in enumerate(sets):
        if extractor and not images.origin.parts:
            out = cache_path(images, extractor.provenance, views)
            later = sum(lacking(other, extractor, views) for other in sets[place + 1 :] if not other.origin.parts)
            store = extract_into(out, images, extractor, views, [store.path for store in stores], True, later)
            images = ImageSet.of_store(store, images.origin)
        elif advice := mending_advice(images):
            log.warning("%s", advice)
        report_skipped(images.origin.path, images.origin.skipped, options.strict)
        opened.append(images)
    return opened


def _require_alike(first: Origin, other: Origin) -> None:
    require_compatible(str(first.path), first.provenance, str(other.path), other.provenance)
    if other.dimension != first.dimension:
        raise InputError(
            f"{first.path} has features of dimension {first.dimension}, but those of {other.path} "
            f"have dimension {other.dimension}. Make both with the same network."
        )


def report_skipped(domain: Path, skipped: Sequence[dict[str, str]], strict: bool) -> None:
    if skipped:
        files = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 20)
        if strict:
            raise InputError(
                f"{domain} has files that cannot be used: {files}. Fix or remove them, or drop `strict=True`."
            )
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
