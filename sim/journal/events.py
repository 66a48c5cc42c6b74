"""Every kind of event that a journal holds.

Nothing here may differ between a recording and its replay: no wall time, path, address or version.
"""

from typing import Any, Literal

import msgspec

Outcome = Literal["recovered", "absorbed", "lost", "processed_twice", "deduplicated", "not_hit", "injected"]
EndState = Literal[
    "acked",
    "declined",  # the consumer refused it for good
    "exhausted",  # it reached its maximum delivery count
    "unroutable",  # nobody subscribes to its subject
    "invalid",  # it failed validation on publish
    "duplicate",  # deduplication stopped it
    "dropped",  # it was lost in transit
    "lost",  # delivered at most once, and never answered
    "pending",  # the run ended first
]


class Event(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False, tag_field="event", tag=True):
    """The journal sets these four fields. An event is identified by its index in the journal."""

    time_ns: int = 0
    actor: str = "main"
    cause: int | None = None  # the index of the delivery, reply or spawn that led here
    subjects: tuple[str, ...] = ()  # correlation ids


# Agents


class AgentStarted(Event):
    agent: str
    life: int = 1  # 2 after the first restart


class AgentCrashed(Event):
    agent: str


class ServiceOutput(Event):
    """Text that the service `actor` wrote to its standard output."""

    text: str


class ServiceExited(Event):
    exit_code: int


class Connected(Event):
    """The service `actor` opened a connection to another service."""

    server: str
    port: int


class ServiceRequest(Event):
    """The service `actor` sent an HTTP request to another service."""

    server: str
    method: str
    path: str


class ServiceResponse(Event):
    request: int  # the index of its `ServiceRequest`
    status: int


# Messages. `message` numbers each published copy; `id` is the producer's, and duplicates share it.


class Published(Event):
    """A message as the broker received it, so after any fault that corrupted or misrouted it."""

    message: int
    id: str
    subject: str
    body: Any
    corrects: int | None = None
    sent_as: tuple[str, Any] | None = None  # the producer's subject and body, if a fault changed them


class Delivered(Event):
    message: int
    group: str
    attempt: int = 1


class Returned(Event):
    """A delivery ended and the message did not, unless a `Settled` says so next."""

    message: int
    group: str
    why: Literal["nak", "lease_expired", "disconnected"]
    note: str = ""


class Extended(Event):
    message: int
    group: str


class Settled(Event):
    """The one end of a message in one group, or with no group if it never reached any."""

    message: int
    state: EndState
    group: str | None = None
    note: str = ""
    parked: bool = False  # kept in the dead-letter or the invalid-message channel


class Assigned(Event):
    """A group was given a subject while the run was going."""

    subject: str
    group: str


# Model calls, and other external calls


class CallStarted(Event):
    call: int
    key: str  # finds the request and the reply in a cassette; empty if a fault answered instead
    model: str
    role: str = ""
    is_scripted: bool = False  # the cassette lacked this call after a fault, so the scripted model answered
    features: tuple[str, ...] = ()  # which decide the faults that apply; only in a run with built-in checks


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """One billed item of a model call, such as a compaction or an attempt by a fallback model."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_write_tokens: int = 0
    cache_read_tokens: int = 0
    hour_cache_tokens: int = 0
    web_searches: int = 0
    model: str = ""  # empty for the requested model
    multiplier: float = 1.0  # a regional surcharge on the token prices

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_write_tokens + self.cache_read_tokens


class CallFinished(Event):
    call: int
    status: str  # the reply's stop reason, or what failed
    reply_hash: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_write_tokens: int = 0
    cache_read_tokens: int = 0
    hour_cache_tokens: int = 0  # the cache writes that are kept for an hour, at a higher price
    reused: bool = False  # an answer already counted, served again after an injected failure: no tokens
    unheard: bool = False  # its caller had crashed or stopped waiting, and it was still billed
    usage: tuple[Usage, ...] = ()  # the billed items, if the token counts alone do not determine the cost

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_write_tokens + self.cache_read_tokens


class RequestSent(Event):
    """The start of a tool call, and the cause of its `OutsideCall`.

    A recorded function has one only in a run with built-in checks or tool faults.
    """

    name: str
    key: str
    protocol: Literal["http", "mcp", "process", "function"]
    is_effect: bool = False
    identity: str = ""  # of an effect: a hash of the request without its idempotency key
    idempotency_key: str = ""  # a hash of that key, or the HTTP method if that is idempotent
    shape: str = ""  # like `identity`, but also without times, random ids and attempt counters


class OutsideCall(Event):
    """The end of a tool call."""

    name: str
    key: str
    result_hash: str
    raised: bool = False
    repeat: bool = False  # after a fault, the reply that was recorded for another occurrence of the request
    status: str = ""  # such as an HTTP status, an exit code, or the name of a connection error
    unread: bool = False  # its caller had crashed or stopped waiting
    assumed: bool = False  # after a fault, the reply that was recorded for a different request


# The world


class FileEdited(Event):
    path: str
    content: str


# Faults, problems and results


class FaultInjected(Event):
    name: str
    kind: str
    target: str
    detail: str = ""
    message: int | None = None
    call: int | None = None
    after_work: bool = False  # only the answer was lost, so another try does the work again


class Problem(Event):
    """Something that went wrong without being injected, such as `invalid_reply` or `edit_refused`."""

    kind: str
    detail: str = ""


class FaultJudged(Event):
    fault: int  # the index of its `FaultInjected`
    outcome: Outcome


class Verdict(Event):
    """How its subject ended. Without one, a loss would be only an absent event."""

    ok: bool
    outcome: str
    detail: str = ""


class Checked(Event):
    name: str
    ok: bool
    detail: str = ""


class Measured(Event):
    name: str
    value: int | float
    out_of: int | None = None


class Noted(Event):
    """A fact in a topology's own terms."""

    kind: str
    data: dict[str, Any] = {}


class Ended(Event):
    """The topology returned and its last call finished. A run that was stopped has none."""


AnyEvent = (
    AgentStarted
    | AgentCrashed
    | ServiceOutput
    | ServiceExited
    | Connected
    | ServiceRequest
    | ServiceResponse
    | Published
    | Delivered
    | Returned
    | Extended
    | Settled
    | Assigned
    | CallStarted
    | CallFinished
    | RequestSent
    | OutsideCall
    | FileEdited
    | FaultInjected
    | Problem
    | FaultJudged
    | Verdict
    | Checked
    | Measured
    | Noted
    | Ended
)
