"""The state that the external calls of one run share."""

import asyncio
from collections.abc import Awaitable, Callable

from sim.errors import RunFailed
from sim.exchange.call_log import CallLog
from sim.exchange.live import LiveFeed
from sim.exchange.pending_call import Completion, EventFilter, Feed, PendingCall
from sim.exchange.source import Source
from sim.faults.injector import Injector
from sim.journal import Journal
from sim.journal.context import Actor, current_actor
from sim.journal.events import FaultInjected
from sim.kernel import VirtualLoop, set_future_label
from sim.recording.call import Call, KeyedRequest, Request, get_draw
from sim.recording.redaction import Redactor


class SaltAdded(RunFailed):
    """The run used unsalted entropy, or the default date, before its first real effect, so it must start again."""


class Gateway:
    """Assigns keys to the calls of the run with `seed`, and tracks those that are in progress.

    `source` answers the calls, `injector` supplies faults, and `redactor` removes credentials.
    """

    def __init__(
        self,
        source: Source,
        seed: int,
        journal: Journal,
        injector: Injector,
        loop: VirtualLoop,
        redactor: Redactor,
    ) -> None:
        self.source = source
        self.seed = seed
        self.journal = journal
        self.injector = injector
        self.loop = loop
        self.redactor = redactor
        self.request_redactor = redactor if source.format_version > 1 else None  # format 1 hashed credentials
        self.is_closed = False
        self.has_served_placeholder = False  # the program holds a placeholder in place of a credential
        self.has_builtin_checks = False  # they need more facts in the journal, which changes the digest
        self.has_tool_faults = bool(injector.endpoint_faults)
        self.has_recording_date = False  # its wall clock starts at the time that the salt holds
        self.assumed_endpoints: tuple[str, ...] = ()  # the scenario's `scripted.assume_replies`
        self.last_replies: dict[str, Call] = {}  # by the request's hash, for `stale_reply`
        self.call_log: CallLog | None = None  # only if user code can read it
        self.call_count = 0
        self.live_call_count = 0  # of model calls
        self.intact_calls: dict[
            tuple[str, str], list[Call]
        ] = {}  # corrupted by a fault, and kept for the retry
        self.idempotency_keys: set[str] = set()  # those that this run has used
        self.writes_by_host: dict[str, dict[str, None]] = {}  # ordered sets of request ids
        self._draw = get_draw(seed, source.draws)
        self._request_counts: dict[tuple[str, str], int] = {}
        self._fault_free_event_count = 0
        self._live_feeds: list[LiveFeed] = []
        self._pending_count = 0
        self._drain_waiters: list[asyncio.Future[None]] = []

    @property
    def is_after_fault(self) -> bool:
        """Whether a fault has been injected in this run."""
        events = self.journal.events
        while self._fault_free_event_count < len(events):
            if type(events[self._fault_free_event_count]) is FaultInjected:
                return True
            self._fault_free_event_count += 1
        return False

    def get_caller(self) -> Actor:
        """Return the current actor. Raise `CancelledError` if it has crashed or the run has ended."""
        actor = current_actor.get()
        if not actor.alive or self.is_closed:
            raise asyncio.CancelledError
        return actor

    def assign_key(self, request: Request, agent: str, namespace: str) -> KeyedRequest:
        """Count one more occurrence of `request` from `agent`, and return it with its key in `namespace`."""
        repeat = self._request_counts.get((agent, request.hash), 0)
        self._request_counts[agent, request.hash] = repeat + 1
        return KeyedRequest(request, agent, self._draw, repeat, namespace)

    def release_key(self, keyed_request: KeyedRequest) -> None:
        """Undo `assign_key` for `keyed_request`, whose request never reached its host."""
        self._request_counts[keyed_request.agent, keyed_request.request.hash] -= 1

    def prepare_real_effect(self) -> None:
        """Make sure that the run's entropy is salted, so that no other recording sends the same UUIDs."""
        if self.source.add_salt():
            if self.loop.entropy.is_used or self.has_recording_date:
                self.loop.abort(SaltAdded())
            self.loop.entropy.salt = self.source.salt

    def create_live_feed(self, key: str, send: Callable[[LiveFeed], Awaitable[None]]) -> LiveFeed:
        """Return a feed for the call `key`, which `send(feed)` fills from the live thread."""
        self._live_feeds.append(self.source.get_live_thread().create_feed(key, send))
        return self._live_feeds[-1]

    def start_call(
        self,
        feed: Feed,
        on_completion: Callable[[Completion, bool], Completion],
        event_filter: EventFilter,
        delay_ns: int,
    ) -> PendingCall:
        """Return a `PendingCall` with `feed`, `on_completion`, `event_filter` and `delay_ns`."""

        def complete_call(completion: Completion, is_abandoned: bool) -> Completion:
            self._pending_count -= 1
            while self._drain_waiters:
                if not (waiter := self._drain_waiters.pop()).done():
                    waiter.set_result(None)
            return completion if self.is_closed else on_completion(completion, is_abandoned)

        self._pending_count += 1
        return PendingCall(self.loop, feed, complete_call, event_filter, delay_ns)

    async def drain(self) -> None:
        """Wait for every call in progress, including those whose callers have crashed."""
        while self._pending_count:
            self._drain_waiters.append(set_future_label(self.loop.create_future(), "the calls in progress"))
            await self._drain_waiters[-1]

    def close(self) -> None:
        """Stop journalling. Live calls that were sent are still stored, and queued ones are not sent."""
        self.is_closed = True
        for feed in self._live_feeds:
            feed.is_cancelled = True
