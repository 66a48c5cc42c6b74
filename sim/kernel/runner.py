"""The life cycle of a run: start, shutdown, and the result or exception."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, get_args

from sim.errors import BadInput
from sim.kernel.diagnosis import describe_interruption, format_report
from sim.kernel.failures import Aborted, Deadlock, Livelock, TimeLimit
from sim.kernel.hash_seed import HASH_SEED_WARNING, is_hash_seed_random
from sim.kernel.internals.base_loop import suspend_running_loop
from sim.kernel.interrupts import handle_interrupts
from sim.kernel.loop import Schedule, VirtualLoop, get_current_loop
from sim.kernel.timers import NEVER, to_ns

_CLEANUP_TIMEOUT_S = 3600.0
_CANCELLATION_ROUNDS = 3
_MAX_UNWIND_ITERATIONS = 200


def new_event_loop() -> VirtualLoop:
    """Return a bare virtual-time loop, for any `loop_factory=`.

    Time and threads behave as under `run`. It has no seed, so `random` and `uuid` stay real, and it only logs
    unhandled exceptions, as stock asyncio does.
    """
    return VirtualLoop()


def run[T](
    main: Callable[[], Awaitable[T]],
    *,
    seed: int = 0,
    schedule: Schedule = "fifo",
    time_limit_s: float | None = None,
) -> T:
    """Run `main()` on virtual time and return its result, which is the same for the same `seed`.

    With `schedule="random"`, `seed` also orders the events that are due at the same instant. `time_limit_s`
    is the limit on virtual time.

    An exception in `main`, a callback or an unawaited task propagates. Raise `Deadlock`, `Livelock`,
    `TimeLimit` or `Refused` if the run cannot finish, `KeyboardInterrupt` on SIGINT or SIGTERM, and
    `BadInput` for an invalid option.
    """
    if not callable(main):
        raise TypeError(f"sim.run takes an async function, as in sim.run(main), not a {type(main).__name__}")
    if schedule not in get_args(Schedule):
        raise BadInput(f'schedule must be "fifo" or "random", not {schedule!r}')
    if time_limit_s is not None and not time_limit_s >= 0:
        raise BadInput(f"time_limit_s must be a number of seconds, at least 0, not {time_limit_s!r}")
    if get_current_loop() is not None and asyncio._get_running_loop() is not None:
        raise RuntimeError("a run cannot start inside another run: await the function instead")
    loop = _RunLoop(seed, schedule)
    loop.limit_ns = NEVER if time_limit_s is None else to_ns(time_limit_s)
    with suspend_running_loop(), handle_interrupts(loop.fail_with), loop.activate():
        try:
            return loop.run_main(main)
        except (AssertionError, Deadlock, Livelock, TimeLimit) as error:
            # The runtime and the pytest plugin give this warning themselves.
            if is_hash_seed_random() and not sys._getframe(1).f_globals.get("__name__", "").startswith(
                "sim."
            ):
                error.add_note(HASH_SEED_WARNING)
            raise
        finally:
            loop.close()


def call_from_worker[T](async_fn: Callable[[], Awaitable[T]]) -> T:
    """Run `async_fn()` on the loop in this worker thread's context, block in virtual time, and return its
    result.

    Raise `RuntimeError` outside a worker thread, and `Aborted` if the run has failed.
    """
    loop = get_current_loop()
    if loop is None or not loop.threads.is_worker_thread():
        raise RuntimeError("call_from_worker is for the worker threads of a run, such as asyncio.to_thread's")
    if loop.failure:
        raise Aborted
    return asyncio.run_coroutine_threadsafe(_call(async_fn), loop).result()


async def _call[T](async_fn: Callable[[], Awaitable[T]]) -> T:
    return await async_fn()


class _RunLoop(VirtualLoop):
    """The loop of one run. Any unhandled exception ends it."""

    _unwinding = False

    def is_background_loop(self) -> bool:
        return False

    def raise_failure(self) -> None:
        if self.failure is not None and not self._unwinding:
            raise Aborted

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if self.failure is not None or isinstance(error, Aborted):
            return
        if error is None or isinstance(error, asyncio.CancelledError) or self.is_closed():
            super().default_exception_handler(context)
        elif isinstance(task := context.get("future"), asyncio.Task):
            error.add_note(f"Raised in {task.get_name()}, a background task that nobody awaited.")
            self.fail(error)
        elif "handle" in context:
            self.fail(error)
        else:
            super().default_exception_handler(context)

    def run_main[T](self, main: Callable[[], Awaitable[T]]) -> T:
        """Run `main()`, shut down, and return its result. Raise the run's failure, if any."""
        task: asyncio.Task[T] = self.create_task(_call(main))
        main_error: BaseException | None = None  # A task provides its traceback only once.
        try:
            self.run_until_complete(task)
        except BaseException as error:
            main_error = error
            if not task.done() or isinstance(error, KeyboardInterrupt | SystemExit):
                self.fail_with(error)
        if self.failure is None:
            try:
                self._shut_down()
                self._report_unretrieved()
            except BaseException as error:
                self.fail_with(error)
            if self.failure is None and main_error is None:
                return task.result()
            if main_error is not None and not isinstance(self.failure, KeyboardInterrupt):
                if self.failure is not None:
                    main_error.add_note(f"The run also failed with {self.failure!r}")
                self.failure = main_error
        elif isinstance(self.failure, Deadlock | Livelock | TimeLimit) and self.get_unretrieved_tasks():
            stall, self.failure = self.failure, None  # An unretrieved exception is the likely cause.
            self._report_unretrieved()
            if self.failure is None:
                self.failure = stall
            else:
                self.failure.add_note(f"The run then stalled. {stall}")
        if isinstance(self.failure, KeyboardInterrupt):
            self.failure.add_note(describe_interruption(self))
        self._unwind()
        raise self.failure

    def fail_with(self, error: BaseException) -> None:
        """Like `fail`, but a `KeyboardInterrupt` as `error` replaces an earlier failure."""
        if isinstance(error, KeyboardInterrupt):
            self.failure = None  # An interrupt takes priority.
        self.fail(error)

    def _report_unretrieved(self) -> None:
        for task in self.get_unretrieved_tasks():
            message = "Task exception was never retrieved"
            self.call_exception_handler({"message": message, "exception": task.exception(), "future": task})

    def _shut_down(self) -> None:
        """Cancel the remaining tasks, oldest first, and let their cleanup run in virtual time."""
        self.limit_ns = NEVER
        self._cancel_tasks()
        if self.has_async_generators():
            self._wait_for([self.create_task(self.shutdown_asyncgens())])
        self.threads.release_pools(cancel=False)
        if self.threads.workers:
            self._wait_for([self.threads.create_done_future()])
            self.threads.stop_workers()
        self._cancel_tasks()
        self._close_tasks()

    def _cancel_tasks(self) -> None:
        initial_tasks = tasks = self.get_pending_tasks()
        for _ in range(_CANCELLATION_ROUNDS):
            if not tasks:
                return
            for task in tasks:
                task.cancel()
            self._wait_for(tasks)
            tasks = self.get_pending_tasks()
        if not all(task.done() for task in initial_tasks):
            self.abort(
                Livelock(format_report("The main task ended, but these tasks ignore cancellation.", self))
            )

    def _wait_for(self, futures: list[Any]) -> None:
        self.run_until_complete(asyncio.wait(futures, timeout=_CLEANUP_TIMEOUT_S))

    def _unwind(self) -> None:
        """After a failure, run `finally` blocks without advancing time or running events or threads."""
        self._unwinding = True
        self.drop_events()
        self.threads.stop_workers()
        for _ in range(_MAX_UNWIND_ITERATIONS):
            if not [task.cancel() for task in self.get_pending_tasks()]:
                break
            self._run_iteration()
        if self.has_async_generators():
            shutdown_task = self.create_task(self.shutdown_asyncgens())
            for _ in range(_MAX_UNWIND_ITERATIONS):
                if not shutdown_task.done():
                    self._run_iteration()
        self._close_tasks()

    def _run_iteration(self) -> None:
        self.stop()
        self.run_forever()

    def _close_tasks(self) -> None:
        """Close the remaining coroutines, or the collector could run their `finally` blocks in another run."""
        for task in self.get_pending_tasks():
            with suppress(Exception, Aborted, asyncio.CancelledError):
                task.get_coro().close()  # type: ignore[union-attr]  # None only when finished.
