"""LabelMe's JSON files, of which each image has one."""

from ..boxes import Region, from_points, size_of
from ..label_choice import LabelChoice
from ..label_file import OTHER_SHAPE, LabelFile, Labelling, Row


def recognises(file: LabelFile) -> bool:
    return file.json_has("shapes", list)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """The flags that are set label the whole image, which counts where there are no shapes."""
    content = file.json
    path = file.own_image(content.get("imagePath") or "")
    size = size_of(content.get("imageWidth"), content.get("imageHeight"))
    flags = content.get("flags") or {}
    rows = [Row(0, path, [flag for flag, is_set in flags.items() if is_set])]

    for place, shape in enumerate(content["shapes"], 1):
        if shape.get("shape_type") in (None, "rectangle", "polygon"):
            coordinates = [float(value) for point in shape["points"] for value in point]
            region = Region(str(place), from_points(*coordinates), size)
            rows.append(Row(place, path, [str(shape["label"])], region))
        else:
            rows.append(Row(place, path, left_out=OTHER_SHAPE))
    return Labelling(rows, "LabelMe's files")
