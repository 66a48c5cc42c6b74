"""A call whose caller can still act while its reply streams: write input, answer a question, or cancel."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from sim.codec import Json, encode_canonical, hash_bytes
from sim.exchange.exchange import Origin
from sim.exchange.gateway import Gateway
from sim.exchange.live import LiveFeed
from sim.exchange.pending_call import Failure, PendingCall
from sim.kernel import set_future_label, suspend_simulation
from sim.recording.call import Call, Chunk, KeyedRequest, Request
from sim.recording.miss import CassetteMiss
from sim.recording.stream_redaction import redact_chunks
from sim.tools.exchange import ToolExchange

POLL_INTERVAL_S = 0.05
_ORPHAN_TIMEOUT_S = 1.0
_CRASH_TIMEOUT_S = 60.0  # the reply of a crashed caller's effect is still worth recording
_ORPHANED = {"orphaned": True}

type Sender = Callable[[InteractiveExchange], Awaitable[Json]]


class InteractiveExchange(ToolExchange):
    """The call `name` of `protocol` through `gateway`, keyed by `normalize(body)`, and of the given `kind`.

    Each action of the caller is recorded as an event in the reply's stream. A replay pauses at that event
    until the caller has performed the action.
    """

    def __init__(
        self,
        gateway: Gateway,
        protocol: Literal["mcp", "process"],
        name: str,
        body: Json,
        kind: Literal["read", "effect"],
        normalize: Callable[[Any], Any],
    ) -> None:
        request = Request(protocol, normalize(body), redactor=gateway.request_redactor)
        super().__init__(gateway, request, name, kind, protocol=protocol)
        self.is_live = False
        self._normalize = normalize
        self._pending: PendingCall
        self._live_feed: LiveFeed
        self._recorded_chunks: list[Chunk] = []
        self._recorded_hashes: list[str] = []
        self._actions: list[tuple[Json, Json]] = []  # each action, and its event
        self._action_waiter: asyncio.Future[None] | None = None
        self._lock = threading.Lock()  # orders `add_action` and the end of the live call
        self._is_finished = self._is_orphaned = False
        self._sent_count = 0
        self._wake_sender: Callable[[], object] | None = None

    @property
    def may_be_real(self) -> bool:
        """Whether this call is sent if the cassette lacks it."""
        source = self.gateway.source
        return (
            (self.kind == "read" and source.is_live)
            or source.effects == "always"
            or (source.effects == "before_fault" and not self.gateway.is_after_fault)
        )

    def resolve(self, revision: str | None = None) -> Call | Origin:
        # No effect can be recorded without the reads that precede it, so they are real whenever it could be.
        kind = self.kind
        if not self.gateway.source.is_live:
            self.kind = "effect"
        try:
            return super().resolve(revision)
        finally:
            self.kind = kind

    def is_transient(self, call: Call) -> bool:
        return bool(call.reply.get("is_transient"))

    def get_status(self, call: Call) -> str:
        match call.reply:
            case {"exit_code": code}:
                return f"exit code {code}"
            case {"error": {"code": code}}:
                return f"error {code}"
            case {"http": {"status": status}} | {"failure": status}:
                return str(status)
            case {"result": {"isError": True}}:
                return "tool error"
        return "cancelled" if "is_cancelled" in call.reply else "ok"

    # In the run

    def open(self, prepare_sender: Callable[[], Sender]) -> None:
        """Start the call. If it is real, `prepare_sender()` returns what produces its reply in the live thread."""
        answer = self.resolve_or_abort()
        if isinstance(answer, Call):
            self._recorded_chunks = answer.chunks or []
            self._recorded_hashes = [event["hash"] for _, event in self._recorded_chunks if "action" in event]
        else:
            self.is_live = True
            self.set_live_sender(partial(self._send_live, prepare_sender()))
        self._pending = self.start()

    def add_action(self, action: Json, is_abort: bool = False, is_effect: bool = False) -> bool:
        """Perform `action`, and return False if the recorded or real call ended without it.

        An action that differs from the recorded one ends the run with `CassetteMiss`, unless it `is_abort`,
        which any call can honour. So does one that `is_effect`, if effects may no longer be real.
        """
        stored_action = self.gateway.redactor.redact(self._normalize(action))
        event = {"action": stored_action, "hash": hash_bytes(encode_canonical(stored_action))}
        if self.is_live:
            if is_effect and not self.may_be_real:
                self._abort_with_miss(stored_action, self._get_miss_advice(is_after_fault=True))
            with suspend_simulation(), self._lock:
                if self._is_finished:
                    return False
                self._actions.append((action, event))
                if self._wake_sender:
                    self._wake_sender()
            return True
        if len(self._actions) == len(self._recorded_hashes):
            return False
        if self._recorded_hashes[len(self._actions)] != event["hash"]:
            if not is_abort:
                self._abort_with_miss(
                    stored_action, f"{self.name} received other input here. Record to a new file."
                )
            return False
        self._actions.append((action, event))
        if self._action_waiter and not self._action_waiter.done():
            self._action_waiter.set_result(None)
        return True

    async def read_reply(self, on_event: Callable[[Json], None]) -> Json:
        """Call `on_event` with each event at its time, and return the reply. A fault gives `{"failure": ...}`."""
        loop, pending = self.gateway.loop, self._pending
        action_count = 0
        gaps_ns = (gap_ns for gap_ns, _ in self._recorded_chunks)
        is_late = False
        while True:
            previous_ns = loop.now_ns
            part = await pending.read_part()
            due_ns = previous_ns + next(gaps_ns, 0)
            if is_late and due_ns > loop.now_ns:  # what follows a late action keeps its recorded delay
                await asyncio.sleep((due_ns - loop.now_ns) / 1e9)
            if isinstance(part, Failure):
                return {"failure": part.name}
            if isinstance(part, Call):
                return part.visible_reply
            assert isinstance(part, dict)
            if part == _ORPHANED:  # how the call would have continued is unknown
                await self._pause_replay("which was still running when its recorded caller ended")
            elif "action" not in part:
                on_event(part)
            elif (action_count := action_count + 1) > len(self._actions):
                is_late = True
                await self._pause_replay(f"whose recording continues after {part['action']!s:.200}")

    def _pause_replay(self, reason: str) -> asyncio.Future[None]:
        self._action_waiter = set_future_label(self.gateway.loop.create_future(), f"{self.name}, {reason}")
        return self._action_waiter

    def _abort_with_miss(self, action: Json, advice: str) -> None:
        keyed_request = self.keyed
        request = Request(self.request.endpoint, self.request.stored_body | {"later_input": action})
        self.gateway.loop.abort(
            CassetteMiss(
                KeyedRequest(request, keyed_request.agent, keyed_request.draw, keyed_request.repeat),
                self.gateway.source.cassette,
                advice,
            )
        )

    # In the live thread

    def add_event(self, event: Json) -> None:
        """Record `event`, and pass it to the caller."""
        self._live_feed.add_event(event)

    async def wait_for_action(self, finished: asyncio.Future[Any]) -> Json | None:
        """Return the caller's next action, or None if `finished` is done or the caller is long gone."""
        loop, change_event = asyncio.get_running_loop(), asyncio.Event()
        self._wake_sender = lambda: loop.call_soon_threadsafe(change_event.set)
        finished.add_done_callback(lambda _: change_event.set())
        last_seen_s = time.monotonic()
        while not finished.done():
            change_event.clear()
            if self._sent_count < len(self._actions):
                action, event = self._actions[self._sent_count]
                self._sent_count += 1
                self.add_event(event)
                return action
            has_crashed = self.actor.crash_event is not None and not self._live_feed.is_cancelled
            timeout_s = (
                _CRASH_TIMEOUT_S if has_crashed and self.request.endpoint == "mcp" else _ORPHAN_TIMEOUT_S
            )
            if self.actor.alive and not self._live_feed.is_cancelled:
                last_seen_s = time.monotonic()
            elif time.monotonic() - last_seen_s > timeout_s:
                self._is_orphaned = True
                self.add_event(_ORPHANED)
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(change_event.wait(), POLL_INTERVAL_S)
        return None

    async def _send_live(self, send: Sender, feed: LiveFeed) -> None:
        self._live_feed = feed
        reply = await send(self)
        if self._is_orphaned:
            reply |= {"is_transient": True}
        with self._lock:
            self._is_finished = True
        for _, event in self._actions[self._sent_count :]:
            feed.add_event(event)

        def store_call(latency_ns: int, chunks: list[Chunk] | None) -> Call:
            redactor = self.gateway.redactor
            stored_reply = redactor.redact(reply)
            if chunks:
                chunks = redact_chunks(chunks, redactor)
                # The journal holds a hash of the reply, which must cover the events.
                stored_reply["events_hash"] = hash_bytes(encode_canonical([event for _, event in chunks]))
            call = self.keyed.build_call(stored_reply, latency_ns, chunks=chunks, original_reply=reply)
            self.gateway.source.store_call(call, durable=self.kind == "effect")
            return call

        feed.complete(store_call, {} if feed.chunks else None)
