"""Which columns of a table hold its labels. Where neither its format nor its header settles that, the user is asked."""

import re
from collections.abc import Sequence

from ...errors import InputError, log, some
from ..class_names import leaf_of
from ..column_names import LABEL_COLUMNS
from ..label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from ..label_file import Row
from .label_studio_values import rows_in
from .one_hot import are_one_hot, is_a_flag, one_hot_labels, varies
from .tables import LABEL_STUDIO_COLUMNS, Table

_LABEL_NAMES = (*LABEL_COLUMNS, "species", "scientificname", "commonname", "objectannotationcategory")
# Label Studio's own columns, and those of unida's that it hands back.
_BOOKKEEPING = LABEL_STUDIO_COLUMNS | {"id", "path", "sample", "fingerprint", "asked", "prediction", "newclass"}
_NEVER_CLASSES = _BOOKKEEPING | {"split", "set", "subset", "fold", "partition", "width", "height", "relativepath"}
_MEASURE = re.compile(r"-?\d*[.,]\d*[1-9]\d*|\d{1,4}[-/.:]\d\d?[-/.:]\d.*")  # A fraction, a date or a time.
_MOST_DISAGREEMENT = 0.05  # Two columns that say the same, as a class's name and its number do, may have a few slips.
_MOST_CLASSES_PER_CELL = 0.75  # Above this the values hardly recur, as with ids or notes.


def label_columns(table: Table, choice: LabelChoice) -> list[int]:
    """The column with the labels, or several that are one-hot, or none."""
    columns = [column for column in table.free_columns if table.keys[column] not in _NEVER_CLASSES]
    flags = [column for column in columns if is_a_flag(table, column)]
    is_from_roboflow = table.origin.name.lower() == "_classes.csv"
    if is_from_roboflow and len(flags) > 1:
        return flags

    is_one_hot = not table.is_from_label_studio and are_one_hot(table, flags)
    named = [column for column in columns if table.keys[column] in _LABEL_NAMES]
    named.sort(key=lambda column: _LABEL_NAMES.index(table.keys[column]))
    if named and not (is_one_hot and _are_one_hot_classes(table, named, flags)):
        return [_one_of_the_named(table, named, choice)]

    if table.is_from_label_studio or (table.is_export and not is_one_hot):
        return _answer_column(table, choice)

    like_classes = [column for column in columns if column not in flags and _looks_like_classes(table.cells(column))]
    if is_one_hot:
        _ask_unless_one_hot_is_clear(table, flags, like_classes, choice)
        return flags
    _tell_of_unnamed_columns(table, flags, like_classes, choice)
    return []


def _are_one_hot_classes(table: Table, named: Sequence[int], flags: Sequence[int]) -> bool:
    """Whether the columns with a label's name are only classes among the one-hot `flags`.

    A class may be called target, but a column of 0 and 1 beside one other is more often the label itself.
    """
    are_flags = set(named) <= set(flags)
    return are_flags and (len(flags) > 2 or table.keys[named[0]] == "target")


def _one_of_the_named(table: Table, named: Sequence[int], choice: LabelChoice) -> int:
    """The first that is not empty. If a later one disagrees the user is asked, unless the first is called `label`."""
    filled = [column for column in named if any(table.cells(column))]
    if not filled:
        return named[0]
    first, *others = filled
    if table.keys[first] == "label":
        return first

    labels = table.cells(first)
    rivals = [column for column in others if disagreement(labels, table.cells(column)) > _MOST_DISAGREEMENT]
    if rivals:
        raise UnsettledLabels(table.origin, choice, _offers(table, [first, *rivals]))
    return first


def _answer_column(table: Table, choice: LabelChoice) -> list[int]:
    """The column of answers, or none. Label Studio names it after the question, and Kaggle has it beside the ids."""
    columns = [column for column in table.free_columns if table.keys[column] not in _BOOKKEEPING]
    columns = [column for column in columns if any(table.cells(column))]

    if "annotationid" in table.keys:  # What a task holds before anybody has answered is its data.
        annotation = table.keys.index("annotationid")
        unanswered = [row for row in table.rows.values() if not row[annotation]]
        columns = [column for column in columns if not any(row[column] for row in unanswered)]

    if called_choice := [column for column in columns if table.keys[column] == "choice"]:
        columns = called_choice
    if len(columns) > 1:
        raise UnsettledLabels(table.origin, choice, _offers(table, columns))
    return columns


def _looks_like_classes(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    values = set(filled)
    recur = 1 < len(values) <= max(2, _MOST_CLASSES_PER_CELL * len(filled))
    return recur and not any(_MEASURE.fullmatch(value) for value in values)


def _ask_unless_one_hot_is_clear(
    table: Table, flags: Sequence[int], like_classes: Sequence[int], choice: LabelChoice
) -> None:
    is_from_timelapse = "relativepath" in table.keys  # Its columns of true and false need not be classes.
    if like_classes or is_from_timelapse:
        offers = [*_offers(table, like_classes), _one_hot_offer(table, flags)]
        raise UnsettledLabels(table.origin, choice, offers)


def _tell_of_unnamed_columns(
    table: Table, flags: Sequence[int], like_classes: Sequence[int], choice: LabelChoice
) -> None:
    """Nothing says which column has the labels. That stops a source, and a target mostly gets only a warning."""
    varying_flags = [flag for flag in flags if varies(table, flag)]
    offers = _offers(table, [*like_classes, *varying_flags])
    if offers:
        if choice.use == "needed" or len(varying_flags) > 1:
            raise UnsettledLabels(table.origin, choice, offers)
        if choice.wanted:
            options = "; ".join(str(offer) for offer in offers[:5])
            log.warning("%s is read without labels. If it has some: %s.", table.origin, options)
    elif choice.use == "needed" and table.free_columns:
        raise InputError(
            f"{table.origin} has no labels that unida can tell among its columns "
            f"{some(table.names_of(table.free_columns), 20)}. If one has them, name it with `label_column=`."
        )


def _offers(table: Table, columns: Sequence[int]) -> list[Offer]:
    return [Offer(LabelChoice(column=table.header[column]), _shown(table.cells(column))) for column in columns]


def _one_hot_offer(table: Table, flags: Sequence[int]) -> Offer:
    option = ",".join(table.names_of(flags))
    first_labels = [labels[0] if labels else "" for labels in one_hot_labels(table, flags)]
    return Offer(LabelChoice(column=option), first_labels)


def _shown(cells: list[str]) -> list[str]:
    """What an offer shows of a column: its cells, or the labels in them if they are Label Studio's JSON."""
    example = next((cell for cell in cells if cell), "")
    if not example.startswith("[{"):
        return cells
    labels = []
    for cell in cells:
        for row in rows_in(cell, Row(0, "")):
            labels += [f"boxes of {label}" if row.region else leaf_of(label) for label in row.labels]
    return labels
