"""Delivers the reply of one attempt in virtual time, in the same way whether it is live or replayed."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Literal, Protocol

import msgspec

from sim.codec import Json
from sim.duration import SECOND_NS
from sim.kernel import Reservation, VirtualLoop, set_future_label
from sim.kernel.timers import NEVER
from sim.recording.call import Call, Chunk


class Failure(msgspec.Struct, frozen=True):
    """An attempt that an injected fault ended without a reply. With no `http_status`, the connection failed."""

    name: str
    http_status: int = 0
    body: Json | None = None
    retry_after_ns: int = 0
    latency_ns: int = 50_000_000


TIMED_OUT = Failure("timeout", latency_ns=600 * SECOND_NS)  # unless the client has a shorter timeout
DISCONNECTED = Failure("stream_cut")

type Completion = Call | Failure
type EventBatch = list[Json]  # the events of a model's stream that arrived in one read
# The events of a stream come first, and the completion replaces the last.
type ReplyPart = Json | EventBatch | Completion
type EventFilter = Literal["all", "half", "none"]


class Feed(Protocol):
    """A producer of the parts of one reply."""

    headers: Mapping[str, str]

    def fill(self, reservation: Reservation) -> None:
        """Make the next part arrive through `reservation`."""


class RecordedFeed:
    """The feed of a `completion` that is already known."""

    __slots__ = ("_parts", "completion", "headers")

    def __init__(self, completion: Completion) -> None:
        self.completion = completion
        self.headers: Mapping[str, str] = completion.headers if isinstance(completion, Call) else {}
        parts: Iterable[tuple[int, ReplyPart]] = [(completion.latency_ns, completion)]
        if isinstance(completion, Call) and completion.chunks:
            *chunks, (last_gap_ns, _) = completion.chunks
            # Every gap of a scripted stream without latency is 0, and its events are separate.
            parts = [*(_group_chunks(chunks) if last_gap_ns else chunks), (last_gap_ns, completion)]
        self._parts = iter(parts)

    def fill(self, reservation: Reservation) -> None:
        reservation.schedule_value(*next(self._parts))


def _group_chunks(chunks: list[Chunk]) -> Iterator[tuple[int, Json | EventBatch]]:
    """Join each event whose gap is 0 to the event before it."""
    starts = [index for index, (gap_ns, _) in enumerate(chunks) if gap_ns or not index]
    for start, end in pairwise([*starts, len(chunks)]):
        gap_ns, event = chunks[start]
        yield gap_ns, event if end == start + 1 else [event for _, event in chunks[start:end]]


class PendingCall:
    """Reads `feed` on `loop` to its end even if the caller stops waiting, since the call is billed anyway.

    `on_completion` returns the completion that the caller receives. `event_filter` selects the stream
    events that it receives before that. The feed starts after `delay_ns`, or if that is `NEVER`, when the
    caller stops waiting.
    """

    def __init__(
        self,
        loop: VirtualLoop,
        feed: Feed,
        on_completion: Callable[[Completion, bool], Completion],
        event_filter: EventFilter = "all",
        delay_ns: int = 0,
    ) -> None:
        self.feed = feed
        self._loop = loop
        self._on_completion = on_completion
        self._event_filter = event_filter
        self._event_count = 0
        self._is_abandoned = False
        self._is_complete = False
        self._withheld: deque[ReplyPart] = deque()
        self._ready: deque[ReplyPart] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._is_withheld = delay_ns == NEVER
        if not delay_ns:
            self._request_part()
        elif not self._is_withheld:
            loop.call_later_ns(delay_ns, self._request_part)

    async def read_part(self, timeout_ns: int | None = None) -> ReplyPart:
        """Return the next event or the completion, or `TIMED_OUT` if none arrives within `timeout_ns`."""
        if not self._ready:
            self._waiter = set_future_label(self._loop.create_future(), "the reply to an external call")
            timer = None if timeout_ns is None else self._loop.call_later_ns(timeout_ns, self._handle_timeout)
            try:
                await self._waiter
            except asyncio.CancelledError:
                self._mark_abandoned()
                raise
            finally:
                if timer:
                    timer.cancel()
        return self._ready.popleft()

    def _request_part(self) -> None:
        self.feed.fill(self._loop.reserve(self._receive_part, is_live=type(self.feed) is not RecordedFeed))

    def _handle_timeout(self) -> None:
        if not self._ready:
            self._mark_abandoned()
            self._deliver_part(TIMED_OUT)

    def _mark_abandoned(self) -> None:
        self._is_abandoned = True
        if self._is_withheld:
            self._is_withheld = False
            self._request_part()
        elif isinstance(self.feed, RecordedFeed) and self.feed.completion is TIMED_OUT:
            self._receive_part(TIMED_OUT)  # no reply will arrive, so the run need not wait for one

    def _receive_part(self, part: ReplyPart) -> None:
        if self._is_complete:
            return
        if self._waiter and self._waiter.cancelled():
            self._is_abandoned = True
        if not isinstance(part, (dict, list)):
            self._is_complete = True
            completion = self._on_completion(part, self._is_abandoned)
            while self._withheld and completion is part:  # the fault did not apply to this reply
                self._deliver_part(self._withheld.popleft())
            self._deliver_part(completion)
            return
        self._request_part()
        if self._event_filter == "all":
            self._deliver_part(part)
            return
        for event in part if isinstance(part, list) else [part]:
            self._withheld.append(event)
            self._event_count += 1
            # The length of a live stream is unknown. At half the rate, half is delivered when it ends.
            if self._event_filter == "half" and self._event_count % 2:
                self._deliver_part(self._withheld.popleft())

    def _deliver_part(self, part: ReplyPart) -> None:
        self._ready.append(part)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
