"""Calls into the run's loop from its worker threads, and from other loops inside those threads."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from typing import Any

from sim.kernel.loop import VirtualLoop
from sim.kernel.runner import call_from_worker

type AsyncCallable[T] = Callable[[], Coroutine[Any, Any, T]]


def await_on_loop[T](loop: VirtualLoop, step: AsyncCallable[T]) -> Coroutine[Any, Any, T] | asyncio.Future[T]:
    """Return an awaitable for the result of `step()` on `loop`, which need not be the running loop."""
    if asyncio.get_running_loop() is loop:
        return step()
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(step(), loop))


def block_on_loop[T](step: AsyncCallable[T]) -> T:
    """Block this worker thread until `step()` has run on the loop, and return its result.

    Raise `asyncio.CancelledError` if the call is cancelled.
    """
    try:
        return call_from_worker(step)
    except concurrent.futures.CancelledError:
        # A crashed agent's thread must unwind past `except Exception` and the SDK's retries.
        raise asyncio.CancelledError from None
