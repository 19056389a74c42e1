"""The browser's tabs that have the page open. Each holds the images that it shows, so that no other gets them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

_GONE_AFTER_SECONDS = 150  # A browser lets a tab in the background call about once a minute.


@dataclass
class Tabs:
    _last_seen: dict[str, float] = field(default_factory=dict)
    _held: dict[str, set[str]] = field(default_factory=dict)

    def hold(self, tab: str, images: Iterable[str]) -> None:
        self._last_seen[tab] = time.monotonic()
        self._held[tab] = set(images)

    def close(self, tab: str) -> None:
        self._last_seen.pop(tab, None)
        self._held.pop(tab, None)

    def others(self, tab: str) -> list[str]:
        """List the other tabs that are still open."""
        now = time.monotonic()
        return [other for other, seen in self._last_seen.items() if other != tab and now - seen < _GONE_AFTER_SECONDS]

    def held_by_others(self, tab: str) -> set[str]:
        return {image for other in self.others(tab) for image in self._held[other]}
