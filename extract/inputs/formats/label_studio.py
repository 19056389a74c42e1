"""Label Studio's JSON export of tasks with choices, a taxonomy or shapes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...files.tables import column_key
from ..class_names import leaf_of
from ..column_names import LABEL_COLUMNS, columns_called
from ..image_finder import is_address
from ..kinds import IMAGE_SUFFIXES
from ..label_choice import LabelChoice, Offer, UnsettledLabels
from ..label_file import LabelFile, Labelling, Row
from . import records
from .label_studio_values import is_a_shape, row_of

Task = Mapping[str, Any]


def recognises(file: LabelFile) -> bool:
    return records.recognises(file) and are_tasks(file.json)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    tasks = file.json
    questions = answers_by_question(tasks)
    question = question_of(questions, file.path, choice)
    answers = questions.get(question, [])

    # Shapes that nobody has labelled are used if there is no question, or if that is about shapes.
    takes_unlabelled = not questions or any(row.region for row in answers)
    images = [Row(number, image_of(task["data"])) for number, task in enumerate(tasks, 1)]
    rows = [*images, *answers, *_other_shapes(tasks, answers, takes_unlabelled)]
    rows = [row for row in rows if row.path]

    if not question:
        return Labelling(rows, "")
    is_chosen = column_key(question) == column_key(choice.column or "")
    return Labelling(rows, f"the answers to '{question}'", is_chosen)


def are_tasks(entries: Sequence[Any]) -> bool:
    """Whether the entries of a JSON export are whole tasks, and not the flat records of JSON-MIN."""
    return isinstance(entries[0].get("data"), dict)


def image_of(data: Mapping[str, Any]) -> str:
    """The address or the path of the image in a task's data, or "" if it has none."""
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str) and (is_address(value) or value.lower().endswith(IMAGE_SUFFIXES)):
            return value
    return ""


def results_of(task: Task) -> Iterator[Mapping[str, Any]]:
    """What people answered. A skipped task, a draft and a model's prediction say nothing."""
    annotations = task.get("annotations") or task.get("completions") or []
    for annotation in annotations:
        if not annotation.get("was_cancelled"):
            results = annotation.get("result") or []
            yield from (result for result in results if "value" in result)


def answers_by_question(tasks: Sequence[Task]) -> dict[str, list[Row]]:
    """The answers that have labels. A row's line is the number of its task, from 1."""
    questions = defaultdict[str, list[Row]](list)
    for question, row in _answers(tasks):
        if row.labels:
            questions[question].append(row)
    return questions


def question_of(questions: Mapping[str, Sequence[Row]], origin: Path, choice: LabelChoice) -> str:
    """The question that asks for the class, or "" if there is none. If labels are wanted and several may, it stops."""
    names = sorted(questions)
    if not names:
        return ""
    if chosen := [name for name in names if choice.names_column(name)]:
        return chosen[0]
    if len(names) == 1:
        return names[0]

    # A name settles it, but not between labelling whole images and labelling boxes.
    is_about_images = [rows[0].region is None for rows in questions.values()]
    if all(is_about_images) or not any(is_about_images):
        if named := columns_called(LABEL_COLUMNS, names):
            return names[named[0]]
        if "choice" in names:
            return "choice"

    if choice.wanted:
        offers = [_offer(name, rows) for name, rows in questions.items()]
        raise UnsettledLabels(origin, choice, offers)
    return "" if any(is_about_images) else names[0]


def _offer(question: str, answers: Sequence[Row]) -> Offer:
    labels = [leaf_of(label) for row in answers for label in row.labels]
    return Offer(LabelChoice(column=question), labels, "boxes" if answers[0].region else "")


def _answers(tasks: Sequence[Task]) -> Iterator[tuple[str, Row]]:
    """The question and the row of each answer. An answer about a region repeats its shape."""
    for number, task in enumerate(tasks, 1):
        whole = Row(number, image_of(task["data"]))
        for place, result in enumerate(results_of(task)):
            value = result["value"]
            if is_a_shape(value) or result.get("type") in ("choices", "taxonomy"):
                question = str(result.get("from_name"))
                region_id = str(result.get("id", place))
                yield question, row_of(whole, region_id, value, result)


def _other_shapes(tasks: Sequence[Task], answers: Sequence[Row], takes_unlabelled: bool) -> Iterator[Row]:
    """A row for each shape that is not among the `answers`. It is left out, or is a box without a label."""
    seen = {(row.line, row.region) for row in answers}
    for _, row in _answers(tasks):
        if row.left_out:
            yield row
        elif row.region and (row.line, row.region) not in seen:
            seen.add((row.line, row.region))
            if takes_unlabelled and not row.labels:
                yield row
            else:
                yield row._replace(region=None, left_out="of another question")
