"""The event loop: stock asyncio's order of callbacks, on a clock that jumps to the next event."""

import asyncio
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from heapq import heappop
from itertools import count
from typing import Any, Literal, NoReturn

from sim.kernel import diagnosis, io_guard
from sim.kernel.busy_wait import CLOCK_READS_PER_CHECK, ITERATIONS_PER_CHECK, BusyWaitDetector
from sim.kernel.clock import EPOCH_NS
from sim.kernel.context import is_external, suspend_simulation, thread_state
from sim.kernel.entropy import Entropy, generate_random_serials
from sim.kernel.failures import Aborted
from sim.kernel.gc_schedule import GcSchedule
from sim.kernel.internals.asyncio_order import hash_futures_by_serial
from sim.kernel.internals.base_loop import BaseLoop, Handle, sleep_callback, suspend_current_task
from sim.kernel.internals.selector_loop import SelectorLoop
from sim.kernel.patches import PATCHES, PER_RUN_PATCHES
from sim.kernel.reservations import ReplyBarrier, Reservation
from sim.kernel.stall import StallDetector
from sim.kernel.threads import ThreadScheduler
from sim.kernel.timers import NEVER, Timer, Timers, make_timer_method

Schedule = Literal["fifo", "random"]

_END_OF_ITERATION = None
_CHECK_PERIOD = range(ITERATIONS_PER_CHECK)


