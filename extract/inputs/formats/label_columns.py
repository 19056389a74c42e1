"""Which columns of a table hold its labels. Where neither its format nor its header settles that, the user is asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from ...errors import InputError, counted, log, some
from ...files.tables import column_key, name_key, number_in
from ..class_names import LABEL_COLUMNS, leaf_of
from ..label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from ..rows import Labelling, Row
from .box_columns import BoxColumns, box_columns, shape_columns
from .label_studio_values import rows_in
from .tags import as_tags

_NAMED = (*LABEL_COLUMNS, "species", "scientificname", "commonname", "objectannotationcategory")
# What Label Studio adds to every row, and the columns of unida's own that it hands back.
_LABEL_STUDIO = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_BOOKKEEPING = _LABEL_STUDIO | {"id", "path", "sample", "fingerprint", "asked", "prediction", "newclass"}
_NEVER_CLASSES = _BOOKKEEPING | {"split", "set", "subset", "fold", "partition", "width", "height", "relativepath"}
_MEASURE = re.compile(r"-?\d*[.,]\d*[1-9]\d*|\d{1,4}[-/.:]\d\d?[-/.:]\d.*")  # A fraction, a date or a time.
_NO_CLASS = {"unlabeled", "unlabelled", "nolabel"}  # Roboflow gives the images without a label a column.


@dataclass(frozen=True)
class Table:
    """`rows` are by their line. If it is `exported`, it holds only answers, and may give an image a row for each.

    The cells of such a table may be `lists` of labels, as may those of any that is made of JSON.
    """

    origin: Path
    header: Sequence[str]
    rows: dict[int, list[str]]
    images: int
    exported: bool = False
    lists: bool = False

    @cached_property
    def keys(self) -> list[str]:
        return list(map(column_key, self.header))

    @cached_property
    def boxes(self) -> BoxColumns | None:
        return None if self.is_label_studios else box_columns(self.header, self.rows)

    @cached_property
    def shapes(self) -> list[int]:
        """The columns of boxes in a layout that is not read. Label Studio's own have their labels in them."""
        columns = shape_columns(self.header, self.rows)
        return [at for at in columns if not any('labels":' in cell for cell in self.column(at))]

    @cached_property
    def others(self) -> list[int]:
        """The columns that could hold labels."""
        taken = {self.images, *self.shapes}
        if self.boxes:
            taken |= {*self.boxes.columns, *self.boxes.sides}
        return [at for at, name in enumerate(self.header) if name and at not in taken]

    @property
    def is_label_studios(self) -> bool:
        return len(_LABEL_STUDIO & set(self.keys)) > 1 or "annotationid" in self.keys

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.rows.values()]

    def find(self, names: str) -> list[int]:
        """One column, or the one-hot columns that commas part."""
        for wanted in ([names], names.split(",")):
            if all(name in self.header or column_key(name) in self.keys for name in wanted):
                return [self.header.index(n) if n in self.header else self.keys.index(column_key(n)) for n in wanted]
        return []

    def offer(self, columns: Sequence[int]) -> Offer:
        names = [self.header[at] for at in columns]
        labels = self.column(columns[0]) if len(columns) == 1 else ["".join(row[:1]) for row in _marked(self, columns)]
        if len(columns) == 1 and next(filter(None, labels), "").startswith("[{"):
            rows = [row for cell in labels for row in rows_in(cell, Row(0, ""))]
            labels = [f"boxes of {label}" if row.region else leaf_of(label) for row in rows for label in row.labels]
        return Offer(LabelChoice(column=",".join(names)), labels)


