"""The labels.json of FiftyOne's exports for classification and for detection."""

from ..boxes import Region, from_corner
from ..class_names import as_name
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row


def recognises(file: LabelFile) -> bool:
    return file.json_has("labels", dict)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """An image has one annotation or a list of them. Each is a bare label, or an object with a label and a box."""
    classes = [as_name(name) for name in file.json.get("classes") or ()]
    class_of_number = {str(number): name for number, name in enumerate(classes)}

    def labels_of(value: object) -> list[str]:
        """A label is a class's name or its number."""
        label = as_name(value)
        is_a_name = isinstance(value, str) and label in classes
        if not is_a_name:
            label = class_of_number.get(label, label)
        return [label] if label else []

    rows = []
    for line, (path, value) in enumerate(file.json["labels"].items(), 1):
        rows.append(Row(line, path))
        annotations = value if isinstance(value, list) else [value]
        for place, annotation in enumerate(annotations, 1):
            if not isinstance(annotation, dict):
                annotation = {"label": annotation}
            region = None
            if box := annotation.get("bounding_box"):
                region = Region(str(place), from_corner(*map(float, box)), relative=True)
            rows.append(Row(line, path, labels_of(annotation.get("label")), region))
    return Labelling(rows, "its labels")
