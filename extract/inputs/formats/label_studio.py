"""Label Studio's JSON export of a task with choices, a taxonomy or shapes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...files.tables import column_key
from ..class_names import label_column, leaf_of
from ..finding import is_address
from ..kinds import IMAGE_SUFFIXES
from ..label_choice import LabelChoice, Offer, UnsettledLabels
from ..rows import LabelFile, Labelling, Row
from .label_studio_values import is_a_shape, row_of
from .records import are_records

Task = Mapping[str, Any]


def are_tasks(records: Sequence[Any]) -> bool:
    return isinstance(records[0].get("data"), dict)


def is_label_studios(file: LabelFile) -> bool:
    return are_records(file) and are_tasks(file.json)


def image_of(data: Mapping[str, Any]) -> str:
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    return next((text for text in texts if is_address(text) or text.lower().endswith(IMAGE_SUFFIXES)), "")


def results_of(task: Task) -> Iterator[Mapping[str, Any]]:
    """What people answered. A skipped task, a draft and a model's prediction say nothing."""
    for annotation in task.get("annotations") or task.get("completions") or []:
        if not annotation.get("was_cancelled"):
            yield from (result for result in annotation.get("result") or [] if "value" in result)


def _answers(tasks: Sequence[Task]) -> Iterator[tuple[str, Row]]:
    """Each with its question. An answer about a region repeats its shape. Tasks count from 1."""
    for number, task in enumerate(tasks, 1):
        whole = Row(number, image_of(task["data"]))
        for place, result in enumerate(results_of(task)):
            value = result["value"]
            if is_a_shape(value) or result.get("type") in ("choices", "taxonomy"):
                yield str(result.get("from_name")), row_of(whole, str(result.get("id", place)), value, result)


def answers_by_question(tasks: Sequence[Task]) -> dict[str, list[Row]]:
    questions = defaultdict[str, list[Row]](list)
    for question, row in _answers(tasks):
        if row.labels:
            questions[question].append(row)
    return questions


def question_of(questions: Mapping[str, Sequence[Row]], origin: Path, choice: LabelChoice) -> str:
    """The one that asks for the class. Unless labels are wanted, none need be."""
    names = sorted(questions)
    if chosen := [name for name in names if choice.column and column_key(name) == column_key(choice.column)]:
        return chosen[0]
    if len(names) < 2:
        return "".join(names)
    if len({rows[0].region is None for rows in questions.values()}) == 1:
        named = label_column(names)
        if named is not None or "choice" in names:
            return "choice" if named is None else names[named]
    if not choice.wanted:
        return "" if any(rows[0].region is None for rows in questions.values()) else names[0]
    offers = []
    for name, rows in questions.items():
        labels = [leaf_of(label) for row in rows for label in row.labels]
        offers.append(Offer(LabelChoice(column=name), labels, "boxes" if rows[0].region else ""))
    raise UnsettledLabels(origin, choice, offers)


def from_label_studio(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Shapes that nobody has labelled are used if there is no question, or if that is about shapes."""
    tasks = file.json
    questions = answers_by_question(tasks)
    question = question_of(questions, file.path, choice)
    answers = questions.get(question, [])
    rows = [Row(number, image_of(task["data"])) for number, task in enumerate(tasks, 1)] + answers
    seen = {(row.line, row.region) for row in answers}
    takes_shapes = not questions or any(row.region for row in answers)
    for _, row in _answers(tasks):
        if row.left_out:
            rows.append(row)
        elif row.region and (row.line, row.region) not in seen:
            seen.add((row.line, row.region))
            is_free = takes_shapes and not row.labels
            rows.append(row if is_free else row._replace(region=None, left_out="of another question"))
    chosen = bool(question) and column_key(question) == column_key(choice.column or "")
    return Labelling([row for row in rows if row.path], question and f"the answers to '{question}'", chosen)
