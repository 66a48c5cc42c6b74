"""Replies from outside the run, which enter virtual time in the same order as they will on replay."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from sim.kernel.context import Loop, suspend_simulation

MIN_DELAY_NS = 1_000
_MAX_WAIT_NS = 1_000_000_000
_IDLE_WAIT_S = 0.05


def _read_real_ns() -> int:
    with suspend_simulation():
        return time.monotonic_ns()


class Reservation:
    """A position in the event order, reserved for a value whose arrival time is not yet known.

    On replay, call `schedule_value` immediately. Live, call `freeze_delay` and then `deliver`, from any thread.
    """

    __slots__ = (
        "_barrier",
        "_callback",
        "_context",
        "_real_start_ns",
        "_start_ns",
        "_tie_breaker",
        "_value",
        "due_ns",
    )

    def __init__(
        self, barrier: ReplyBarrier, callback: Callable[[Any], object], tie_breaker: int, is_live: bool
    ) -> None:
        self._barrier = barrier
        self._callback = callback
        self._context = copy_context()
        self._tie_breaker = tie_breaker
        self._start_ns = barrier.loop.now_ns
        self._real_start_ns = _read_real_ns() if is_live else 0
        self._value: tuple[object] | None = None
        self.due_ns: int | None = None
        barrier.pending[self] = None

    def schedule_value(self, delay_ns: int, value: object) -> None:
        """Schedule `value` to arrive `delay_ns` after the reservation was made. Call only from the run's
        threads.
        """
        self.due_ns = self._start_ns + delay_ns
        self._value = (value,)
        self._schedule()

    def freeze_delay(self) -> int:
        """Set the delay to the real time since the reservation was made, and return it in nanoseconds."""
        with suspend_simulation(), self._barrier.changed:
            if self.due_ns is None:
                self.due_ns = self._get_earliest_ns()
                self._barrier.changed.notify()
            return self.due_ns - self._start_ns

    def deliver(self, value: object) -> None:
        """Supply `value`. Until this call, the loop waits at the instant that `freeze_delay` set."""
        with suspend_simulation(), self._barrier.changed:
            self.freeze_delay()
            self._value = (value,)
            self._barrier.changed.notify()

    def fail(self, error: BaseException) -> None:
        """End the run with `error`."""
        self._barrier.loop.fail(error)

    def _get_earliest_ns(self) -> int:
        return self._start_ns + max(MIN_DELAY_NS, _read_real_ns() - self._real_start_ns)

    def _schedule(self) -> None:
        assert self.due_ns is not None and self._value is not None
        del self._barrier.pending[self]
        self._barrier.last_due_ns = max(self._barrier.last_due_ns, self.due_ns)
        loop = self._barrier.loop
        timer = loop.call_later_ns(
            self.due_ns - loop.now_ns, self._callback, self._value[0], context=self._context
        )
        timer.tie_breaker = self._tie_breaker


class ReplyBarrier:
    """Keeps the virtual clock from passing an instant at which a pending reply could still arrive."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.pending: dict[Reservation, None] = {}
        self.last_due_ns = -1  # The latest arrival that has been scheduled.
        self.changed = threading.Condition()
        self._interrupted = False

    def interrupt(self) -> None:
        """Make a blocked `wait` or `wait_for_callback` return."""
        with suspend_simulation(), self.changed:
            self._interrupted = bool(self.pending)
            self.changed.notify()

    def wait_for_callback(self) -> None:
        """Block for up to `_IDLE_WAIT_S` real seconds, or until another thread schedules a callback."""
        with suspend_simulation(), self.changed:
            if not self.loop.count_ready_handles():
                self.changed.wait(_IDLE_WAIT_S)

    def wait(self, target_ns: int) -> int:
        """Block in real time until the clock may advance. Return `target_ns`, or the instant of an earlier
        reply.
        """
        with suspend_simulation(), self.changed:
            while not self._interrupted:
                target_ns = min(
                    [target_ns, *(entry.due_ns for entry in self.pending if entry.due_ns is not None)]
                )
                due_reservations = [entry for entry in self.pending if entry.due_ns == target_ns]
                lags_ns = [
                    target_ns - entry._get_earliest_ns() for entry in self.pending if entry.due_ns is None
                ]
                if (lag_ns := max(lags_ns, default=-1)) >= 0:
                    self.changed.wait(min(lag_ns + 1, _MAX_WAIT_NS) / 1e9)
                elif any(entry._value is None for entry in due_reservations):
                    self.changed.wait(_MAX_WAIT_NS / 1e9)
                else:
                    for reservation in due_reservations:
                        reservation._schedule()
                    return target_ns
            self._interrupted = False
            return self.loop.now_ns
