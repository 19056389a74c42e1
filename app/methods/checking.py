"""The contract tests, for a method of one's own."""

from collections.abc import Mapping
from typing import Any

from ..heads.contract import CHECKS, Trial
from ..heads.core.head import Head
from .finding import find_method


def check_method(method: str | type[Head], settings: Mapping[str, Any] | None = None) -> None:
    """Run the checks that every built-in method passes. Raises AssertionError, naming each one that fails."""
    name, head = find_method(method)
    trial = Trial(head, dict(settings or {}))
    failures = []
    for check in CHECKS:
        try:
            check(trial)
        except AssertionError as failure:
            failures.append(f"{check.__name__}: {failure}")
    if failures:
        raise AssertionError("\n".join([f"{name} fails {len(failures)} of {len(CHECKS)} checks.", *failures]))
