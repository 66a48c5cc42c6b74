"""Patches that make threads, pools, locks and selectors block in virtual time."""

import _thread
import selectors
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Empty
from threading import Thread
from typing import Any

from sim.kernel.context import suspend_simulation, thread_state
from sim.kernel.internals.patcher import Patcher
from sim.kernel.internals.selector_loop import get_poller, get_ready_keys
from sim.kernel.internals.stdlib import clone_executor, patch_conditions, patch_thread_names
from sim.kernel.internals.stock_loop import has_done_callback
from sim.kernel.polling import select_now

DEFAULT_POOL_SIZE = 32  # The stock default depends on the machine's cores.
_EXTERNAL_LOCK_TIMEOUT_S = 5.0
# A timer fires exactly at its deadline, and code such as nats-py's `fetch` loops until the deadline has passed.
_BUSY_ITERATIONS_PER_TICK = 100
_RLock: Any = _thread.RLock
_try_rlock = _RLock.acquire

# By lock id, the run that last acquired it, or None. An owner outside this run releases in real time.
_lock_owners: dict[int, object] = {}
_owners_lock = _RLock()
# The locks that a thread is acquiring in real time. It may hold one before it can update `_lock_owners`.
_external_waits: list[int] = []


def _is_free(lock: Any) -> bool:
    if isinstance(lock, _thread.LockType):
        return not lock.locked()
    if lock._is_owned() or not _try_rlock(lock, False):
        return False
    lock.release()
    return True


