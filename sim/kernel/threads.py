"""Cooperative scheduling of threads: one runs at a time, until it blocks or ends."""

import _thread
import asyncio
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import count
from queue import Empty, SimpleQueue
from random import Random
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from sim.kernel.context import Loop, suspend_simulation, thread_state
from sim.kernel.diagnosis import build_deadlock, describe_thread
from sim.kernel.failures import Aborted
from sim.kernel.internals.stdlib import get_pool_threads
from sim.kernel.main_thread import MAIN_THREAD_PATCHES, MainThread, Process
from sim.kernel.timers import NEVER, to_ns

THREAD_TIMEOUT_S = 10.0
_MAX_ABORT_COUNT = 100
_BUSY_ROUNDS_PER_STEP = 100
_BUSY_STEP_NS = 10**8
_INTERRUPT_TIMEOUT_S = 1.0
_MAX_SKIPPED_SWITCHES = 16  # So a switch happens every 17 iterations: prime, to avoid aliasing.
_get_blocking = SimpleQueue.get


class Worker:
    """A thread of the run, and the condition that it waits for."""

    def __init__(self, thread: threading.Thread, main_thread: MainThread | None) -> None:
        self.thread = thread
        self.main_thread = main_thread
        self.resume: SimpleQueue[None] = SimpleQueue()
        self.paused: SimpleQueue[None] = SimpleQueue()
        self.is_ready: Callable[[], bool] = lambda: True
        self.deadline_ns = NEVER
        self.wait_reason = "its start"
        self.is_running = self.done = False
        self.wait_serial = self.abort_count = 0


