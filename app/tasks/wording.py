"""The text side of a pair of domains: its classes, vocabulary and attributes, embedded by its own backbone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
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

# The prompts: for a class or a name of the vocabulary, for an attribute, and captions that fit every image.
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


def embed_words(
    text: TextCache, classes: Sequence[str], vocabulary: Sequence[str] | None, attributes: Sequence[str] = ()
) -> Wording:
    """Embed the prompts of the classes, the attributes, and the vocabulary or else the general one."""
    rarities = dict.fromkeys(vocabulary, 0.0) if vocabulary else text.general_names()
    names = list(rarities)
    prompts = [
        [NAME.format(in_words(name)) for name in classes],
        [NAME.format(in_words(name)) for name in names],
        list(ANYTHING),
        [ATTRIBUTE.format(in_words(name)) for name in attributes],
    ]
    embeddings = text.embed(list(chain.from_iterable(prompts)))
    of_classes, of_names, of_anything, of_attributes = embeddings.split([len(part) for part in prompts])
    words = Words(
        classes=of_classes,
        vocabulary=of_names,
        anything=of_anything,
        attributes=of_attributes if attributes else None,
        projection=text.image_projection(),
        rarity=of_names.new_tensor(list(rarities.values())),
    )
    return Wording(words, names, fingerprint(prompts))


def with_words(
    pair: DomainPair, device: torch.device, vocabulary: Sequence[str] | None = None, run: Path | None = None
) -> DomainPair:
    """The pair with its text embedded, if any of its backbones reads text. Otherwise it is returned as it is."""
    provenance = pair.source.origin.provenance
    table = pair.table
    has_bare_list = table is not None and not table.classes
    require_text(provenance.backbone if provenance else None, vocabulary, table)
    backbones = provenance.plain_parts if provenance else []
    readers = [place for place, part in enumerate(backbones) if reads_text(part.backbone)]
    if not readers:
        return pair
    reader = readers[0]

    try:
        text = TextCache(backbones[reader], device, run)
        wording = embed_words(text, pair.classes, vocabulary, table.attributes if table else ())
    except InputError as error:  # A store can be used where its backbone is not at hand.
        if vocabulary or has_bare_list:
            raise
        log.warning("This run goes without text. %s", error)
        return pair

    widths = [final for final, _ in pair.source.origin.parts]
    start = sum(widths[:reader])
    words = replace(wording.words, columns=(start, start + widths[reader]))
    if has_bare_list:
        table = _estimated_table(pair, words, device)
    return replace(pair, wording=replace(wording, words=words), table=table)


def _estimated_table(pair: DomainPair, words: Words, device: torch.device) -> AttributeTable:
    """Give a bare list of attributes its rows, from how well their words fit each class of the source."""
    attributes = words.attributes
    assert pair.table is not None
    assert attributes is not None
    task = replace(pair, table=None).cached_task(1, device)
    cosines = task.source.reduce(lambda block: words.joint(block) @ attributes.T)[:, 0]  # (images, attributes)
    means = class_means(cosines, task.labels, task.classes)
    spread = cosines.std(0, correction=0).clamp_min(1e-6)
    # A class gets 0.5 where it fits the attribute half a standard deviation better than the average class does.
    logits = 2 * (means - means.mean(0)) / spread - 1
    values = logits.sigmoid().double().round(decimals=2).cpu().numpy()
    return replace(pair.table, classes=pair.classes, values=values, given=False)
