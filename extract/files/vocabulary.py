"""The names that a group of unknowns may be given: a general list, or a user's own."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from .tables import MEGABYTE, name_key, read_text, separator_of, split_rows

DEFAULT_NAMES = 3500  # As many as two cores embed in five minutes.
MOST_NAMES = 50_000  # At that rate, over an hour.
_LONGEST_NAME = 200  # Characters. A longer line is prose.
_HEADER_WITHIN = 5  # Rows. Further down, a word such as "label" is a name.
_LIST_MARKER = re.compile(r"^(\d+[.)]|[-*•])\s+")

Pieces = Callable[[str], list[int]]  # From a name to the numbers of its tokens.

_PEOPLE = range(9_483_738, 11_408_559)  # WordNet 3.0's kinds of people, among which are slurs.
# WordNet lists these under a harmless sense, mostly an animal's.
_INSULTS = {"ass", "bitch", "cock", "homo", "jackass", "tit", "pussy", "dick", "booby", "coon"}
# Everyday things and places for which ImageNet has no class.
_LACKING = ("person", "child", "crowd", "face", "hand", "city", "village", "forest", "river", "sea", "sky", "text")
_HEADERS = {"name", "names", "word", "words", "vocabulary", "label", "labels", "class", "classes", "attributes"}


def general_names(pieces: Pieces) -> dict[str, float]:
    """ImageNet-1k's classes, and the commonest one-word nouns of ImageNet-21k, as timm has them from WordNet 3.0.

    Each has its rarity, which a tokeniser's `pieces` tell: a common word has few of them, with low numbers.
    """

    def rarity(name: str) -> float:
        return sum(math.log(piece + 1000) for piece in _fewest_pieces(name, pieces))

    candidates = [name for name in _imagenet_names("imagenet-22k", pieces) if _is_one_piece(name, pieces)]
    candidates += _imagenet_names("imagenet-12k", pieces)
    nouns = sorted((name for name in candidates if name.isalpha()), key=rarity)

    by_priority = dict.fromkeys([*_LACKING, *_imagenet_names("imagenet-1k", pieces), *nouns])
    names = [name for name in by_priority if name not in _INSULTS]
    return {name: round(rarity(name), 2) for name in sorted(names[:DEFAULT_NAMES])}


def _imagenet_names(subset: str, pieces: Pieces) -> list[str]:
    """The first name of each class but the kinds of people, and its next synonyms if they are common words."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    names = []
    for synset in info.label_names():
        if int(synset.removeprefix("n")) in _PEOPLE:
            continue
        synonyms = info.label_name_to_description(synset).lower().split(", ")
        names.append(synonyms[0])
        # The first synonym is sometimes a rare word, as "ashcan" is beside "trash can".
        in_common_words = [name for name in synonyms[:2] if len(pieces(name)) == len(name.split())]
        names += in_common_words[:1]
        names += [name for name in synonyms[1:3] if len(name) > 2 and _is_one_piece(name, pieces)]
    return names


def _fewest_pieces(name: str, pieces: Pieces) -> list[int]:
    """The pieces of the name or of its singular, since a plural is as common as its stem."""
    return min(pieces(name), pieces(name.removesuffix("s")), key=len)


def _is_one_piece(name: str, pieces: Pieces) -> bool:
    return len(_fewest_pieces(name, pieces)) == 1


def read_names(path: Path) -> list[str]:
    """The names in a file that has one on each line, as typed or as a spreadsheet saves one column."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a text file with one name on each line.")
    text = read_text(path, 4 * MEGABYTE)
    rows = []
    for line, cells in split_rows(text, separator_of(text), path):
        rows.append((line, [cell for cell in cells if cell]))

    names: dict[str, str] = {}
    for line, cells in _below_any_header(rows):
        if len(cells) > 1 or len(cells[0]) > _LONGEST_NAME:
            raise InputError(
                f"{path}, line {line} is not one name. Put each on its own line, and quote any with a comma."
            )
        words = _LIST_MARKER.sub("", cells[0]).split()
        name = " ".join(words)
        names.setdefault(name_key(name), name)
    if not 0 < len(names) <= MOST_NAMES:
        raise InputError(f"{path} has {len(names):,} names. Give from 1 to {MOST_NAMES:,}, one on each line.")
    return list(names.values())


def _below_any_header(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    for number, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        if len(cells) == 1 and cells[0].casefold() in _HEADERS:
            return rows[number + 1 :]
    return rows


def in_words(name: str) -> str:
    """A folder's name as it is said. `grizzly+bear`, `n02132136_grizzly_bear` and `GrizzlyBear` all give two words."""
    without_numbers = re.sub(r"n\d{8}|^\d+[._]", " ", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_+]", " ", without_numbers)
    words = spaced.strip(" -").lower().split()
    return " ".join(words) or name
