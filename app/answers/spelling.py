"""From checked labels as they were typed to classes, old and new."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..domains.class_names import UNKNOWN_NAME, Names, is_group_name, near_twins
from ..extract.errors import InputError
from ..extract.files.tables import name_key, number_in
from .reading import NEW
from .table import Answer

_MOST_NEW_CLASSES = 1000  # More suggests that the column holds something else, such as notes or file names.
_LONGEST_NAME = 100  # The pages' text boxes take no more.
_NEAR = 0.8  # difflib's likeness from which a name is queried. A lower one would query more names that are meant.

# Cells that look like a name, but are a person's verdict on the prediction, or a spreadsheet's value or error.
_VERDICTS = {"", "x", "y", "n", "yes", "no", "ok", "right", "correct", "wrong", "unsure", "skip", "none", "n/a", "na"}
_SPREADSHEET_VALUES = {"true", "false", "nan", "null", "name", "ref", "value", "num", "div/0"}

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\w*\.?"
_DATE = re.compile(
    rf"(\d+[-./: ]+)+(\d+|{_MONTH}([-./ ]+\d+)?)"  # 2024-01-02, 02-Jan or 02-Jan-24
    rf"|{_MONTH}[-./ ]+\d+",  # Jan-02
    re.IGNORECASE,
)


def spellings(rows: Sequence[Answer], classes: Sequence[str], settled: Collection[str] = ()) -> dict[str, str]:
    """Map each label as it was typed to one of the source's `classes`, to unknown, or to the name of a new class.

    A new name that looks like a mistake is refused. `settled` are the labels of earlier answers, which are never in
    doubt, and which are mapped too.
    """
    known = Names(classes, "the source")
    first_row = {row.label: row for row in reversed(rows)}
    spelt = {}
    new_labels_by_key = defaultdict(list)
    for label in [*sorted(settled), *sorted(first_row.keys() - settled)]:
        name = label if label in classes or label in settled else _without_prefix(label)
        source_class = known.find(name)
        if not source_class and name == label and label not in settled:
            source_class = _class_with_the_number(first_row[label], classes)

        if source_class:
            spelt[label] = source_class
        elif _means_unknown(name):
            spelt[label] = UNKNOWN_NAME
        else:
            new_labels_by_key[name_key(name)].append(label)
    if len(new_labels_by_key) > _MOST_NEW_CLASSES:
        raise InputError(f"The checked labels name over {_MOST_NEW_CLASSES} new classes. Check the column `label`.")

    new_classes = {_without_prefix(labels[0]): labels for labels in new_labels_by_key.values()}
    _refuse_mistakes(new_classes, first_row, classes, settled)
    for name, labels in new_classes.items():
        spelt |= dict.fromkeys(labels, name)
    return spelt


def require_a_name(typed: str) -> str:
    """Give the name that a user has chosen for a class without stray spaces, or refuse it."""
    name = " ".join(typed.split())
    if not name_key(name) or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(f"A class's name needs from 1 to {_LONGEST_NAME} printable characters. Choose another.")
    if _means_unknown(name) or _has_prefix(name):
        raise InputError(f"'{name}' has a meaning of its own, so it cannot name a class. Choose another name.")
    return name


def _means_unknown(name: str) -> bool:
    return name_key(name) == UNKNOWN_NAME or is_group_name(name.casefold())


def _has_prefix(label: str) -> bool:
    return label.casefold().startswith(NEW)


def _without_prefix(label: str) -> str:
    return label[len(NEW) :].strip() if _has_prefix(label) else label


def _class_with_the_number(row: Answer, classes: Sequence[str]) -> str | None:
    """Find the class that is the same number as the label, since a spreadsheet writes 001 as 1, and 1 as 1.0."""
    if not _NUMBER.fullmatch(row.label):
        return None
    alike = [name for name in classes if number_in(name) == number_in(row.label)]
    if len(alike) > 1:
        raise InputError(f"{row.where}: '{row.label}' could be {' or '.join(alike)}. Format the column as text.")
    return alike[0] if alike else None


def _refuse_mistakes(
    new_classes: Mapping[str, Sequence[str]],
    first_row: Mapping[str, Answer],
    classes: Sequence[str],
    settled: Collection[str],
) -> None:
    """Refuse a new class that looks like a mistake, unless it is meant. Each comes with the labels that name it."""
    meant = set()
    for name, labels in new_classes.items():
        if name and any(label in settled or _has_prefix(label) for label in labels):
            meant.add(name)
    twins = dict(near_twins(new_classes))

    for name, labels in new_classes.items():
        if name in meant:
            continue
        if all(map(_is_plain_number, (name, *classes))):  # Classes that are numbered may get one more.
            continue
        near = _near_miss(name, [*classes, UNKNOWN_NAME])
        if not near and twins.get(name) not in meant:
            near = twins.get(name)
        _refuse_if_doubtful(first_row[labels[0]], near)


def _is_plain_number(name: str) -> bool:
    return name.isdecimal() and str(int(name)) == name


def _near_miss(name: str, classes: Sequence[str]) -> str | None:
    """Find a class that the name is a misspelling of, has the same letters as, or is the start of."""
    key = name_key(name)
    by_key = {name_key(other): other for other in classes}
    if close := difflib.get_close_matches(key, by_key, n=1, cutoff=_NEAR):
        return by_key[close[0]]
    for other_key, other in by_key.items():
        has_the_same_letters = sorted(other_key) == sorted(key)
        is_cut_short = bool(key) and other_key.startswith(key)
        if has_the_same_letters or is_cut_short:
            return other
    return None


def _refuse_if_doubtful(row: Answer, near: str | None) -> None:
    """`near` is the class that the row's label may be a misspelling of."""
    name = _without_prefix(row.label)
    otherwise = f"If it is a new class, write '{NEW}{name}'."
    if _NUMBER.fullmatch(row.label) or _DATE.fullmatch(row.label):
        raise InputError(
            f"{row.where}: '{row.label}' is no class. If a spreadsheet made a number or a date of one, format the "
            f"column as text and type it again. {otherwise}"
        )
    if near:
        raise InputError(f"{row.where}: '{row.label}' is no class. Did you mean '{near}'? {otherwise}")
    word = re.sub(r"[^\w/]", "", name.casefold())
    if word in _VERDICTS or word in _SPREADSHEET_VALUES:
        raise InputError(
            f"{row.where}: '{row.label}' is no class. Write the image's class or 'unknown', or leave the label empty. "
            + otherwise
        )