class ThreadScheduler:
    """Switches between the loop's thread and the worker threads of one run."""

    def __init__(self, loop: Loop, shuffler: Random | None) -> None:
        self.workers: dict[int | None, Worker] = {}
        self.name_serials = count(1)
        self.pools: WeakKeyDictionary[ThreadPoolExecutor, ThreadPoolExecutor] = WeakKeyDictionary()
        self.anyio_pool: Any = None
        # Copied to new threads and pool jobs, which otherwise start with an empty context.
        self.inherited_variables: Sequence[ContextVar[Any]] = ()
        self.wake_count = 0  # Resumptions caused by a condition, not by a timeout.
        self._skipped_switch_count = 0
        self._done_future: asyncio.Future[None] | None = None
        self._wait_serials = count(1)
        self._loop = loop
        self._shuffler = shuffler
        self._is_stopping = False

    def start(self, thread: threading.Thread, original_start: Callable[[threading.Thread], None]) -> None:
        """Start `thread` with `original_start` as a worker, paused until it is first scheduled."""
        main_thread = thread if isinstance(thread, MainThread) else thread_state.main_thread
        worker, target = Worker(thread, main_thread), self.bind_inherited_variables(thread.run)

        def run_worker() -> None:
            _get_blocking(worker.resume)
            del thread.run
            thread_state.loop, thread_state.main_thread = self._loop, main_thread
            try:
                if not self._is_stopping:
                    target()
            except Aborted:
                pass
            finally:
                thread_state.loop = None
                worker.done = True
                worker.paused.put(None)

        if thread.ident is None:
            thread.run = run_worker  # type: ignore[method-assign]
        with suspend_simulation():
            original_start(thread)
        self.workers[thread.ident] = worker

    def start_main_thread(self, function: Callable[[], object], process: Process | str) -> MainThread:
        """Run `function()` in a new worker, which acts as the main thread of `process` (or of a new one with
        that name), and return it. `threading.main_thread()` returns it there and in its descendants.
        """
        self._loop.exit_stack.enter_context(MAIN_THREAD_PATCHES)
        thread = MainThread(function, Process(process) if isinstance(process, str) else process)
        thread.start()
        return thread

    def detach_workers(self, main_thread: MainThread) -> dict[int | None, Worker]:
        """Stop scheduling `main_thread` and its descendants, and return them. Add them to `workers` to undo it.

        They do not unwind. If the current thread is one of them, it must call `halt` before it blocks.
        """
        detached_workers = {
            key: each for key, each in self.workers.items() if each.main_thread is main_thread
        }
        for key in detached_workers:
            del self.workers[key]
        return detached_workers

    def halt(self, worker: Worker) -> NoReturn:
        """Block the current thread, which is the detached `worker`, permanently."""
        worker.paused.put(None)
        while True:
            _get_blocking(SimpleQueue())

    def join_child_threads(self) -> None:
        """In a main thread, do what the interpreter does before `atexit`: let its pools finish, and wait for
        its non-daemon descendants.
        """
        main_thread = thread_state.main_thread

        def have_children_ended() -> bool:
            return all(
                worker.main_thread is not main_thread or worker.thread is main_thread or worker.thread.daemon
                for worker in self.workers.values()
            )

        children = {worker.thread for worker in self.workers.values() if worker.main_thread is main_thread}
        with suspend_simulation():
            for pool in list(self.pools.values()):
                if not children.isdisjoint(get_pool_threads(pool)):
                    pool.shutdown(wait=False)
        if not have_children_ended():
            self.wait_until(have_children_ended, None, "its non-daemon threads")

    def bind_inherited_variables(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of `function` that first sets `inherited_variables` to their current values."""
        values = [(variable, variable.get()) for variable in self.inherited_variables]

        def call(*args: Any, **kwargs: Any) -> Any:
            for variable, value in values:
                variable.set(value)
            return function(*args, **kwargs)

        return call

    def is_worker_thread(self) -> bool:
        """Return True if the current thread is a worker of this run."""
        return _thread.get_ident() in self.workers

    def get_next_deadline_ns(self) -> int:
        """Return the earliest future deadline of a worker, or `NEVER`. `sleep(0)` is polling and has none."""
        now_ns = self._loop.now_ns
        return min(
            [worker.deadline_ns for worker in self.workers.values() if worker.deadline_ns > now_ns],
            default=NEVER,
        )

    def create_done_future(self) -> asyncio.Future[None]:
        """Return a future that is done when every non-daemon worker has ended."""
        future = self._done_future = self._loop.create_future()
        self._check_all_done()
        return future

    def _check_all_done(self) -> None:
        if self._done_future and all(worker.thread.daemon for worker in self.workers.values()):
            self._done_future.set_result(None)
            self._done_future = None

    def run_workers(self) -> int:
        """Run each runnable worker until it blocks or ends, and return how many ran."""
        workers = list(self.workers.values())
        if self._shuffler:
            self._shuffler.shuffle(workers)
        resumed_count = 0
        for worker in workers:
            is_ready = worker.is_ready()
            if (is_ready or worker.deadline_ns <= self._loop.now_ns) and not self._loop.failure:
                if worker.thread.ident not in self.workers:  # An earlier worker has ended its process.
                    continue
                self._switch_to(worker)
                self.wake_count += is_ready
                resumed_count += 1 + self._skipped_switch_count
                self._skipped_switch_count = 0
        return resumed_count

    def try_skip_switch(self) -> bool:
        """Return True if a program's busy event loop may run another iteration before other threads run."""
        if not thread_state.main_thread or (self._loop.failure and not self._is_stopping):
            return False
        if self._skipped_switch_count == _MAX_SKIPPED_SWITCHES:
            return False
        self._skipped_switch_count += 1
        return True

    def preempt_randomly(self) -> None:
        """Under a random schedule, let the other runnable threads run before the current worker continues."""
        if self._shuffler and len(self.workers) > 1 and self.is_worker_thread():
            self.wait_until(lambda: True, None, "its turn")

    def sleep(self, seconds: float) -> None:
        """Block the current thread for `seconds` of virtual time."""
        self.wait_until(bool, seconds, "time.sleep")

    def wait_until(self, is_ready: Callable[[], bool], timeout_s: float | None, wait_reason: str) -> bool:
        """Block the current thread in virtual time until `is_ready()`. Return False after `timeout_s`.

        Reports show `wait_reason`. Raise `Aborted` if the run ends first.
        """
        deadline_ns = NEVER if timeout_s is None else self._loop.now_ns + to_ns(timeout_s)
        worker = self.workers.get(_thread.get_ident())
        if worker is None:
            self._block_loop_thread(is_ready, deadline_ns, wait_reason)
        elif not self._is_stopping:
            main_thread = worker.main_thread if worker.thread is worker.main_thread else None
            while True:
                worker.is_ready, worker.deadline_ns, worker.wait_reason = is_ready, deadline_ns, wait_reason
                worker.wait_serial = next(self._wait_serials)
                worker.paused.put(None)
                _get_blocking(worker.resume)
                if not (main_thread and main_thread.pending_signals) or self._is_stopping:
                    break
                main_thread.run_signal_handlers()  # If they return, the wait continues, as in PEP 475.
        if is_ready():
            return True
        if worker and self._is_stopping:
            worker.abort_count += 1
            if worker.abort_count > _MAX_ABORT_COUNT:  # It suppresses every abort: block it permanently.
                worker.paused.put(None)
                _get_blocking(SimpleQueue())
            raise Aborted
        return False

    def release_pools(self, *, cancel: bool) -> None:
        """Let pool threads exit when idle. If `cancel` is true, cancel their queued jobs."""
        with suspend_simulation():
            for pool in list(self.pools.values()):
                pool.shutdown(wait=False, cancel_futures=cancel)
        self.pools.clear()

    def stop_workers(self) -> None:
        """Unwind every blocked worker, so that no thread continues into the next run."""
        self._is_stopping = True
        self.release_pools(cancel=True)
        while self.workers:
            ident, worker = next(iter(self.workers.items()))
            if worker.is_running:  # It was running at the interrupt, and may still be.
                worker.resume.put(None)
                with suspend_simulation():
                    worker.thread.join(_INTERRUPT_TIMEOUT_S)
            else:
                self._skipped_switch_count = -_MAX_ABORT_COUNT  # Lets `asyncio.run` cancel its tasks.
                self._switch_to(worker)
            self.workers.pop(ident, None)

    def _switch_to(self, worker: Worker) -> None:
        if worker.main_thread:
            worker.main_thread.process.activate()
        worker.is_running = True
        worker.resume.put(None)
        try:
            _get_blocking(worker.paused, True, THREAD_TIMEOUT_S)
        except Empty:
            print(
                f"sim: the run has waited {THREAD_TIMEOUT_S:g} real seconds for a thread that neither ends nor "
                f"blocks, and nothing else can run until it does:\n  {describe_thread(worker.thread)}",
                file=sys.stderr,
            )
            _get_blocking(worker.paused)
        if worker.done:
            del self.workers[worker.thread.ident]
            with suspend_simulation():
                worker.thread.join()
            self._check_all_done()
        worker.is_running = False

    def _block_loop_thread(self, is_ready: Callable[[], bool], deadline_ns: int, wait_reason: str) -> None:
        """Wait on the loop's own thread. As in stock asyncio, workers run meanwhile and callbacks do not.

        External hosts keep running too, although they are callbacks.
        """
        loop, busy_rounds, wait_serial = self._loop, 0, next(self._wait_serials)
        while True:
            if loop.failure:
                raise Aborted
            resumed_count = self.run_workers()
            # Without workers, nothing could observe an external host during a sleep.
            has_hosts = (
                loop.network and loop.network.external_connections and (self.workers or is_ready is not bool)
            )
            callback_count = loop.run_external_callbacks() if has_hosts else 0
            resumed_count += callback_count
            if is_ready() or loop.now_ns >= deadline_ns:
                return
            busy_rounds = busy_rounds + 1 if resumed_count and not callback_count else 0
            if deadline_ns >= NEVER:
                loop.stall_detector.check(resumed_count, wait_serial)
            if not resumed_count and has_hosts and loop.has_pending_event():
                loop.advance(deadline_ns)
            elif not resumed_count:
                if (target_ns := min(deadline_ns, self.get_next_deadline_ns())) >= NEVER:
                    loop.abort(build_deadlock(loop, blocked_on=wait_reason))
                loop.skip_to(target_ns)
            elif busy_rounds and busy_rounds % _BUSY_ROUNDS_PER_STEP == 0:
                step_ns = min(deadline_ns, self.get_next_deadline_ns(), loop.now_ns + _BUSY_STEP_NS)
                (loop.advance if has_hosts else loop.skip_to)(step_ns)