def labelling_of(table: Table, choice: LabelChoice) -> Labelling:
    chosen = table.find(choice.column) if choice.column else []
    try:
        columns = chosen or _label_columns(table, choice)
    except UnsettledLabels:
        if choice.wanted:
            raise
        columns = []
    rows = [Row(line, cells[table.images]) for line, cells in table.rows.items()]
    if table.boxes:
        regions = table.boxes.regions(table.rows, table.images, table.origin)
        rows = [row._replace(region=regions.get(row.line)) for row in rows]
    if len(columns) > 1:
        if choice.wanted:
            _require_bits(table, columns)
        rows = [row._replace(labels=labels) for row, labels in zip(rows, _marked(table, columns), strict=True)]
        labelling = Labelling(rows, "the one-hot columns", bool(chosen), column=table.offer(columns).choice.column)
    else:
        labelling = _by_one_column(table, rows, columns[0] if columns else None, bool(chosen), choice)
    if table.shapes and not labelling.has_boxes:
        _tell_of_shapes(table)
    return labelling


def _tell_of_shapes(table: Table) -> None:
    """A table with several rows for an image has nothing to say of whole images."""
    count = counted(sum(map(bool, table.column(table.shapes[0]))), "row")
    problem = f"{table.origin} has boxes under {some([table.header[at] for at in table.shapes])} in {count}"
    fix = (
        "give each box a row, with the columns xmin, ymin, xmax and ymax. If one column has its four numbers, "
        "call that bbox_xyxy for two corners, or bbox_xywh for a corner and a size."
    )
    if len(set(table.column(table.images))) < len(table.rows):
        raise InputError(f"{problem}, in a layout that is not clear. To use them, {fix}")
    log.warning("%s, which are not read. The whole images are used. To classify the boxes, %s", problem, fix)


def _by_one_column(table: Table, rows: Sequence[Row], at: int | None, chosen: bool, choice: LabelChoice) -> Labelling:
    is_typed = not (table.exported or table.lists or table.is_label_studios)
    if at is None:
        return Labelling(rows, "", one_row_each=is_typed)
    pairs = zip(rows, _cells(table, at), strict=True)
    if is_typed:
        rows = [row._replace(labels=[cell]) if cell else row for row, cell in pairs]
    else:
        rows = [part for row, cell in pairs for part in rows_in(cell, row)]
    if not table.is_label_studios:
        rows = as_tags(rows, table.origin, choice)
    name = table.header[at]
    kept = chosen or table.origin.stem.lower() == "metadata"  # Hugging Face's metadata overrules the folders.
    return Labelling(rows, f"the column {name}", chosen, "kept" if kept else "named", name, is_typed)


def _cells(table: Table, at: int) -> list[str]:
    """EcoTaxa also exports what its classifier has predicted, and what a person has doubted."""
    if table.keys[at] != "objectannotationcategory" or "objectannotationstatus" not in table.keys:
        return table.column(at)
    pairs = zip(table.column(at), table.column(table.keys.index("objectannotationstatus")), strict=True)
    return ["" if status.lower() in ("predicted", "dubious") else cell for cell, status in pairs]


def _label_columns(table: Table, choice: LabelChoice) -> list[int]:
    """None, one, or several that are one-hot."""
    named = sorted((at for at in table.others if table.keys[at] in _NAMED), key=lambda at: _NAMED.index(table.keys[at]))
    flags = [at for at in table.others if table.keys[at] not in _NEVER_CLASSES and _holds_bits(table.column(at))]
    if table.origin.name.lower() == "_classes.csv" and len(flags) > 1:  # Roboflow's.
        return flags
    one_hot = not table.is_label_studios and _are_one_hot(table, flags)
    # A class may be called target, but a column of 0 and 1 beside one other is more often the label itself.
    if one_hot and named and set(named) <= set(flags) and (len(flags) > 2 or table.keys[named[0]] == "target"):
        named = []
    if named:
        return [_one_of_the_named(table, named, choice)]
    if table.is_label_studios or (table.exported and not one_hot):
        return _answer_column(table, choice)
    candidates = [at for at in table.others if at not in flags and _may_be_classes(table, at)]
    is_timelapses = "relativepath" in table.keys  # Its columns of true and false are flags.
    if one_hot and not candidates and not is_timelapses:
        return flags
    varied = [at for at in flags if len(set(map(_bit, table.column(at)))) > 1]
    offers = [table.offer([at]) for at in candidates] + [table.offer(flags)] * one_hot
    offers += [table.offer([at]) for at in varied if not one_hot]
    if offers and (choice.use == "needed" or one_hot or len(varied) > 1):
        raise UnsettledLabels(table.origin, choice, offers)
    if choice.wanted and offers:
        log.warning("%s is read without labels. If it has some: %s.", table.origin, "; ".join(map(str, offers[:5])))
    elif choice.use == "needed" and table.others:
        raise InputError(
            f"{table.origin} has no labels that unida can tell among its columns "
            f"{some([table.header[at] for at in table.others], 20)}. If one has them, name it with `label_column=`."
        )
    return []


