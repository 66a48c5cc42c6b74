"""Partitions and latency between hosts."""

from asyncio import TimerHandle
from collections import deque
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from sim.kernel import VirtualLoop
from sim.net.streams import Segment, Stream


class Rule(NamedTuple):
    """Affects what the hosts that match `source` send before `until_ns` to those that match `destination`."""

    source: str
    destination: str
    until_ns: int
    delay_ns: int | None  # None holds the traffic until `until_ns`.


class Links:
    """Delays segments on `loop` by its `rules`. As with TCP, none is lost or reordered."""

    def __init__(self, loop: VirtualLoop) -> None:
        self.rules: list[Rule] = []
        self._loop = loop

    def attach(self, stream: Stream, source: str, destination: str) -> None:
        """Apply the rules to the output of `stream`, from the host `source` to the host `destination`."""
        stream.carrier = partial(self._carry, stream, source, destination, deque())

    def get_round_trip_ns(self, source: str, destination: str) -> int:
        """Return the time that a segment from `source` to `destination`, and its reply, would take."""
        now_ns = self._loop.now_ns
        return (
            self._get_arrival_ns(destination, source, self._get_arrival_ns(source, destination, now_ns))
            - now_ns
        )

    def call_later(self, delay_ns: int, callback: Callable[[], object]) -> TimerHandle:
        """Call `callback()` after `delay_ns`, and return the timer."""
        timer: TimerHandle = self._loop.call_later_ns(delay_ns, callback)
        return timer

    def _get_arrival_ns(self, source: str, destination: str, sent_ns: int) -> int:
        released_ns, delay_ns = sent_ns, 0
        for rule in self.rules:
            is_match = fnmatchcase(source, rule.source) and fnmatchcase(destination, rule.destination)
            if is_match and sent_ns < rule.until_ns:
                if rule.delay_ns is None:
                    released_ns = max(released_ns, rule.until_ns)
                else:
                    delay_ns += rule.delay_ns
        return released_ns + delay_ns

    def _carry(
        self,
        stream: Stream,
        source: str,
        destination: str,
        queue: deque[tuple[int, Segment]],
        segment: Segment,
    ) -> None:
        now_ns = self._loop.now_ns
        arrival_ns = self._get_arrival_ns(source, destination, now_ns) if self.rules else now_ns
        if arrival_ns == now_ns and not queue:
            stream.deliver(segment)
        elif not self._loop.is_closed():
            queue.append((arrival_ns, bytes(segment) if isinstance(segment, memoryview) else segment))
            self.call_later(arrival_ns - now_ns, partial(self._deliver_due_segments, stream, queue))

    def _deliver_due_segments(self, stream: Stream, queue: deque[tuple[int, Segment]]) -> None:
        while queue and queue[0][0] <= self._loop.now_ns:
            stream.deliver(queue.popleft()[1])
