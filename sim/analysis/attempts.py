"""Each attempt at an external call in a journal, with what came of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sim.journal.events import CallFinished, CallStarted, Event, FaultInjected, OutsideCall, RequestSent

MODEL_ENDPOINT = "model"
CONNECT_PREFIX = "connect "
_MODEL_SUCCESSES = ("end_turn", "tool_use", "stop_sequence", "pause_turn", "counted")
# A function, an MCP tool and a POST are effects by protocol, so only the name can show that one merely reads.
_READ_NAME = re.compile(
    r"(get|list|read|fetch|find|search|query|lookup|look_up|retrieve|describe)(?![a-z])(?!.*(_and_|_or_|And|Or[A-Z]))"
)


@dataclass
class Attempt:
    """The call that starts with `start`, which is event number `index`."""

    index: int
    start: RequestSent | CallStarted | OutsideCall
    end: OutsideCall | CallFinished | None = None
    fault: FaultInjected | None = None

    @property
    def endpoint(self) -> str:
        """The name that the `endpoint` of a fault matches."""
        return MODEL_ENDPOINT if isinstance(self.start, CallStarted) else self.start.name

    @property
    def fault_kind(self) -> str:
        """The kind of its fault, or ""."""
        return self.fault.kind if self.fault else ""

    @property
    def is_write(self) -> bool:
        """Whether it is an effect whose name, or last path segment, does not start with a verb for reading."""
        if not (isinstance(self.start, RequestSent) and self.start.is_effect):
            return False
        return not _READ_NAME.match(re.split(r"[ /.:]", self.start.name.rstrip("/"))[-1])

    @property
    def is_assumed(self) -> bool:
        """Whether its reply was recorded for a different request."""
        return isinstance(self.end, OutsideCall) and self.end.assumed

    @property
    def has_succeeded(self) -> bool:
        """Whether the caller received an intact, successful reply."""
        end = self.end
        if end is None or self.fault_kind not in ("", "slow_reply"):
            return False
        if isinstance(end, CallFinished):
            return end.status in _MODEL_SUCCESSES and not end.unheard
        return not (end.unread or has_tool_failed(end))

    @property
    def may_have_taken_effect(self) -> bool:
        """Whether the host may have acted on the request. An error that the host chose says that it did not."""
        if self.fault:
            return self.fault.after_work
        status = self.end.status if self.end else ""
        is_declined = status in ("503", "tool error", "ConnectionRefusedError") or (
            len(status) == 3 and status[0] in "34"
        )
        return not (is_declined or (isinstance(self.end, OutsideCall) and self.end.raised))


def has_tool_failed(event: OutsideCall) -> bool:
    """Return True if `event` ended in an exception, a connection error, or an error status."""
    is_http_error = len(event.status) == 3 and event.status[0] in "45"
    return event.raised or is_http_error or "error" in event.status.lower()


def list_attempts(events: Sequence[Event]) -> list[Attempt]:
    """Return the attempts in `events`, in the order of their starts."""
    attempts: dict[int | None, Attempt] = {}
    refusals: dict[str, list[FaultInjected]] = {}  # by endpoint, since a connection has no start event
    for index, event in enumerate(events):
        attempt = attempts.get(event.cause)
        is_open = attempt is not None and attempt.end is None
        match event:
            case RequestSent() | CallStarted():
                attempts[index] = Attempt(index, event)
            case OutsideCall() | CallFinished() if attempt and is_open:
                attempt.end = event
            case OutsideCall():  # it has no start event
                pending = refusals.get(event.name)
                attempts[index] = Attempt(index, event, event, pending.pop(0) if pending else None)
            case FaultInjected(kind="connection_refused") if event.detail.startswith(CONNECT_PREFIX):
                refusals.setdefault(event.detail, []).append(event)
            case FaultInjected() if attempt and is_open:
                attempt.fault = event
    return list(attempts.values())


def find_polls(attempts: Sequence[Attempt]) -> dict[tuple[str, str], int]:
    """Return the index in `attempts` at which each (actor, endpoint) starts to be read until its reply changes."""
    previous_indexes: dict[str, int] = {}
    polls: dict[tuple[str, str], int] = {}
    for index, attempt in enumerate(attempts):
        actor = attempt.start.actor
        previous = attempts[previous_indexes.get(actor, index)]
        hashes = {each.end.result_hash for each in (previous, attempt) if isinstance(each.end, OutsideCall)}
        if previous.endpoint == attempt.endpoint and not attempt.is_write and len(hashes) > 1:
            polls.setdefault((actor, attempt.endpoint), previous_indexes[actor])
        previous_indexes[actor] = index
    return polls
