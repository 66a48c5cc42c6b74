"""Integer nanosecond instants, and the timer queue."""

from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from heapq import heapify, heappop, heappush
from operator import attrgetter
from random import Random
from typing import Any

from sim.kernel.internals.base_loop import TimerHandle

NEVER = 1 << 100
NEVER_S = NEVER / 1e9
_get_tie_breaker = attrgetter("tie_breaker")


def to_ns(seconds: float) -> int:
    """Return `seconds` in nanoseconds. A positive delay gives at least 1, so that a deadline loop terminates."""
    if seconds <= 0:
        return 0
    return NEVER if seconds >= NEVER_S else round(float(seconds) * 1e9) or 1


class Timers:
    """A heap of instants, because integers compare much faster than tuples, and the timers due at each.

    An entry of `due` is one timer, or a dict of two or more. `heap` may also hold instants with no timer
    left.
    """

    __slots__ = ("_shuffler", "due", "has_cancelled", "heap", "requested_s", "tie_breakers")

    def __init__(self, tie_breakers: Iterator[int], shuffler: Random | None) -> None:
        self.heap: list[int] = []
        self.due: dict[int, Timer | dict[Timer, None]] = {}
        self.tie_breakers = tie_breakers
        self.requested_s = 0.0  # The latest `call_at` deadline that has fired, which `time()` must reach.
        self.has_cancelled = False  # Set when a pending timer is cancelled, as a timeout usually is.
        self._shuffler = shuffler

    def get_next_deadline_ns(self) -> int:
        """Return the instant of the earliest timer, or `NEVER`."""
        heap = self.heap
        while heap:
            if heap[0] in self.due:
                return heap[0]
            heappop(heap)
        return NEVER

    def add_tied(self, timer: Timer) -> None:
        """Add `timer` at an instant that already has one."""
        others = self.due[timer.due_ns]
        if isinstance(others, dict):
            others[timer] = None
        else:
            self.due[timer.due_ns] = {others: None, timer: None}

    def fire(self, now_ns: int, ready: deque[Any]) -> None:
        """Move the timers that are due at `now_ns` to `ready`, ordered by instant and then by tie breaker."""
        heap, should_continue = self.heap, True
        while should_continue and heap and heap[0] <= now_ns:
            entry = self.due.pop(heappop(heap), None)
            if entry is None:
                continue
            timers = sorted(entry, key=_get_tie_breaker) if isinstance(entry, dict) else [entry]
            if self._shuffler is not None:
                should_continue = not self._reschedule_random_suffix(timers, self._shuffler)
            for timer in timers:
                timer.timers = None
                ready.append(timer)
                if timer.requested_s > self.requested_s:
                    self.requested_s = timer.requested_s

    def _reschedule_random_suffix(self, timers: list[Timer], shuffler: Random) -> bool:
        """Defer some of `timers` by one iteration, as jitter on a real clock could. Return True if any were."""
        deferred_timers = timers[shuffler.randint(1, len(timers)) :]
        if deferred_timers:
            del timers[-len(deferred_timers) :]
            self.due[deferred_timers[0].due_ns] = (
                deferred_timers[0] if len(deferred_timers) == 1 else dict.fromkeys(deferred_timers)
            )
            heappush(self.heap, deferred_timers[0].due_ns)
        return bool(deferred_timers)

    def clear(self) -> None:
        """Discard every timer."""
        for entry in self.due.values():
            for timer in entry if isinstance(entry, dict) else [entry]:
                timer.timers = None
        self.heap.clear()
        self.due.clear()


class Timer(TimerHandle):
    __slots__ = ("tie_breaker", "timers")
    tie_breaker: int
    timers: Timers | None  # None once it has fired or been cancelled.

    def cancel(self) -> None:
        self._callback = self._args = None
        if (timers := self.timers) is None:
            return
        self.timers = None
        timers.has_cancelled = True
        due_timers = timers.due
        entry: Any = due_timers.pop(self.due_ns)
        if entry is not self:
            del entry[self]
            due_timers[self.due_ns] = entry if len(entry) > 1 else next(iter(entry))
        elif len(timers.heap) > 2 * len(due_timers) + 64:
            timers.heap[:] = due_timers
            heapify(timers.heap)


def make_timer_method(*, absolute: bool = False, in_ns: bool = False) -> Callable[..., Timer]:
    """Return `call_at` if `absolute`, `call_later_ns` if `in_ns`, or else `call_later`.

    They are closures of one function because a shared helper would add a call to the hot path.
    """

    def call(loop: Any, delay: Any, callback: Any, *args: Any, context: Context | None = None) -> Timer:
        if loop._closed:
            raise RuntimeError("Event loop is closed")
        timer = Timer()
        due_ns = delay if in_ns else (delay * 1e9).__round__() if 1e-9 <= delay < NEVER_S else to_ns(delay)
        if absolute:
            timer.requested_s = delay
        else:
            timer.requested_s = 0.0
            due_ns += loop.now_ns
        timer._callback = callback
        timer._args = args
        timer._context = copy_context() if context is None else context
        timer.due_ns = due_ns
        timer.timers = timers = loop.timers
        timer.tie_breaker = next(timers.tie_breakers)
        if timers.due.setdefault(due_ns, timer) is timer:
            heappush(timers.heap, due_ns)
        else:
            timers.add_tied(timer)
        return timer

    if absolute:  # Callers may pass `when` by keyword.
        call.__code__ = call.__code__.replace(co_varnames=("loop", "when", *call.__code__.co_varnames[2:]))
    return call
