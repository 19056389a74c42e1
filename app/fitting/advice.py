"""A head's warnings in words, with the next steps that are open to whoever reads them."""

from collections.abc import Iterable, Mapping

from ..extract.stores.provenance import Provenance
from ..heads.core.findings import Advice, Step
from ..system.notes import as_flags

_REVIEW = "answer 40 questions with `unida label`"
_AUDIT = "measure the accuracy with the audit of `unida label`"
FOR_AN_ESTIMATOR = {Step.MORE_IMAGES: "add more images", Step.FIX_THE_SHARE: "fix the share of unknowns with `reject=`"}


def steps_for_a_run(made: Provenance | None, checked: bool) -> dict[Step, str]:
    """A run folder is shared, so it always speaks of commands. A step that the run has taken is not repeated."""
    steps = {step: as_flags(words) for step, words in FOR_AN_ESTIMATOR.items()}
    steps[Step.LOOK] = "look at the images in the report"
    steps[Step.REVIEW] = _AUDIT if checked else _REVIEW
    if made and len(made.plain_parts) == 1:
        steps[Step.STRONGER_FEATURES] = "adapt again with --backbone auto"
    return steps


def worded(warnings: Iterable[str], steps: Mapping[Step, str]) -> list[str]:
    """Each warning, followed by those of its next steps that `steps` has words for."""
    texts = []
    for warning in warnings:
        advised = warning.steps if isinstance(warning, Advice) else ()
        open_steps = [steps[step] for step in advised if step in steps]
        texts.append(f"{warning} Next, {', or '.join(open_steps)}." if open_steps else str(warning))
    return texts