def _wrap_acquire(original: Callable[..., bool]) -> Callable[..., bool]:
    def acquire(lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
        if (loop := thread_state.loop) is None:
            return acquire_in_real_time(lock, blocking, timeout)
        if not blocking or (timeout <= 0 and timeout != -1):
            return try_acquire(lock, loop.threads, blocking, timeout)
        while not try_acquire(lock, loop.threads, False):
            is_external = id(lock) in _external_waits or _lock_owners.get(id(lock)) is not loop.threads
            if is_external and acquire_in_real_time(lock, True, _EXTERNAL_LOCK_TIMEOUT_S):
                lock.release()
            elif not loop.threads.wait_until(
                partial(_is_free, lock), None if timeout < 0 else timeout, "a lock or signal"
            ):
                return False
        return True

    def acquire_in_real_time(lock: Any, blocking: bool, timeout: float) -> bool:
        is_acquired = False
        _external_waits.append(id(lock))
        try:
            return (is_acquired := original(lock, blocking, timeout))
        finally:
            if is_acquired:
                _lock_owners[id(lock)] = None
            _external_waits.remove(id(lock))

    def try_acquire(lock: Any, owner: object, *arguments: object) -> bool:
        _try_rlock(_owners_lock)  # Other threads must never see a locked lock with no owner.
        try:
            if is_acquired := original(lock, *arguments):
                _lock_owners[id(lock)] = owner
            return is_acquired
        finally:
            _owners_lock.release()

    return acquire


def _wrap_start(original: Callable[[Thread], None]) -> Callable[[Thread], None]:
    def start(thread: Thread) -> None:
        if (loop := thread_state.loop) is not None:
            loop.threads.start(thread, original)
            return
        if thread_state.is_offline and thread.ident is None:
            thread.run = partial(_run_offline, thread.run)  # type: ignore[method-assign]
        original(thread)

    return start


def _run_offline(run: Callable[[], None]) -> None:
    thread_state.is_offline = True
    run()


def _wrap_start_new_thread(original: Callable[..., int]) -> Callable[..., int | None]:
    def start_new_thread(function: Callable[..., object], /, *arguments: Any) -> int | None:
        if thread_state.loop is None:
            return original(function, *arguments)
        thread = Thread(None, function, None, *arguments, daemon=True)
        thread.start()
        return thread.ident

    return start_new_thread


def _wrap_join(original: Callable[..., None]) -> Callable[..., None]:
    def join(thread: Thread, timeout: float | None = None) -> None:
        loop = thread_state.loop
        worker = loop.threads.workers.get(thread.ident) if loop else None
        if loop and worker and worker.thread is thread and thread.ident != _thread.get_ident():
            loop.threads.wait_until(lambda: worker.done, timeout, f"the thread {thread.name}")
        else:
            with suspend_simulation():
                original(thread, timeout)

    return join


def patch_threading(patcher: Patcher, threading: Any) -> None:
    """Patch locks and threads with `patcher`. The other primitives of `threading` block on these locks."""
    for cls in (_thread.LockType, _RLock):
        acquire = _wrap_acquire(cls.acquire)
        patcher.update_builtin_type(cls, {"acquire": acquire, "__enter__": acquire})
    patcher.replace(threading.Thread, "start", _wrap_start)
    patcher.replace(threading.Thread, "join", _wrap_join)
    patcher.redirect(_thread.start_new_thread, _wrap_start_new_thread)
    patch_conditions(patcher, threading)
    patch_thread_names(patcher, threading)


def clear_lock_owners_on_exit(patcher: Patcher, threading: Any) -> None:
    """Have `patcher` clear the table of lock owners when it exits."""
    patcher.on_exit(_lock_owners.clear)


def _wrap_get(original: Callable[..., object]) -> Callable[..., object]:
    def get(queue: Any, block: bool = True, timeout: float | None = None) -> object:
        if (loop := thread_state.loop) is None or not block or not queue.empty() or (timeout or 0) < 0:
            return original(queue, block, timeout)
        if loop.threads.wait_until(lambda: not queue.empty(), timeout, "an item from a queue"):
            return original(queue)
        raise Empty

    return get


def patch_queue(patcher: Patcher, queue: Any) -> None:
    """Patch `queue.SimpleQueue.get` with `patcher`."""
    patcher.update_builtin_type(queue.SimpleQueue, {"get": _wrap_get(queue.SimpleQueue.get)})


def _wrap_select(original: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def select(selector: selectors.BaseSelector, timeout: float | None = None) -> list[Any]:
        loop = thread_state.loop
        if poller := get_poller(selector):
            if loop and thread_state.main_thread:
                poller.busy_count = poller.busy_count + 1 if timeout == 0 else 0
                if poller.busy_count == _BUSY_ITERATIONS_PER_TICK:
                    loop.threads.sleep(1e-9)
            if loop and not (timeout == 0 and loop.threads.try_skip_switch()):
                if timeout == 0 and thread_state.main_thread and has_done_callback():
                    loop.progress_count += 1
                loop.threads.wait_until(poller.is_ready, timeout, "a selector")
            return get_ready_keys(selector)
        if loop is None:
            return original(selector, timeout)
        loop.threads.wait_until(lambda: bool(original(selector, 0)), timeout, "a selector")
        return original(selector, 0)

    return select


def _wrap_select_function(original: Callable[..., Any]) -> Callable[..., Any]:
    def select(readers: Any, writers: Any, errors: Any, timeout: float | None = None, /) -> Any:
        if (loop := thread_state.loop) is None or (timeout is not None and timeout < 0):
            return original(readers, writers, errors, timeout)
        poll = partial(select_now, original, list(readers), list(writers), list(errors))
        if timeout != 0:
            loop.threads.wait_until(lambda: any(poll()), timeout, "select.select")
        elif loop.network:
            loop.time()  # Counts as a clock read, so that a busy wait lets time advance.
        return poll()

    return select


def patch_selectors(patcher: Patcher, module: Any) -> None:
    """Patch the selectors of `module` with `patcher`, so that a stock loop in a worker uses virtual time."""
    poll_selector = getattr(module, "PollSelector", module.SelectSelector)
    for selector in {module.DefaultSelector, module.SelectSelector, poll_selector}:
        patcher.replace(selector, "select", _wrap_select)
    patcher.redirect(module.select.select, _wrap_select_function)


class _SerialFuture(Future[Any]):
    """Hashes by serial number, because `concurrent.futures.wait` and `as_completed` iterate over sets."""

    serial: int

    def __hash__(self) -> int:
        return self.serial


def _wrap_pool_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(
        pool: Any, max_workers: int | None = None, thread_name_prefix: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if (loop := thread_state.loop) is not None:
            max_workers = DEFAULT_POOL_SIZE if max_workers is None else max_workers
            thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{next(loop.threads.name_serials)}"
        original(pool, max_workers, thread_name_prefix, *args, **kwargs)

    return init


def _wrap_submit(original: Callable[..., Any]) -> Callable[..., Any]:
    # A pool can predate or outlive the run, so each run uses a clone with its own threads.
    def submit(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (loop := thread_state.loop) is None:
            return original(pool, job, *args, **kwargs)
        if pool not in loop.threads.pools:
            loop.threads.pools[pool] = clone_executor(pool)
        future = original(
            loop.threads.pools[pool], loop.threads.bind_inherited_variables(job), *args, **kwargs
        )
        future.__class__, future.serial = _SerialFuture, next(loop.hashes)
        return future

    return submit


def _wrap_shutdown(original: Callable[..., None]) -> Callable[..., None]:
    def shutdown(pool: ThreadPoolExecutor, *args: Any, **kwargs: Any) -> None:
        original(pool, *args, **kwargs)
        if (loop := thread_state.loop) is not None and pool in loop.threads.pools:
            original(loop.threads.pools[pool], *args, **kwargs)

    return shutdown


def patch_pools(patcher: Patcher, module: Any) -> None:
    """Patch `module.ThreadPoolExecutor` with `patcher`, so that its size and threads depend only on the run."""
    patcher.replace(module.ThreadPoolExecutor, "__init__", _wrap_pool_init)
    patcher.replace(module.ThreadPoolExecutor, "submit", _wrap_submit)
    patcher.replace(module.ThreadPoolExecutor, "shutdown", _wrap_shutdown)
