"""The text side of a pair of domains: its classes, vocabulary and attributes, embedded by its own backbone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..backbones.text_cache import TextCache
from ..extract.backbones.backbones import TEXT_BACKBONE
from ..extract.backbones.text import reads_text
from ..extract.errors import InputError, log
from ..extract.files.vocabulary import in_words
from ..heads.core.linear import class_means
from ..heads.core.words import Words
from ..system.files import fingerprint
from .attribute_tables import AttributeTable
from .pair import DomainPair, Wording

NAME = "a photo of a {}."
ATTRIBUTE = "a photo of something {}."
ANYTHING = ("a photo.", "a photo of something.", "a photo of an object.", "a picture.")


def require_text(backbone: str | None, vocabulary: Sequence[str] | None, table: AttributeTable | None) -> None:
    """Refuse what only text can serve, unless `backbone` reads it. None stands for a run without text."""
    if backbone and reads_text(backbone):
        return
    fix = f"needs a run on frozen features of a backbone that reads text, such as `backbone='{TEXT_BACKBONE}'`"
    if vocabulary:
        raise InputError(f"`vocabulary=` {fix}. Or give it to `unida name`, after any run.")
    if table and not table.classes:
        raise InputError(
            f"{table.path} is not a table, and a bare list of attributes {fix}. For a table, put attribute names in "
            "the first row, and start each row with a class."
        )


def embedded(
    text: TextCache, classes: Sequence[str], vocabulary: Sequence[str] | None, attributes: Sequence[str] = ()
) -> Wording:
    rarities = dict.fromkeys(vocabulary, 0.0) if vocabulary else text.general_names()
    names = list(rarities)
    parts = [[NAME.format(in_words(name)) for name in part] for part in (classes, names)]
    parts += [list(ANYTHING), [ATTRIBUTE.format(in_words(name)) for name in attributes]]
    embeddings = text.embed([prompt for part in parts for prompt in part])
    of_classes, general, anything, traits = embeddings.split(list(map(len, parts)))
    rarity = general.new_tensor(list(rarities.values()))
    words = Words(of_classes, general, anything, traits if attributes else None, text.image_projection(), rarity=rarity)
    return Wording(words, names, fingerprint(parts))


def with_words(
    pair: DomainPair, device: torch.device, vocabulary: Sequence[str] | None = None, carried: Path | None = None
) -> DomainPair:
    """The pair itself unless its features come from a backbone that reads text."""
    made = pair.source.origin.provenance
    parts = pair.source.origin.parts
    table = pair.table
    require_text(made.backbone if made else None, vocabulary, table)
    backbones = made.plain_parts if made else []
    readers = [(place, part) for place, part in enumerate(backbones) if reads_text(part.backbone)]
    if not readers:
        return pair
    place, reader = readers[0]
    try:
        text = TextCache(reader, device, carried)
        wording = embedded(text, pair.classes, vocabulary, table.attributes if table else ())
    except InputError as error:  # Stores work without their backbone.
        if vocabulary or (table and not table.classes):
            raise
        log.warning("This run goes without text. %s", error)
        return pair
    start = sum(final for final, _ in parts[:place])
    wording = replace(wording, words=replace(wording.words, columns=(start, start + parts[place][0])))
    if table and not table.classes:
        table = _filled(pair, wording.words, device)
    return replace(pair, wording=wording, table=table)


def _filled(pair: DomainPair, words: Words, device: torch.device) -> AttributeTable:
    """A bare list of attributes gets its rows from how well their words fit each class of the source."""
    attributes = words.attributes
    assert pair.table is not None
    assert attributes is not None
    task = replace(pair, table=None).cached_task(1, device)
    fits = task.source.reduce(lambda block: words.joint(block) @ attributes.T)[:, 0]
    means = class_means(fits, task.labels, task.classes)
    values = (2 * (means - means.mean(0)) / fits.std(0, correction=0).clamp_min(1e-6) - 1).sigmoid()
    rounded = values.double().round(decimals=2).cpu().numpy()
    return replace(pair.table, classes=pair.classes, values=rounded, given=False)
