"""The run that the current thread belongs to, and the parts of its loop that lower modules use."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol


class Loop(Protocol):
    """The members of `VirtualLoop` that its components use. They are documented there."""

    now_ns: int
    epoch_ns: int
    limit_ns: int
    failure: BaseException | None
    hashes: Iterator[int]
    progress_count: int
    network: Any
    exit_stack: ExitStack
    # The classes of these components import this module.
    threads: Any
    timers: Any
    entropy: Any
    barrier: Any
    stall_detector: Any
    call_later_ns: Any

    def time(self) -> float: ...
    def advance(self, max_ns: int) -> None: ...
    def skip_to(self, target_ns: int) -> None: ...
    def has_pending_event(self) -> bool: ...
    def is_background_loop(self) -> bool: ...
    def run_external_callbacks(self) -> int: ...
    def count_ready_handles(self) -> int: ...
    def get_ready_handles(self) -> list[Any]: ...
    def get_pending_tasks(self) -> list[asyncio.Task[Any]]: ...
    def get_created_tasks(self) -> list[asyncio.Task[Any]]: ...
    def create_future(self) -> asyncio.Future[Any]: ...
    def fail(self, error: BaseException) -> None: ...
    def abort(self, error: BaseException) -> NoReturn: ...


# True in the tasks and timers that stand for external hosts, which a blocked loop does not stop.
is_external: ContextVar[bool] = ContextVar("is_external", default=False)


class _ThreadState(threading.local):
    loop: Loop | None = None
    importing_loop: Loop | None = None  # The run for which this thread executes an import, while suspended.
    is_offline: bool = False  # True in a library's import, and in the threads that it starts.
    main_thread: Any = None  # The `MainThread` that this thread is, or descends from.


thread_state = _ThreadState()


def is_in_run() -> bool:
    """Return True if this thread belongs to a run, also while it imports a library for it."""
    return bool(thread_state.loop or thread_state.importing_loop)


class suspend_simulation:
    """Give the current thread the real clock, entropy, sockets and threads for the `with` block.

    A thread started in the block stays outside the run. Do not `await` in it: the state is per thread, so
    it would apply to every other task too.
    """

    __slots__ = ("_importing_loop", "_loop")

    def __enter__(self) -> None:
        self._loop, self._importing_loop = thread_state.loop, thread_state.importing_loop
        thread_state.loop = thread_state.importing_loop = None

    def __exit__(self, *exc_info: object) -> None:
        thread_state.loop, thread_state.importing_loop = self._loop, self._importing_loop
