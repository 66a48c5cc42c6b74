"""Runs the tasks of virtual processes, even while the loop's own thread blocks on one."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any

from sim.kernel import Aborted, VirtualLoop
from sim.kernel.timers import NEVER, to_ns

_is_process_context = ContextVar("is_process_context", default=False)
_swap_current_task = vars(asyncio.tasks)["_swap_current_task"]


def start_task(loop: VirtualLoop, coroutine: Coroutine[Any, Any, None], name: str) -> None:
    """Run `coroutine` on `loop` as the task `name`, which `wait_until` can advance."""
    context = copy_context()
    context.run(_is_process_context.set, True)
    loop.create_task(coroutine, name=name, context=context)


def wait_until(loop: VirtualLoop, is_ready: Callable[[], bool], timeout_s: float | None, reason: str) -> bool:
    """Block in the virtual time of `loop` until `is_ready()`, and return False after `timeout_s`.

    Reports show `reason`. Raise `Aborted` if the run ends first.
    """
    if is_ready():
        return True
    if loop.threads.is_worker_thread():
        return loop.threads.wait_until(is_ready, timeout_s, reason)
    # A real process runs while its parent's loop is blocked, so its callbacks run here, and no others do.
    deadline_ns = NEVER if timeout_s is None else loop.now_ns + to_ns(timeout_s)
    blocked_task = _swap_current_task(loop, None)
    try:
        while not loop.failure:
            loop.timers.fire(loop.now_ns, loop._ready)
            handles = [
                handle for handle in loop.get_ready_handles() if handle._context.get(_is_process_context)
            ]
            for handle in handles:
                callback, arguments = handle._callback, handle._args
                handle.cancel()
                if callback:
                    handle._context.run(callback, *arguments or ())
            if handles:
                continue
            if is_ready() or loop.now_ns >= deadline_ns:
                return is_ready()
            if not loop.threads.run_workers():
                loop.advance(deadline_ns)
        raise Aborted
    finally:
        _swap_current_task(loop, blocked_task)
