"""From checked labels as they were typed to classes, old and new."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from ..domains.class_names import UNKNOWN_NAME, Names, is_group_name, near_twins
from ..extract.errors import InputError
from ..extract.files.tables import name_key, number_in
from .reading import NEW
from .table import Answer

_MOST_NEW_CLASSES = 1000
_LONGEST_NAME = 100
_NO_NAMES = {"", "x", "y", "n", "yes", "no", "ok", "right", "correct", "wrong", "unsure", "skip", "none", "n/a", "na"}
_NO_NAMES |= {"true", "false", "nan", "null", "name", "ref", "value", "num", "div/0"}  # What spreadsheets write.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MONTHS = "jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_DATE = re.compile(rf"(\d+[-./: ]+)+(\d+|({_MONTHS})\w*\.?([-./ ]+\d+)?)|({_MONTHS})\w*\.?[-./ ]+\d+", re.IGNORECASE)


def spellings(rows: Sequence[Answer], classes: Sequence[str], settled: Collection[str] = ()) -> dict[str, str]:
    """For each label as it was typed: one of the source's `classes`, unknown, or the name of a new class.

    `settled` are the labels of earlier answers, which are never in doubt.
    """
    known = Names(classes, "the source")
    first_row = {row.label: row for row in reversed(rows)}
    spelt = dict[str, str]()
    new = defaultdict[str, list[str]](list)
    for label in [*sorted(settled), *sorted(first_row.keys() - settled)]:
        name = label if label in classes or label in settled else _bare(label)
        same_class = known.find(name)
        if not same_class and name == label and label not in settled:
            same_class = _same_number(first_row[label], classes)
        if same_class:
            spelt[label] = same_class
        elif name_key(name) == UNKNOWN_NAME or is_group_name(name.casefold()):
            spelt[label] = UNKNOWN_NAME
        else:
            new[name_key(name)].append(label)
    if len(new) > _MOST_NEW_CLASSES:
        raise InputError(f"The checked labels name over {_MOST_NEW_CLASSES} new classes. Check the column `label`.")

    typed = {_bare(labels[0]): labels for labels in new.values()}
    on_purpose = {label for label in {*settled, *first_row} if label in settled or label != _bare(label)}
    meant = {name for name, labels in typed.items() if name and on_purpose.intersection(labels)}
    twins = dict(near_twins(typed))
    for name, labels in typed.items():
        if name not in meant:
            counts_on = all(other.isdecimal() and str(int(other)) == other for other in (name, *classes))
            twin = None if twins.get(name) in meant else twins.get(name)
            near = None if counts_on else _near_miss(name, [*classes, UNKNOWN_NAME]) or twin
            _query(first_row[labels[0]], near, may_be_a_number=counts_on)
        spelt |= dict.fromkeys(labels, name)
    return spelt


def require_a_name(typed: str) -> str:
    """A name that a user has chosen for a class, without stray spaces."""
    name = " ".join(typed.split())
    if not name_key(name) or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(f"A class's name needs from 1 to {_LONGEST_NAME} printable characters. Choose another.")
    if name_key(name) == UNKNOWN_NAME or is_group_name(name.casefold()) or name != _bare(name):
        raise InputError(f"'{name}' has a meaning of its own, so it cannot name a class. Choose another name.")
    return name


def _bare(label: str) -> str:
    return label[len(NEW) :].strip() if label.casefold().startswith(NEW) else label


def _same_number(row: Answer, classes: Sequence[str]) -> str | None:
    """A spreadsheet writes 001 as 1, and 1 as 1.0."""
    if not _NUMBER.fullmatch(row.label):
        return None
    alike = [name for name in classes if number_in(name) == number_in(row.label)]
    if len(alike) > 1:
        raise InputError(f"{row.where}: '{row.label}' could be {' or '.join(alike)}. Format the column as text.")
    return alike[0] if alike else None


def _near_miss(name: str, classes: Sequence[str]) -> str | None:
    key = name_key(name)
    by_key = {name_key(other): other for other in classes}
    slips = [other for other in by_key if sorted(other) == sorted(key) or (key and other.startswith(key))]
    near = difflib.get_close_matches(key, by_key, 1, 0.8) or slips
    return by_key[near[0]] if near else None


def _query(row: Answer, near: str | None, may_be_a_number: bool) -> None:
    otherwise = f"If it is a new class, write '{NEW}{_bare(row.label)}'."
    if not may_be_a_number and (_NUMBER.fullmatch(row.label) or _DATE.fullmatch(row.label)):
        raise InputError(
            f"{row.where}: '{row.label}' is no class. If a spreadsheet made a number or a date of one, format the "
            f"column as text and type it again. {otherwise}"
        )
    if near:
        raise InputError(f"{row.where}: '{row.label}' is no class. Did you mean '{near}'? {otherwise}")
    if re.sub(r"[^\w/]", "", _bare(row.label).casefold()) in _NO_NAMES:
        raise InputError(
            f"{row.where}: '{row.label}' is no class. Write the image's class or 'unknown', or leave the label empty. "
            + otherwise
        )
