"""Makes the `Labelling` of a table, from its columns of images, labels and boxes."""

from collections.abc import Sequence

from ...errors import InputError, counted, log, some
from ...files.tables import number_in
from ..class_names import Numbers
from ..label_choice import LabelChoice, UnsettledLabels
from ..label_file import Labelling, Row
from .label_columns import label_columns
from .label_studio_values import rows_in
from .one_hot import check_flags, one_hot_labels
from .tables import Table
from .tags import split_tags


def labelling_of(table: Table, choice: LabelChoice) -> Labelling:
    chosen_columns = table.find(choice.column) if choice.column else []
    is_chosen = bool(chosen_columns)
    try:
        columns = chosen_columns or label_columns(table, choice)
    except UnsettledLabels:
        if choice.wanted:
            raise
        columns = []

    rows = _unlabelled_rows(table)
    if not columns:
        labelling = Labelling(rows, "", one_row_each=_is_plain(table))
    elif len(columns) == 1:
        labelling = _by_one_column(table, rows, columns[0], is_chosen, choice)
    else:
        labelling = _by_one_hot_columns(table, rows, columns, is_chosen, choice)

    if table.shape_columns and not labelling.has_boxes:
        _tell_of_unread_boxes(table)
    return labelling


def _is_plain(table: Table) -> bool:
    """Whether it is a table as people type one, with a label as it is in each cell and one row for each image."""
    return not (table.is_export or table.holds_json or table.is_from_label_studio or table.is_from_open_images)


def _unlabelled_rows(table: Table) -> list[Row]:
    regions = table.boxes.regions(table.rows, table.image_column, table.origin) if table.boxes else {}
    return [Row(line, cells[table.image_column], region=regions.get(line)) for line, cells in table.rows.items()]


def _by_one_column(table: Table, rows: Sequence[Row], column: int, is_chosen: bool, choice: LabelChoice) -> Labelling:
    is_plain = _is_plain(table)
    labelled = []
    for row, cell in zip(rows, _label_cells(table, column), strict=True):
        if not is_plain:
            labelled += rows_in(cell, row)
        elif cell:
            labelled.append(row._replace(labels=[cell]))
        else:
            labelled.append(row)
    rows = labelled if table.is_from_label_studio else split_tags(labelled, table.origin, choice)

    name = table.header[column]
    is_from_hugging_face = table.origin.stem.lower() == "metadata"  # That overrules the folders.
    numbers: Numbers = "kept" if is_chosen or is_from_hugging_face else "named"
    return Labelling(rows, f"the column {name}", is_chosen, numbers, column=name, one_row_each=is_plain)


def _label_cells(table: Table, column: int) -> list[str]:
    """The cells of a column, but for those that another column takes back."""
    cells = table.cells(column)
    key = table.keys[column]
    if key == "objectannotationcategory" and "objectannotationstatus" in table.keys:  # EcoTaxa
        statuses = table.cells(table.keys.index("objectannotationstatus"))
        taken_back = [status.lower() in ("predicted", "dubious") for status in statuses]
    elif key == "labelname" and table.is_from_open_images:  # A confidence of 0 says that the class is absent.
        confidences = table.cells(table.keys.index("confidence"))
        taken_back = [number_in(confidence) == 0 for confidence in confidences]
    else:
        return cells
    return ["" if is_taken_back else cell for cell, is_taken_back in zip(cells, taken_back, strict=True)]


def _by_one_hot_columns(
    table: Table, rows: Sequence[Row], columns: Sequence[int], is_chosen: bool, choice: LabelChoice
) -> Labelling:
    if choice.wanted:
        check_flags(table, columns)
    pairs = zip(rows, one_hot_labels(table, columns), strict=True)
    labelled = [row._replace(labels=labels) for row, labels in pairs]
    return Labelling(labelled, "the one-hot columns", is_chosen, column=",".join(table.names_of(columns)))


def _tell_of_unread_boxes(table: Table) -> None:
    """Use the whole images with a warning, or stop if an image has several rows and so no one label."""
    with_a_box = sum(map(bool, table.cells(table.shape_columns[0])))
    names = some(table.names_of(table.shape_columns))
    problem = f"{table.origin} has boxes under {names} in {counted(with_a_box, 'row')}"
    fix = (
        "give each box a row, with the columns xmin, ymin, xmax and ymax. If one column has its four numbers, "
        "call that bbox_xyxy for two corners, or bbox_xywh for a corner and a size."
    )
    images = set(table.cells(table.image_column))
    if len(images) < len(table.rows):
        raise InputError(f"{problem}, in a layout that is not clear. To use them, {fix}")
    log.warning("%s, which are not read. The whole images are used. To classify the boxes, %s", problem, fix)
