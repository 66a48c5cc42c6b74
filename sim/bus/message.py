"""A message as the broker stores it and as consumers see it. Bodies are JSON, so no object is shared."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import msgspec
lazy from pydantic import ValidationError

from sim import codec
from sim.faults.injector import FaultState
from sim.journal.events import Delivered, EndState, Published, Returned, Settled

# A message's events as a linked list, newest first, so that extending a history copies nothing.
type EventChain = tuple[Published | Delivered | Returned | Settled, EventChain] | None

decode_json = msgspec.json.Decoder().decode


def decode_body[T](data: bytes, body_type: type[T]) -> T:
    """Return the JSON in `data` as a `body_type`. Raise `msgspec.ValidationError` on a mismatch."""
    if not codec.is_pydantic(body_type):
        return codec.decode(data, body_type)
    try:
        return body_type.model_validate_json(data)  # type: ignore[attr-defined, no-any-return]
    except ValidationError as error:
        # The text of `error` has a URL with pydantic's version, which would change digests.
        first_error = error.errors()[0]
        path = ".".join(map(str, ("$", *first_error["loc"])))
        raise msgspec.ValidationError(f"{first_error['msg']} - at `{path}`") from error


type Rejection = tuple[EndState, str]  # the state and note of a message that reaches no group


class Route(Protocol):
    """The path of one message and its copies through a protocol front end, which has its own subjects."""

    def list_destinations(self) -> Iterable[str]:
        """Return the subjects to which a fault may misroute the message."""

    def get_readers(self, subject: str) -> Iterable[object]:
        """Return the readers that a message on `subject` would reach now."""

    def accept(self, envelope: Envelope, should_check: bool) -> Rejection | None:
        """Receive `envelope`, or return its rejection. `should_check` is False for the broker's own copy."""

    def deliver(self, envelope: Envelope) -> Rejection | None:
        """Pass `envelope` to its readers after any delay, or return its rejection."""


class Envelope(msgspec.Struct, eq=False):
    """One published copy of a message."""

    number: int
    id: str
    subject: str
    data: bytes
    subjects: tuple[str]  # the correlation id, as journal events store it
    sender: str
    corrects: int | None
    cause: int | None  # the index of its latest event before routing
    event_chain: EventChain
    faults: tuple[FaultState, ...] = ()  # matched, and not yet injected
    route: Route | None = None  # None for the broker's own subscriptions

    @property
    def dedup_key(self) -> tuple[str, int | None]:
        """Includes `corrects`, because a correction may reuse the id of the original."""
        return self.id, self.corrects

    def remove_fault(self, state: FaultState) -> None:
        """Remove `state` from `faults`, so that it is injected in one group only."""
        self.faults = tuple(other for other in self.faults if other is not state)


class Hop(NamedTuple):
    """One step of a message's history."""

    time_ns: int
    actor: str
    action: str  # `published`, `delivered`, the reason for a return, or the end state
    place: str  # the subject for `published`, and otherwise the group
    note: str = ""


class Message:
    """One consumer's copy of a message."""

    __slots__ = ("_body", "_chain", "_data", "corrects", "correlation", "id", "number", "sender", "subject")

    def __init__(self, envelope: Envelope, event_chain: EventChain) -> None:
        self.number = envelope.number
        self.id = envelope.id
        self.subject = envelope.subject
        self.correlation = envelope.subjects[0]
        self.sender = envelope.sender
        self.corrects = envelope.corrects
        self._data = envelope.data
        self._body: Any = None
        self._chain = event_chain

    @property
    def body(self) -> Any:
        """The body as JSON values, which this consumer may modify."""
        if self._body is None:
            self._body = decode_json(self._data)
        return self._body

    def read[T](self, kind: type[T]) -> T:
        """Return the body as the type `kind`. Raise `msgspec.ValidationError` on a mismatch."""
        return decode_body(self._data, kind)

    @property
    def history(self) -> tuple[Hop, ...]:
        """The steps of this message and of those that it corrects or follows, oldest first, without faults."""
        hops, chain = [], self._chain
        while chain:
            event, chain = chain
            hops.append(Hop(event.time_ns, event.actor, *_describe_event(event)))
        return tuple(reversed(hops))

    def __repr__(self) -> str:
        return f"<Message {self.number} {self.id!r} on {self.subject}>"


def _describe_event(event: Published | Delivered | Returned | Settled) -> tuple[str, str, str]:
    match event:
        case Published():
            return "published", event.subject, ""
        case Delivered():
            return "delivered", event.group, ""
        case Returned():
            return event.why, event.group, event.note
    return event.state, event.group or "", event.note


class Parked(NamedTuple):
    """A failed message that the broker retains. `group` is None if it reached no group."""

    message: Message
    state: EndState
    group: str | None
    note: str
