"""The exchange of a tool call, which is any external call other than a model call."""

import re
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Literal

from msgspec.structs import replace

from sim.codec import Json, encode_canonical, hash_bytes
from sim.errors import RunFailed, SimError
from sim.exchange.exchange import Exchange, Origin
from sim.exchange.gateway import Gateway
from sim.exchange.live import LiveFeed
from sim.exchange.pending_call import Completion, EventFilter, Feed, RecordedFeed, ReplyPart
from sim.faults.injector import FaultState
from sim.faults.kinds import Fault, HttpError, NoReply, SlowReply, StaleReply, ToolFault, ToolProtocol
from sim.journal.events import OutsideCall, RequestSent
from sim.recording.call import Call, Request
from sim.recording.idempotency import split_idempotency_keys
from sim.recording.redaction import REDACTED
from sim.recording.similar_calls import compute_shape, find_similar_call

_GENERATED_KEY = re.compile("[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}")
_REJECTION_NS = 10_000_000


class ToolExchange(Exchange):
    """A call of the tool `name`. Its owner calls `resolve_or_abort`, supplies the reply, and then reads it.

    With a `protocol`, its start is journalled too.
    """

    def __init__(
        self,
        gateway: Gateway,
        request: Request,
        name: str,
        kind: Literal["read", "effect"] = "effect",
        protocol: Literal["http", "mcp", "process", "function"] | None = None,
    ) -> None:
        super().__init__(gateway, request)
        self.name = name
        self.kind = kind
        self.is_assumed = False  # the reply was recorded for a different request
        self._protocol = protocol
        self.keyed = gateway.assign_key(request, self.actor.name, "")
        self._feed: Feed

    def resolve_or_abort(self, revision: str | None = None) -> Call | Origin:
        """Return the result of `resolve(revision)`. A recorded call becomes the reply, and an error ends the run."""
        try:
            answer = self.inject_request_faults(self._protocol) or self.resolve(revision)
            self.inject_delay()
            if answer is Origin.LIVE and self.gateway.has_served_placeholder and self.sends_placeholder():
                raise RunFailed(
                    f"the real call of {self.name} would send {REDACTED} in place of a credential, which came "
                    "from a recorded reply and is not stored. Record to a new file."
                )
            if self.kind == "effect" and self.gateway.source.records:
                self._claim_idempotency_key(is_real=answer is Origin.LIVE)
        except SimError as error:
            self.gateway.loop.abort(error)
        if isinstance(answer, Call):
            self.set_call(answer)
        return answer

    def assume_reply(self) -> Call | None:
        source, patterns = self.gateway.source, self.gateway.assumed_endpoints
        is_allowed = self._protocol != "process" and any(fnmatchcase(self.name, each) for each in patterns)
        if not (is_allowed and self.kind == "effect" and source.cassette):
            return None
        call = find_similar_call(source.cassette, self.keyed, source.before)
        self.is_assumed = call is not None
        return call

    def _claim_idempotency_key(self, is_real: bool) -> None:
        """The runs of one cassette generate the same UUIDs, and a host would take another effect for a retry."""
        gateway, key = self.gateway, self.get_idempotency_key()
        if not (gateway.source.cassette and _GENERATED_KEY.search(key)):
            return
        key_hash = self.keyed.idempotency_key = hash_bytes(key.encode())[:16]
        first_key = gateway.source.cassette.keys_by_idempotency_key.get(key_hash, self.keyed.key)
        if is_real and first_key != self.keyed.key and key_hash not in gateway.idempotency_keys:
            raise RunFailed(
                f"the real call of {self.name} would reuse an idempotency key that {gateway.source.cassette.path} "
                "has already sent with another request. Record this run to a new file, which has other random values."
            )
        gateway.idempotency_keys.add(key_hash)

    def set_call(self, call: Call) -> None:
        """Make `call` the reply."""
        self._feed = RecordedFeed(call)

    def set_live_sender(self, send: Callable[[LiveFeed], Awaitable[None]]) -> None:
        """Make the reply come from `send(feed)`, which runs in the live thread."""
        self._feed = self.gateway.create_live_feed(self.keyed.key, send)

    def store_or_abort(self, call: Call, durable: bool) -> Call:
        """Store and return `call`, flushed to disk if `durable`. A failed write ends the run."""
        try:
            self.gateway.source.store_call(call, durable)
        except SimError as error:
            self.gateway.loop.abort(error)
        return call

    async def read_completion(self) -> ReplyPart:
        """Start the call, and return its completion after its latency."""
        return await self.start().read_part()

    def sends_placeholder(self) -> bool:
        """Return True if the request contains the placeholder of a redacted credential."""
        return REDACTED.encode() in encode_canonical(self.request.body)

    def get_status(self, call: Call) -> str:
        """Return the `status` of the `OutsideCall` event for `call`."""
        return ""

    def get_idempotency_key(self) -> str:
        """Return the value with which the host can recognize a repeat of this request, or ""."""
        return split_idempotency_keys(self.request.stored_body)[1]

    def build_error_reply(self, fault: ToolFault) -> tuple[int, Json] | None:
        """Return the status and reply in which `fault`, a connection or HTTP error, reaches the caller."""
        return None

    def corrupt_reply(self, fault: ToolFault, reply: Json) -> Json | None:
        """Return the successful `reply` as `fault` corrupts it, or None if it cannot."""
        return None

    def open_attempt(self) -> Feed:
        return self._feed

    def get_event_filter(self, fault: Fault) -> EventFilter | None:
        if isinstance(fault, SlowReply | NoReply):
            return "all"
        return "none" if isinstance(fault, ToolFault) and fault.reaches_host else None

    def reject_request(self, fault_state: FaultState) -> Call | None:
        fault = fault_state.fault
        if isinstance(fault, StaleReply):
            return self.gateway.last_replies.get(self.request.hash)
        if isinstance(fault, ToolFault) and (error := self.build_error_reply(fault)):
            return replace(self.keyed.build_call(error[1], _REJECTION_NS, status=error[0]), key="")
        return None

    def corrupt_call(self, fault: Fault, call: Call) -> Call | None:
        assert isinstance(fault, ToolFault)
        if error := self.build_error_reply(fault):
            return replace(call, status=error[0], reply=error[1], original_reply=None, chunks=None)
        if reply := self.corrupt_reply(fault, call.reply):
            return replace(
                call, reply=reply, original_reply=self.corrupt_reply(fault, call.visible_reply), chunks=None
            )
        return None

    def describe_fault(self, fault: Fault) -> str:
        match fault:
            case HttpError():
                return f"{self.name} answered {fault.status}"
            case NoReply():
                return f"{self.name} never answered"
            case StaleReply():
                return f"{self.name} repeated its previous reply"
            case SlowReply():
                return f"the reply of {self.name} was delayed by {fault.by}"
        return self.name

    def inject_request_faults(self, protocol: ToolProtocol | None) -> Call | None:
        """Journal the start of the call, and return the reply of a fault of `protocol` that rejects it."""
        gateway = self.gateway
        matched_faults = (
            gateway.injector.match_endpoint(self.actor, protocol, self.name, self.subjects)
            if protocol and gateway.injector.endpoint_faults
            else ()
        )
        rejection = self.select_faults(matched_faults)
        if self._protocol:
            event = RequestSent(self.name, self.keyed.key, self._protocol, self.kind == "effect")
            if event.is_effect:
                event.identity = self.request.compute_identity()[:16]
                event.shape = compute_shape(self.request.stored_body)
                event.idempotency_key = (key := self.get_idempotency_key()) and hash_bytes(key.encode())[:16]
            self.start_index = gateway.journal.add_as(event, self.actor.name, self.start_index, self.subjects)
        if rejection is None:
            return None
        fault_state, call = rejection
        assert isinstance(call, Call)
        self.record_fault(fault_state)
        gateway.release_key(self.keyed)
        return call

    def record_end(self, original: Completion, delivered: Completion, is_unread: bool) -> int:
        assert isinstance(delivered, Call)
        if delivered is original and not self.is_rejected and self.gateway.has_tool_faults:
            self.gateway.last_replies[self.request.hash] = delivered
        reply_hash = hash_bytes(encode_canonical(delivered.reply))
        event = OutsideCall(
            self.name,
            delivered.key,
            reply_hash,
            "raised" in delivered.reply,
            self.is_repeat,
            self.get_status(delivered),
            is_unread and bool(self._protocol),
            self.is_assumed,
        )
        return self.gateway.journal.add_as(event, self.actor.name, self.start_index, self.subjects)
