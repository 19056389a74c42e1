"""The names that a group of unknowns may be given: a general list, or a user's own."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from .tables import MEGABYTE, name_key, read_text, separator_of, split_rows

DEFAULT_NAMES = 3500  # As many as two cores embed in five minutes.
MOST_NAMES = 50_000
_LONGEST_NAME = 200
_PEOPLE = range(9_483_738, 11_408_559)  # WordNet 3.0's kinds of people, among which are slurs.
# WordNet lists these under a harmless sense, mostly an animal's.
_INSULTS = {"ass", "bitch", "cock", "homo", "jackass", "tit", "pussy", "dick", "booby", "coon"}
# Everyday things and places for which ImageNet has no class.
_LACKING = ("person", "child", "crowd", "face", "hand", "city", "village", "forest", "river", "sea", "sky", "text")
_HEADERS = {"name", "names", "word", "words", "vocabulary", "label", "labels", "class", "classes", "attributes"}


def general_names(pieces: Callable[[str], list[int]]) -> dict[str, float]:
    """ImageNet-1k's classes, and the commonest one-word nouns of ImageNet-21k, as timm has them from WordNet 3.0.

    Each has its rarity, which a tokeniser's `pieces` tell: a common word has few of them, with low numbers.
    """
    from timm.data import ImageNetInfo

    def fewest(name: str) -> list[int]:
        return min(pieces(name), pieces(name.removesuffix("s")), key=len)  # A plural is as common as its stem.

    def rarity(name: str) -> float:
        return sum(math.log(piece + 1000) for piece in fewest(name))

    def names_of(subset: str) -> list[str]:
        info = ImageNetInfo(subset)
        names = []
        for synset in (label for label in info.label_names() if int(label[1:]) not in _PEOPLE):
            synonyms = info.label_name_to_description(synset).lower().split(", ")
            # The first synonym is sometimes a rare word, as "ashcan" is beside "trash can".
            plain = next((name for name in synonyms[:2] if len(pieces(name)) == len(name.split())), synonyms[0])
            names += [synonyms[0], plain, *(name for name in synonyms[1:3] if len(name) > 2 and len(fewest(name)) == 1)]
        return names

    whole_words = [name for name in names_of("imagenet-22k") if len(fewest(name)) == 1]
    nouns = sorted((name for name in [*whole_words, *names_of("imagenet-12k")] if name.isalpha()), key=rarity)
    names = [name for name in dict.fromkeys([*_LACKING, *names_of("imagenet-1k"), *nouns]) if name not in _INSULTS]
    return {name: round(rarity(name), 2) for name in sorted(names[:DEFAULT_NAMES])}


def read_names(path: Path) -> list[str]:
    """A name a line, as typed or as a spreadsheet saves one column."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a text file with one name on each line.")
    text = read_text(path, 4 * MEGABYTE)
    rows = [(line, [*filter(None, cells)]) for line, cells in split_rows(text, separator_of(text), path)]
    header = [row for row, (_, cells) in enumerate(rows[:5]) if len(cells) == 1 and cells[0].casefold() in _HEADERS]
    names: dict[str, str] = {}
    for line, cells in rows[header[0] + 1 if header else 0 :]:
        if len(cells) > 1 or len(cells[0]) > _LONGEST_NAME:
            raise InputError(
                f"{path}, line {line} is not one name. Put each on its own line, and quote any with a comma."
            )
        name = " ".join(re.sub(r"^(\d+[.)]|[-*•])\s+", "", cells[0]).split())
        names.setdefault(name_key(name), name)
    if not 0 < len(names) <= MOST_NAMES:
        raise InputError(f"{path} has {len(names):,} names. Give from 1 to {MOST_NAMES:,}, one on each line.")
    return list(names.values())


def in_words(name: str) -> str:
    """A folder's name as it is said: `grizzly+bear`, `n02132136_brown_bear` and `GrizzlyBear` lose their marks."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_+]", " ", re.sub(r"n\d{8}|^\d+[._]", " ", name))
    return " ".join(spaced.strip(" -").lower().split()) or name
