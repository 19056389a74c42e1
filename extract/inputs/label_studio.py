"""Label Studio's JSON export of a choices task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from .finding import is_address
from .folders import IMAGE_SUFFIXES
from .list_labels import Marked, label_column

Task = Mapping[str, Any]


def are_tasks(rows: Sequence[Any]) -> bool:
    return isinstance(rows[0].get("data"), dict)


def image_of(data: Mapping[str, Any]) -> str:
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    return next((text for text in texts if is_address(text) or text.lower().endswith(tuple(IMAGE_SUFFIXES))), "")


def results_of(task: Task, kind: str) -> Iterator[Mapping[str, Any]]:
    """What people answered. A skipped task, a draft and a model's prediction say nothing."""
    for annotation in task.get("annotations") or task.get("completions") or []:
        if not annotation.get("was_cancelled"):
            yield from (result for result in annotation.get("result") or [] if result.get("type") == kind)


def choices_of(tasks: Sequence[Task], origin: Path) -> list[list[str]]:
    """For each task, all that its annotators chose as the class."""
    questions = sorted({str(result.get("from_name")) for task in tasks for result in results_of(task, "choices")})
    if len(questions) > 1:
        named = label_column(questions)
        if named is None and "choice" not in questions:
            raise InputError(
                f"{origin} answers several questions: {some(questions)}. Export it as CSV, and rename the column with "
                "the classes to `label`."
            )
        questions = ["choice" if named is None else questions[named]]

    def chosen(task: Task) -> list[str]:
        answers = [result for result in results_of(task, "choices") if str(result.get("from_name")) in questions]
        return [str(choice) for answer in answers for choice in answer["value"]["choices"]]

    return list(map(chosen, tasks))


def marked_in(tasks: Sequence[Task], origin: Path) -> list[Marked]:
    pairs = enumerate(zip(tasks, choices_of(tasks, origin), strict=True), 1)
    return [(number, image, choices) for number, (task, choices) in pairs if (image := image_of(task["data"]))]
