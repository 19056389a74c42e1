"""The usual names of the columns that hold paths and labels, as `column_key` spells them. The likeliest is first."""

from collections.abc import Sequence

from ..files.tables import column_key

PATH_COLUMNS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "image", "img")
LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")


def columns_called(names: Sequence[str], header: Sequence[str]) -> list[int]:
    """The number of the column with each of these names that the header has, in the order of the names."""
    keys = [column_key(cell) for cell in header]
    return [keys.index(name) for name in names if name in keys]
