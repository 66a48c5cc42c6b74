"""Deduplication on publish."""

from collections.abc import Hashable

from sim.journal import Clock


class DeduplicationWindow:
    """The first message of each key, timed by `clock`. A duplicate does not extend the window."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._originals: dict[Hashable, tuple[int, int]] = {}

    def find_original(self, key: Hashable, window_ns: int) -> int | None:
        """Return the number of the message that was added with `key` in the last `window_ns`, or None."""
        original = self._originals.get(key)
        return original[1] if original and self._clock.now_ns - original[0] < window_ns else None

    def add(self, key: Hashable, number: int) -> None:
        """Start the window of `key`, whose first message has `number`."""
        self._originals[key] = (self._clock.now_ns, number)
