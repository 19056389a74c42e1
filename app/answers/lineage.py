"""The earlier runs that answers may be about."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Ancestor:
    """A run that this one goes on from, as far as a late review of it needs. The `mark` is that of its target."""

    mark: str
    classes: list[str]
    places: list[str]  # Where its target may be found.
    root: str | None
