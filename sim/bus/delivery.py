"""An agent's handle on a lease."""

from asyncio import CancelledError
from contextvars import ContextVar
from typing import Any

from sim.bus.group import Lease
from sim.bus.message import Message
from sim.duration import Duration
from sim.faults.kinds import Crash
from sim.journal.context import current_actor, current_cause, current_subjects
from sim.text import to_storable_text

current_message: ContextVar[Message | None] = ContextVar("message", default=None)


class Delivery:
    """One delivery attempt of a message. Only the first call of `ack`, `nak` or `decline` has an effect."""

    __slots__ = ("_crash", "_is_answered", "_lease", "attempt", "message")

    def __init__(self, lease: Lease) -> None:
        """Make `lease` the current task's context. Raise `CancelledError` if a fault crashes the agent."""
        self.message = lease.message
        self.attempt = lease.attempt
        self._lease = lease
        self._is_answered = False
        current_cause.set(lease.event_index)
        current_subjects.set(lease.entry.envelope.subjects)
        current_message.set(self.message)
        self._crash = lease.take_crash()
        if self._crash and self._is_crash_at("before_work"):
            self._inject_crash()
            raise CancelledError
        if self._crash and self._is_crash_at("during_call"):
            lease.member.actor.pending_call_crash = self._inject_crash

    @property
    def body(self) -> Any:
        return self.message.body

    @property
    def subject(self) -> str:
        return self.message.subject

    def read[T](self, kind: type[T]) -> T:
        """Return the body as the type `kind`. Raise `msgspec.ValidationError` on a mismatch."""
        return self.message.read(kind)

    def ack(self, note: str = "") -> None:
        """Acknowledge the message as processed, and journal `note`."""
        if self._begin_answer():
            self._lease.finish("acked", to_storable_text(note), self._get_cause())

    def decline(self, note: str = "") -> None:
        """Reject the message, so that this group never gets it again, and journal `note`."""
        if self._begin_answer():
            self._lease.finish("declined", to_storable_text(note), self._get_cause())

    def nak(self, note: str = "", delay: float | str | Duration | None = None) -> None:
        """Request redelivery after `delay`, and journal `note`. Raise `ValueError` for an invalid `delay`."""
        delay_ns = (delay if isinstance(delay, Duration) else Duration(delay)).ns if delay else 0
        if self._begin_answer():
            self._lease.nak(to_storable_text(note), delay_ns, self._get_cause())

    def extend(self) -> None:
        """Restart the message's lease. This has no effect on a message that is already requeued."""
        if self._can_answer():
            self._lease.extend(self._get_cause())

    def __repr__(self) -> str:
        return f"<Delivery {self.attempt} of {self.message!r} to {self._lease.group.name}>"

    def _can_answer(self) -> bool:
        member = self._lease.member
        is_alive = current_actor.get().alive and member.actor.alive
        return is_alive and not self._is_answered and not member.tracker.is_closed

    def _begin_answer(self) -> bool:
        """Return True if the answer is to be sent. Raise `CancelledError` if a fault crashes the caller."""
        if not self._can_answer():
            return False
        self._is_answered = True
        member = self._lease.member
        if self._crash:
            if self._is_crash_at("after_work"):
                self._inject_crash()
                if current_actor.get().alive:  # the caller is not the agent that received it
                    return False
                raise CancelledError
            if member.actor.pending_call_crash == self._inject_crash:
                member.actor.pending_call_crash = None
        member.clear_current(self._lease)
        return True

    def _get_cause(self) -> int | None:
        """Return the task's latest event only if this is its current delivery, since it may have several."""
        return current_cause.get() if current_message.get() is self.message else self._lease.event_index

    def _is_crash_at(self, phase: str) -> bool:
        return (
            self._crash is not None and isinstance(fault := self._crash.fault, Crash) and fault.when == phase
        )

    def _inject_crash(self) -> None:
        assert self._crash
        lease, subjects = self._lease, self._lease.entry.envelope.subjects
        lease.group.context.faults.injector.crash_actor(
            self._crash, lease.member.actor, subjects, message=self.message.number, cause=self._get_cause()
        )
