"""The pipeline of one attempt at an external call: faults, key, source, timed reply, journal events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Literal

from sim.codec import hash_bytes
from sim.duration import SECOND_NS
from sim.exchange.call_log import LoggedCall
from sim.exchange.gateway import Gateway
from sim.exchange.pending_call import Completion, EventFilter, Feed, PendingCall
from sim.faults.injector import FaultState
from sim.faults.kinds import Crash, Fault, NoReply, SlowReply
from sim.journal.context import current_cause, current_subjects
from sim.kernel.timers import NEVER
from sim.recording.call import Call, KeyedRequest, Request
from sim.recording.miss import CassetteMiss
lazy from sim.recording.relocation import relocate_call
lazy from sim.recording.stream_redaction import redact_chunks

# The length of a live call is unknown while it lasts, so a crash during it comes after this delay at most.
_CRASH_AFTER_NS = SECOND_NS
_RECORD_ADVICE = "Run with --record FILE to make the call"


class Origin(Enum):
    """What answers a call that the cassette does not."""

    OFFLINE = auto()  # the scripted model, or a `stand_in`
    LIVE = auto()


class Exchange(ABC):
    """One attempt by the current actor to send `request` through `gateway`.

    A subclass supplies what is specific to its kind of call. `resolve` applies the rules on what may
    answer it, and `start` injects faults and delivers the reply.
    """

    kind: Literal["model", "read", "effect"]
    name: str  # of the model or the tool
    is_logged = True  # `run.calls()` includes it
    is_rejected = False  # a fault stopped the request before its host
    has_offline_reply = False
    may_repeat_reply = True  # after a fault, the reply to another occurrence of the request may answer it

    def __init__(self, gateway: Gateway, request: Request) -> None:
        self.gateway = gateway
        self.request = request
        self.actor = gateway.get_caller()
        if self.actor.adopt_context:  # a service's concurrent handlers each have their own cause
            self.actor.adopt_context(request.data)
        self.subjects = current_subjects.get()
        self.keyed: KeyedRequest
        self.number: int | None = None  # of the call, in journal events
        self.start_index = current_cause.get()  # of the event that the end event names as its cause
        self.end_index: int | None = None
        self.is_repeat = False  # the reply was recorded for another occurrence of the request
        self.is_reused = False  # the reply was already counted, and a fault then corrupted it
        self.corruption: FaultState | None = None
        self.delay_ns = 0  # added by a fault
        self._is_crash_timed = True
        self._crash: Callable[[], None] | None = None
        self._logged_call: LoggedCall | None = None

    # The source of the reply

    def resolve(self, revision: str | None = None) -> Call | Origin:
        """Return the recorded call with the key of `self.keyed` and `revision`, or else what may answer.

        End the run with `CassetteMiss` if nothing may.
        """
        answer, directories = self._select_answer(revision), self.gateway.redactor.directories
        if isinstance(answer, Call):
            self.gateway.has_served_placeholder |= answer.is_redacted and answer.original_reply is None
            if (
                directories
                and answer.directories
                and (relocator := directories.build_relocator(answer.directories))
            ):
                return relocate_call(answer, relocator)
        return answer

    def _select_answer(self, revision: str | None) -> Call | Origin:
        gateway, source = self.gateway, self.gateway.source
        is_effect = self.kind == "effect"
        is_after_fault = self.may_repeat_reply and gateway.is_after_fault
        may_send = source.is_live
        if is_effect:
            may_send = source.effects == "always" or (source.effects == "before_fault" and not is_after_fault)
        will_send = may_send and (source.is_live or not self.has_offline_reply)
        call = source.find_call(self.keyed.key, revision) or self._find_format1_call()
        if call and not (will_send and self.is_outdated(call)):
            return call
        may_repeat = is_after_fault and not may_send and source.format_version > 1
        occurrences = (
            source.cassette.find_occurrences(self.keyed, source.before)
            if may_repeat and source.cassette
            else []
        )
        if occurrences and (call := self.select_occurrence(occurrences)):
            self.is_repeat = True
            return call
        if will_send:
            assert source.cassette
            source.cassette.file.check_free_space()
            if is_effect:
                gateway.prepare_real_effect()
            return Origin.LIVE
        if self.has_offline_reply and self.allows_offline_reply(is_after_fault):
            return Origin.OFFLINE
        call = (self.assume_reply() if may_repeat else None) or source.find_substitute(self.keyed)
        if call is None:
            gateway.loop.abort(
                CassetteMiss(self.keyed, source.cassette, self._get_miss_advice(is_after_fault))
            )
        return call

    def assume_reply(self) -> Call | None:
        """Return the call of another request that answers this unrecorded one after a fault, if one may."""
        return None

    @property
    def stand_in_key(self) -> str:
        """The key of a stored stand-in, which must never be served as the reply of the real call."""
        return hash_bytes(f"stand-in/{self.keyed.key}".encode())

    def build_format1_request(self) -> Request:
        """Return the request as format 1 hashed it, which was with its credentials."""
        return Request(self.request.endpoint, self.request.body, self.request.betas)

    def is_transient(self, call: Call) -> bool:
        """Return True if the recorded `call` is an error that sending the request again may not produce."""
        return False

    def select_occurrence(self, calls: Sequence[Call]) -> Call | None:
        """Return the one of `calls`, which have this request under other keys, that answers it after a fault."""
        return max(calls, key=lambda call: (call.repeat == self.keyed.repeat, call.line_number), default=None)

    def _find_format1_call(self) -> Call | None:
        source, keyed_request = self.gateway.source, self.keyed
        if not (source.cassette and source.cassette.last_format1_line):
            return None
        request = self.build_format1_request()
        call = source.find_call(
            KeyedRequest(
                request,
                keyed_request.agent,
                keyed_request.draw,
                keyed_request.repeat,
                keyed_request.namespace,
            ).key
        )
        if call is None or call.revision is not None:
            return None
        if source.records:  # the new run has no credentials in its settings, so its replay needs the new key
            redactor = self.gateway.redactor
            chunks = call.chunks and redact_chunks(call.chunks, redactor)
            fields = {"status": call.status, "chunks": chunks, "original_reply": call.reply}
            call = keyed_request.build_call(redactor.redact(call.reply), call.latency_ns, **fields)
            source.store_call(call, durable=False)
        return call

    def is_outdated(self, call: Call | None) -> bool:
        """Return True if `call` is a transient error from an earlier command, so that it is sent again.

        An error stays if a recorded retry succeeded, since sending it again would repeat that effect.
        """
        keyed_request, source = self.keyed, self.gateway.source
        repeat = keyed_request.repeat
        while call:
            if call.line_number > source.initial_line_count or not self.is_transient(call):
                return False
            repeat += 1
            call = source.find_call(
                KeyedRequest(
                    keyed_request.request,
                    keyed_request.agent,
                    keyed_request.draw,
                    repeat,
                    keyed_request.namespace,
                ).key
            )
        return True

    def allows_offline_reply(self, is_after_fault: bool) -> bool:
        """Return True if offline code may answer this unrecorded call, which `is_after_fault` or not."""
        source = self.gateway.source
        if source.find_call(self.stand_in_key):
            return True
        if source.stand_ins is not None:
            return source.stand_ins
        return not source.replays or is_after_fault or source.format_version == 1

    def _get_miss_advice(self, is_after_fault: bool) -> str:
        if self.kind != "effect":
            if self.kind == "read" or not self.gateway.source.is_scripted:
                return "Run with --live --record FILE to make the call."
            return f"{_RECORD_ADVICE}."
        if is_after_fault or self.gateway.source.records:
            return (
                "An effect is real only in `sim run`, before the first fault. Record it with `sim run --record` "
                "and no faults, give it a `stand_in`, or pass --effects real if its host is a sandbox."
            )
        return _RECORD_ADVICE + ("." if self.has_offline_reply else ", or give it a `stand_in`.")

    # The attempt

    def start(self) -> PendingCall:
        """Start the attempt, on the run's loop, and return the call to read its reply from."""
        gateway = self.gateway
        feed = self.open_attempt()
        self._log_call()
        if self._crash and self._is_crash_timed:
            gateway.loop.call_later_ns(_CRASH_AFTER_NS, self._inject_crash)
        event_filter = self.corruption and self.get_event_filter(self.corruption.fault)
        return gateway.start_call(feed, self.complete, event_filter or "all", self.delay_ns)

    def complete(self, completion: Completion, is_abandoned: bool) -> Completion:
        """Journal `completion`, and return it as a fault has left it. `is_abandoned` means nobody waits."""
        self._inject_crash()
        original = completion
        state = self.corruption
        if (
            state
            and isinstance(original, Call)
            and (corrupted_call := self.corrupt_call(state.fault, original))
        ):
            self.record_fault(state)
            completion = corrupted_call
        elif state:
            self.defer_corruption()
        self.end_index = self.record_end(original, completion, is_abandoned or not self.actor.alive)
        if logged_call := self._log_call():
            logged_call.end_index = self.end_index
            if isinstance(completion, Call):
                logged_call.set_reply(completion)
        return completion

    def _log_call(self) -> LoggedCall | None:
        log = self.gateway.call_log
        if log and self.is_logged and not (self._logged_call or self.is_rejected):
            self._logged_call = log.add_call(
                self.request, self.name, self.actor.name, self.gateway.loop.now_ns
            )
        return self._logged_call

    @abstractmethod
    def open_attempt(self) -> Feed:
        """Inject the faults of the request, journal its start, and return the feed of its reply."""

    @abstractmethod
    def record_end(self, original: Completion, delivered: Completion, is_unread: bool) -> int:
        """Journal that `original` arrived as `delivered`, and return the index of the event."""

    # Faults

    def get_event_filter(self, fault: Fault) -> EventFilter | None:
        """Return which stream events `fault` lets through, or None if it does not corrupt replies."""
        return None

    def reject_request(self, fault_state: FaultState) -> Completion | None:
        """Return the failure with which `fault_state` stops the request before its host, if it does."""
        return None

    def corrupt_call(self, fault: Fault, call: Call) -> Completion | None:
        """Return `call` as `fault` corrupts it, or None if `fault` does not apply to it."""
        return None

    def describe_fault(self, fault: Fault) -> str:
        """Return the `detail` of the journal event for `fault`."""
        return ""

    def select_faults(self, matched: Sequence[FaultState]) -> tuple[FaultState, Completion] | None:
        """Select from `matched` one crash and one other fault. Any others wait for the next attempt.

        Return a fault that rejects the request, with its failure. Raise `CancelledError` after a crash
        before the call.
        """
        selected_state = failure = None
        # A rejected request has no reply to corrupt, so rejections come first.
        for state in sorted(matched, key=lambda state: bool(self.get_event_filter(state.fault))):
            if isinstance(state.fault, Crash) and self._crash is None:
                self._crash = partial(self._crash_actor, state)
                self._is_crash_timed = state.fault.when == "during_call"
                if state.fault.when == "before_call":
                    self._inject_crash()
            elif (
                selected_state is None
                and self.actor.alive
                and (self.get_event_filter(state.fault) or (failure := self.reject_request(state)))
            ):
                selected_state = state
            else:
                self.gateway.injector.restore_count(state)
        self.gateway.get_caller()
        if selected_state and failure:
            self.is_rejected = True
            return selected_state, failure
        self.corruption = selected_state
        return None

    def defer_corruption(self) -> None:
        """Leave the selected fault, which does not apply to this reply, for the next call that it matches."""
        if self.corruption and self.gateway.source.format_version > 1:
            self.gateway.injector.restore_count(self.corruption)
        self.corruption = None

    def inject_delay(self) -> None:
        """If the selected fault delays or withholds the reply, journal it and set `delay_ns`."""
        if self.corruption and isinstance(fault := self.corruption.fault, SlowReply | NoReply):
            self.record_fault(self.corruption)
            self.corruption, self.delay_ns = None, fault.by.ns if isinstance(fault, SlowReply) else NEVER

    def record_fault(self, state: FaultState) -> None:
        """Journal the injection of `state` into this call."""
        target = self.subjects[0] if self.subjects else self.actor.name
        detail = self.describe_fault(state.fault)
        self.gateway.injector.record_injection(
            state, target, self.subjects, detail, call=self.number, cause=self.start_index
        )

    def _inject_crash(self) -> None:
        crash, self._crash = self._crash, None
        if crash:
            crash()

    def _crash_actor(self, state: FaultState) -> None:
        if not self.gateway.is_closed:
            self.gateway.injector.crash_actor(
                state, self.actor, self.subjects, call=self.number, cause=self.start_index
            )
