"""Label Studio's JSON export of a task with choices or rectangles."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files.tables import column_key
from .finding import is_address
from .folders import IMAGE_SUFFIXES
from .label_choice import LabelChoice, Offer, UnsettledLabels
from .list_labels import Labelling, Mark, label_column, one_label_each
from .rectangles import region_of

Task = Mapping[str, Any]
_LABELS = ("choices", "rectanglelabels", "labels")


def are_tasks(rows: Sequence[Any]) -> bool:
    return isinstance(rows[0].get("data"), dict)


def image_of(data: Mapping[str, Any]) -> str:
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    return next((text for text in texts if is_address(text) or text.lower().endswith(tuple(IMAGE_SUFFIXES))), "")


def results_of(task: Task, *kinds: str) -> Iterator[Mapping[str, Any]]:
    """What people answered. A skipped task, a draft and a model's prediction say nothing."""
    for annotation in task.get("annotations") or task.get("completions") or []:
        if not annotation.get("was_cancelled"):
            yield from (result for result in annotation.get("result") or [] if result.get("type") in kinds)


def answers_by_question(tasks: Sequence[Task]) -> dict[str, list[Mark]]:
    """An answer about a region repeats its rectangle. Tasks count from 1."""
    questions = defaultdict[str, list[Mark]](list)
    for number, task in enumerate(tasks, 1):
        for place, result in enumerate(results_of(task, *_LABELS)):
            value = result["value"]
            region = region_of(str(result.get("id", place)), value, result) if "width" in value else None
            if region or result["type"] == "choices":
                labels = list(map(str, value[result["type"]]))
                questions[str(result.get("from_name"))].append(Mark(number, image_of(task["data"]), labels, region))
    return questions


def question_of(questions: Mapping[str, Sequence[Mark]], origin: Path, choice: LabelChoice) -> str:
    """The one that asks for the class. Unless labels are wanted, none need be."""
    names = sorted(questions)
    if chosen := [name for name in names if choice.column and column_key(name) == column_key(choice.column)]:
        return chosen[0]
    if len(names) < 2:
        return "".join(names)
    if len({marks[0].region is None for marks in questions.values()}) == 1:
        named = label_column(names)
        if named is not None or "choice" in names:
            return "choice" if named is None else names[named]
    if not choice.wanted:
        return "" if any(marks[0].region is None for marks in questions.values()) else names[0]
    offers = []
    for name, marks in questions.items():
        labels = [label for mark in marks for label in mark.labels]
        offers.append(Offer(LabelChoice(column=name), labels, "boxes" if marks[0].region else ""))
    raise UnsettledLabels(origin, choice, offers)


def labelling_of(tasks: Sequence[Task], origin: Path, choice: LabelChoice) -> Labelling:
    questions = answers_by_question(tasks)
    question = question_of(questions, origin, choice)
    marks = [Mark(number, image_of(task["data"]), []) for number, task in enumerate(tasks, 1)]
    marks += questions.get(question, [])
    if not questions:  # Rectangles that nobody has labelled.
        for number, task in enumerate(tasks, 1):
            for place, result in enumerate(results_of(task, "rectangle")):
                region = region_of(str(result.get("id", place)), result["value"], result)
                marks.append(Mark(number, image_of(task["data"]), [], region))
    entries = one_label_each([mark for mark in marks if mark.path], origin, choice)
    chosen = bool(question) and column_key(question) == column_key(choice.column or "")
    return Labelling(entries, question and f"the answers to '{question}'", chosen)