def _one_of_the_named(table: Table, named: Sequence[int], choice: LabelChoice) -> int:
    """A class's name and its number are one reading. `label` says what it is more plainly than any later name."""
    first, *others = [at for at in named if any(table.column(at))] or named[:1]
    rivals = [at for at in others if disagreement(table.column(first), table.column(at)) > 0.05]
    if rivals and table.keys[first] != "label":
        raise UnsettledLabels(table.origin, choice, [table.offer([at]) for at in (first, *rivals)])
    return first


def _answer_column(table: Table, choice: LabelChoice) -> list[int]:
    """Label Studio names a column after each question, and Kaggle has one beside the ids."""
    left = [at for at in table.others if table.keys[at] not in _BOOKKEEPING and any(table.column(at))]
    if "annotationid" in table.keys:  # What a task holds before anybody has answered is its data.
        unanswered = [row for row in table.rows.values() if not row[table.keys.index("annotationid")]]
        left = [at for at in left if not any(row[at] for row in unanswered)]
    left = [at for at in left if table.keys[at] == "choice"] or left
    if len(left) > 1:
        raise UnsettledLabels(table.origin, choice, [table.offer([at]) for at in left])
    return left


def _may_be_classes(table: Table, at: int) -> bool:
    cells = list(filter(None, table.column(at)))
    values = set(cells)
    recur = 1 < len(values) <= max(2, 0.75 * len(cells))
    return recur and table.keys[at] not in _NEVER_CLASSES and not any(map(_MEASURE.fullmatch, values))


def _holds_bits(cells: Sequence[str]) -> bool:
    """But for a few slips, which are then named."""
    slips = sum(_bit(cell) is None for cell in cells)
    return slips <= (len(cells) + 4) // 10 and 2 * slips < sum(map(bool, cells))


def _are_one_hot(table: Table, flags: Sequence[int]) -> bool:
    """Two flags that have nothing to do with each other often differ by chance, and more seldom do."""
    exclusive = sum(sum(bool(_bit(row[at])) for at in flags) == 1 for row in table.rows.values())
    return len(flags) > 1 and exclusive >= (0.9 if len(flags) == 2 else 0.75) * len(table.rows)


def _require_bits(table: Table, columns: Sequence[int]) -> None:
    for row, at in ((row, at) for row in table.rows.values() for at in columns if _bit(row[at]) is None):
        raise InputError(
            f"{table.origin} has '{row[at]}' for {row[table.images]}, {table.header[at]}. Write 0 or 1 there."
        )


def _marked(table: Table, columns: Sequence[int]) -> list[list[str]]:
    classes = [at for at in columns if name_key(table.header[at]) not in _NO_CLASS]
    return [[table.header[at] for at in classes if _bit(row[at])] for row in table.rows.values()]


@lru_cache(1024)
def _bit(cell: str) -> bool | None:
    if (number := number_in(cell)) is not None:
        return {0.0: False, 1.0: True}.get(number)
    return {"true": True, "false": False, "": False}.get(cell.lower())