class VirtualLoop(SelectorLoop):
    """An asyncio event loop on virtual time. `now_ns` is exact, and starts at 0."""

    __slots__ = ("_clock_reads_left", "limit_ns", "now_ns", "timers")

    def __init__(self, seed: int | None = None, schedule: Schedule = "fifo") -> None:
        hash_futures_by_serial()
        is_random = schedule == "random"
        shuffler = random.Random(f"{seed}/turns") if is_random else None
        super().__init__(hashes=generate_random_serials(seed, "hashes") if is_random else count())
        self.now_ns = 0
        self.epoch_ns = EPOCH_NS  # the Unix time at which `now_ns` is 0
        self.limit_ns = NEVER
        self.failure: BaseException | None = None
        self.network: Any = None  # Set by `sim.net.Network`. Without one, sockets are refused.
        self.exit_stack = ExitStack()  # Closed with the loop, after its last task and thread.
        self.entropy = Entropy(seed)
        self.threads = ThreadScheduler(self, shuffler)
        self.timers = Timers(generate_random_serials(seed, "ties") if is_random else count(), shuffler)
        self._clock_reads_left = CLOCK_READS_PER_CHECK
        self.barrier = ReplyBarrier(self)
        self._busy_wait = BusyWaitDetector(self)
        self._gc_schedule = GcSchedule(self)
        self.stall_detector = StallDetector(self)

    # Time and timers

    def time(self) -> float:
        """Return the virtual time in seconds. Repeated reads in one callback count as a busy wait."""
        self._clock_reads_left -= 1
        if not self._clock_reads_left:
            self._clock_reads_left = CLOCK_READS_PER_CHECK
            if thread_state.loop is self:
                self._busy_wait.check_clock_reads()
        now_s = self.now_ns / 1e9
        return now_s if now_s > self.timers.requested_s else self.timers.requested_s

    call_at = make_timer_method(absolute=True)  # type: ignore[assignment]
    call_later = make_timer_method()  # type: ignore[assignment]
    call_later_ns = make_timer_method(in_ns=True)

    def reserve(self, callback: Callable[[Any], object], is_live: bool = True) -> Reservation:
        """Return a reservation for `callback(value)`, whose value and delay are supplied later.

        Its order among simultaneous timers is fixed now. Unless `is_live`, it supports only `schedule_value`.
        Raise `Aborted` if the run has failed.
        """
        if self.failure:
            raise Aborted  # Cleanup after a failure must not start a billed call.
        return Reservation(self.barrier, callback, next(self.timers.tie_breakers), is_live)

    def has_pending_event(self) -> bool:
        """Return True if a timer, a thread's deadline or a reservation is pending."""
        return min(self.timers.get_next_deadline_ns(), self.threads.get_next_deadline_ns()) < NEVER or bool(
            self.barrier.pending
        )

    def advance(self, max_ns: int = NEVER) -> None:
        """Move the clock to the next event or `max_ns`, whichever is first. Abort with `Deadlock` if neither
        exists.
        """
        target_ns = min(max_ns, self.timers.get_next_deadline_ns(), self.threads.get_next_deadline_ns())
        if self.barrier.pending:
            target_ns = self.barrier.wait(min(target_ns, self.limit_ns + 1))
        elif target_ns >= NEVER:
            if not self.is_background_loop():
                self.abort(diagnosis.build_deadlock(self))
            self.barrier.wait_for_callback()
            return
        self._set_clock(target_ns)

    def is_background_loop(self) -> bool:
        """Return True if other threads may submit work, as with an anyio portal, so that idle is not
        deadlock.
        """
        return threading.current_thread() is not threading.main_thread()

    def skip_to(self, target_ns: int) -> None:
        """Move the clock to `target_ns` while the loop's thread is blocked. Earlier timers fire late."""
        target_ns = min(target_ns, self.limit_ns + 1)
        while self.barrier.pending and self.barrier.wait(target_ns) < target_ns:
            if self.failure:
                raise Aborted
        self._set_clock(target_ns)

    def _set_clock(self, now_ns: int) -> None:
        if now_ns > self.limit_ns:
            self.abort(diagnosis.build_time_limit(self, self.limit_ns))
        self.now_ns = max(self.now_ns, now_ns)

    # Running

    def run_iterations(self) -> None:
        """Run until stopped. As in stock asyncio, an iteration runs the callbacks that were ready at its
        start.
        """
        ready_handles, timers, heap, due_timers = self._ready, self.timers, self.timers.heap, self.timers.due
        workers, reservations, watched_fds = self.threads.workers, self.barrier.pending, self.watched_fds
        handle: Any
        try:
            while True:
                callback_count = 0
                for _ in _CHECK_PERIOD:
                    if workers and (worker_count := self.threads.run_workers()):
                        callback_count += worker_count
                    elif (
                        not ready_handles
                        and not self._stopping
                        and not (watched_fds and self.poller.is_ready())
                    ):
                        while heap and (handle := due_timers.get(due_ns := heap[0])) is None:
                            heappop(heap)
                        if heap and not workers and not reservations and self.now_ns < due_ns < self.limit_ns:
                            self.now_ns = due_ns
                        else:
                            self.advance()
                            handle = due_timers.get(self.now_ns) if heap and heap[0] == self.now_ns else None
                        if type(handle) is Timer and handle._callback is sleep_callback:
                            # Fast path: an iteration that only ends one sleep is not observable.
                            del due_timers[heappop(heap)]
                            handle.timers = None
                            future, result = handle._args
                            if not future.done():
                                future.set_result(result)
                            future = result = None
                    if watched_fds:
                        self.queue_io_callbacks()
                    if heap and heap[0] <= self.now_ns:
                        timers.fire(self.now_ns, ready_handles)
                    callback_count += len(ready_handles)
                    ready_handles.append(_END_OF_ITERATION)
                    while (handle := ready_handles.popleft()) is not _END_OF_ITERATION:
                        if (callback := handle._callback) is not None:
                            try:
                                if len(args := handle._args) == 1:
                                    handle._context.run(callback, args[0])
                                elif args:
                                    handle._context.run(callback, *args)
                                else:
                                    handle._context.run(callback)
                            except SystemExit, KeyboardInterrupt:
                                raise
                            except BaseException as error:
                                self._report_callback(handle, error)
                    callback = args = None  # These may be the last references to a task.
                    if self._stopping:
                        return
                # A timer that is rescheduled for the same instant must count as polling.
                timers.fire(self.now_ns, ready_handles)
                self._gc_schedule.check(callback_count)
                self._busy_wait.check(callback_count, self._clock_reads_left)
                self.stall_detector.check(callback_count)
        except Aborted:
            self._stopping = True
        finally:
            self.stall_detector.reset()
            while _END_OF_ITERATION in ready_handles:
                ready_handles.remove(_END_OF_ITERATION)

    def run_external_callbacks(self) -> int:
        """While a callback blocks the loop's thread, run the ready callbacks whose context has `is_external`.

        Return how many ran. Other callbacks stay ready, in their order.
        """
        self.timers.fire(self.now_ns, self._ready)
        handles = [handle for handle in self.get_ready_handles() if handle._context.get(is_external)]
        for handle in handles:
            self._ready.remove(handle)
        with suspend_current_task(self):
            for handle in handles:
                if not handle.cancelled() and not self.failure:
                    try:
                        handle._context.run(handle._callback, *handle._args)
                    except Exception as error:
                        self._report_callback(handle, error)
        return len(handles)

    def _report_callback(self, handle: Handle, error: BaseException) -> None:
        message = f"Exception in callback {handle!r}"
        self.call_exception_handler({"message": message, "exception": error, "handle": handle})

    def get_ready_handles(self) -> list[Handle]:
        """Return the handles of the ready callbacks that are not cancelled."""
        return [handle for handle in list(self._ready) if handle and handle._callback is not None]

    def count_ready_handles(self) -> int:
        """Return the length of the ready queue."""
        return len(self._ready)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install the patches, and make the current thread part of this loop's run, for the `with` block."""
        outer_loop = thread_state.loop
        if outer_loop is self:
            yield
            return
        with PATCHES, PER_RUN_PATCHES:
            thread_state.loop = self
            try:
                yield
            finally:
                thread_state.loop = outer_loop

    def run_forever(self) -> None:
        with self.activate():
            super().run_forever()
        self.raise_failure()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        with self.activate():
            future = super().run_in_executor(executor, func, *args)
        return diagnosis.set_future_label(future, "a worker thread")

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Context | None = None) -> Handle:  # type: ignore[override]
        if context is None and (thread := thread_state.main_thread):
            thread.process.adopt_context()
        handle = BaseLoop.call_soon(self, callback, *args, context=context)
        if thread_state.loop is not self:
            self.barrier.interrupt()
        return handle

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        """Ignore `callback` for `sig`: signals are not simulated, and SIGINT and SIGTERM end the run."""

    def remove_signal_handler(self, sig: int) -> bool:
        return False

    # Termination

    def fail(self, error: BaseException) -> None:
        """End the run with `error` before its next callback, unless it has already failed. Thread-safe."""
        with suspend_simulation(), self.barrier.changed:
            if self.failure is None:
                self.failure = error
                self._stopping = True
                self._ready.appendleft(_END_OF_ITERATION)
                self.barrier.interrupt()

    def abort(self, error: BaseException) -> NoReturn:
        """End the run with `error`, and raise `Aborted` to unwind the caller."""
        self.fail(error)
        raise Aborted

    def raise_failure(self) -> None:
        """Raise the recorded failure, if any, and clear it so that the loop's owner can cancel the tasks."""
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), Aborted):
            super().default_exception_handler(context)

    def drop_events(self) -> None:
        """Discard every timer, reservation and callback, except callbacks that tasks need in order to finish."""
        self.timers.clear()
        self.barrier.pending.clear()
        if self.watched_fds:
            self.remove_io_callbacks()
        for handle in self.get_ready_handles():
            if not (handle.get_task() or handle.is_done_callback()):
                handle.cancel()

    def close(self) -> None:
        if self.threads.workers and not self.is_running():
            with self.activate():
                self.threads.stop_workers()
        super().close()
        self.timers.clear()
        self.exit_stack.close()


io_guard.guard_loop_methods(VirtualLoop)


def get_current_loop() -> VirtualLoop | None:
    """Return the loop of the run that this thread belongs to, as its worker threads do, or else None."""
    return thread_state.loop  # type: ignore[return-value]
