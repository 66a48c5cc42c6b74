"""Advances the clock under code that waits without letting the loop become idle."""

import asyncio
from threading import get_ident
from typing import Any, cast

from sim.kernel.context import Loop
from sim.kernel.diagnosis import build_livelock
from sim.kernel.internals.anyio_backend import is_cancellation_retry
from sim.kernel.timers import NEVER

ITERATIONS_PER_CHECK = 16
CLOCK_READS_PER_CHECK = 251  # Prime, so that a constant read rate cannot alias to zero.

_FREE_ITERATIONS = 1_000
_ITERATION_NS = 10_000  # The approximate cost of one iteration of the stock loop.
_CONSTANT_STEP_POLLS = 100_000
_GROWTH_DIVISOR = 8
_MAX_STEP_NS = 60 * 10**9
_MAX_WORK_CALLBACKS = 1_000_000
_LIVELOCK_CALLBACKS = 3_000_000
_CALLBACKS_PER_TASK = 1_000
_CALLBACKS_PER_WAKE_UP = 10  # The approximate cost of a thread switch, in callbacks.
_FREE_CLOCK_READS = 100_000


class BusyWaitDetector:
    """Distinguishes polling from work by counts alone, so that the clock is the same on every machine.

    Polling is free at first, then costs what it would in real time, and then grows geometrically, so that
    polling for an hour ends quickly.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._now_ns = self._callback_count = self._clock_reads_left = self._wake_count = 0
        self._callbacks_at_idle = self._callbacks_at_event = self._event_ns = self._poll_iterations = (
            self._poll_count
        ) = 0
        self._task_allowance: int | None = None
        self._reader_id: object = None
        self._consecutive_reads = self._busy_since_ns = self._progress_count = 0

    def check(self, recent_count: int, clock_reads_left: int) -> None:
        """Advance the clock if the last `recent_count` callbacks only polled, or abort with `Livelock`.

        `clock_reads_left` is the loop's countdown, whose change shows that the clock was read.
        """
        loop = self._loop
        wake_count, self._wake_count = loop.threads.wake_count - self._wake_count, loop.threads.wake_count
        callback_count = self._callback_count = (
            self._callback_count + recent_count + wake_count * _CALLBACKS_PER_WAKE_UP
        )
        has_read_clock, self._clock_reads_left = clock_reads_left != self._clock_reads_left, clock_reads_left
        has_progress, self._progress_count = loop.progress_count != self._progress_count, loop.progress_count
        if loop.now_ns != self._now_ns:
            self._now_ns = self._event_ns = loop.now_ns
            self._callbacks_at_idle = self._callbacks_at_event = callback_count
            self._poll_iterations = self._poll_count = 0
            self._task_allowance = None
            return
        ready_handles = loop.get_ready_handles()
        if recent_count == len(ready_handles) * ITERATIONS_PER_CHECK and any(
            map(is_cancellation_retry, ready_handles)
        ):
            others = [handle for handle in ready_handles if not is_cancellation_retry(handle)]
            if all(handle.is_cancelled_callback() for handle in others):
                self._skip_cancellation_retries(recent_count, is_suppressed=bool(others))
                return
        if self._has_exceeded(self._callbacks_at_idle, _MAX_WORK_CALLBACKS):
            self._charge_polling(recent_count, has_read_clock)
        elif wake_count or has_progress:
            self._poll_iterations = 0
        elif not any(handle.is_done_callback() for handle in ready_handles):
            self._charge_polling(recent_count, has_read_clock)

    def _skip_cancellation_retries(self, callback_count: int, is_suppressed: bool) -> None:
        """Advance the clock while only anyio's cancellation retries, and tasks that suppress them, run."""
        self._poll_iterations += ITERATIONS_PER_CHECK
        self._poll_count += callback_count
        may_finish = self._poll_iterations <= _FREE_ITERATIONS or (
            self._poll_count <= _CONSTANT_STEP_POLLS and not self._loop.has_pending_event()
        )
        if not (is_suppressed and may_finish):  # Cleanup may suppress many cancellations, then finish.
            self._advance_clock(NEVER)

    def _charge_polling(self, callback_count: int, has_read_clock: bool) -> None:
        self._poll_iterations += ITERATIONS_PER_CHECK
        self._poll_count += callback_count
        if self._poll_iterations <= _FREE_ITERATIONS:
            return
        step_ns = ITERATIONS_PER_CHECK * _ITERATION_NS
        if self._poll_count > _CONSTANT_STEP_POLLS:
            step_ns = max(step_ns, (self._now_ns - self._event_ns) // _GROWTH_DIVISOR)
        if self._loop.has_pending_event():
            self._advance_clock(self._now_ns + step_ns)
        elif self._has_exceeded(self._callbacks_at_event, _LIVELOCK_CALLBACKS):
            self._loop.abort(build_livelock(self._loop, self._callback_count - self._callbacks_at_event))
        elif has_read_clock:
            self._advance_clock(self._now_ns + min(step_ns, _MAX_STEP_NS))

    def _advance_clock(self, max_ns: int) -> None:
        self._loop.advance(max_ns)
        self._now_ns = self._loop.now_ns
        if self._now_ns < max_ns:
            self._callbacks_at_event, self._event_ns = self._callback_count, self._now_ns

    def _has_exceeded(self, start: int, limit: int) -> bool:
        """Return True if more than `limit` callbacks, plus an allowance per task, ran since count `start`."""
        if self._callback_count - start <= limit:
            return False
        if self._task_allowance is None:
            self._task_allowance = _CALLBACKS_PER_TASK * len(self._loop.get_created_tasks())
        return self._callback_count - start > limit + self._task_allowance

    def check_clock_reads(self) -> None:
        """Sleep in virtual time if one callback keeps reading the clock, which is a busy wait."""
        if self._get_reader_id() != self._reader_id:
            self._consecutive_reads, self._busy_since_ns = 0, self._loop.now_ns
        self._consecutive_reads += CLOCK_READS_PER_CHECK
        if (read_count := self._consecutive_reads) > _FREE_CLOCK_READS:
            since_ns = self._busy_since_ns
            step_ns = max(10**6, (self._loop.now_ns - since_ns) // _GROWTH_DIVISOR)
            self._loop.threads.sleep(min(step_ns, _MAX_STEP_NS) / 1e9)
            # Other threads may have overwritten these during the sleep.
            self._consecutive_reads, self._busy_since_ns = read_count, since_ns
        self._reader_id = self._get_reader_id()

    def _get_reader_id(self) -> object:
        loop = self._loop
        return (
            self._callback_count,
            loop.count_ready_handles(),
            get_ident(),
            hash(asyncio.current_task(cast(Any, loop))),
        )
