"""The earlier runs that answers may be about."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Ancestor:
    """What a run remembers of one that it goes on from, so that a review of that one can be handed in late.

    The names of the fields are keys in a run's record.
    """

    mark: str  # The id of its target.
    classes: list[str]
    places: list[str]  # Where its target may be found.
    root: str | None
