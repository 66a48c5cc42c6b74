"""The broker's timers, and detection of an idle bus."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from typing import Any, Protocol

from sim.kernel import VirtualLoop, set_future_label


class WorkQueue(Protocol):
    def has_backlog(self) -> bool: ...
    def has_work(self) -> bool: ...
    def is_busy(self) -> bool: ...


class IdleTracker:
    def __init__(self, loop: VirtualLoop) -> None:
        self.loop = loop
        self.is_closed = False
        self.pending_count = 0  # messages in transit, open leases and delayed redeliveries
        self.active_groups: OrderedDict[WorkQueue, None] = OrderedDict()  # those that may have work
        self.restarting_groups: dict[str, dict[WorkQueue, None]] = {}  # by the name of a crashed member
        self.waiters: dict[asyncio.Task[Any] | None, asyncio.Future[None]] = {}
        self.wait_callbacks: dict[asyncio.Task[Any] | None, list[Callable[[], None]]] = {}
        self._context = Context()  # the broker's timers belong to no agent

    def end_operation(self) -> None:
        """Decrement `pending_count` and notify the waiters."""
        self.pending_count -= 1
        self.notify_waiters()

    def notify_waiters(self) -> None:
        """Make each waiter test for an idle bus again, after the current callback."""
        if self.waiters and (self.is_closed or not self.pending_count):
            for future in self.waiters.values():
                if not future.done():
                    future.set_result(None)

    def start_timer(self, delay_ns: int, callback: Callable[..., None], *args: Any) -> asyncio.Handle:
        """Call `callback` with `args` after `delay_ns`, and return the timer's handle."""
        return self.loop.call_later_ns(delay_ns, callback, *args, context=self._context)

    def schedule_operation(self, delay_ns: int, callback: Callable[..., None], *args: Any) -> None:
        """Call `callback` with `args` after `delay_ns`, unless closed. The bus is not idle until then."""
        self.pending_count += 1
        self.loop.call_later_ns(delay_ns, self._run_operation, callback, args, context=self._context)

    def _run_operation(self, callback: Callable[..., None], args: tuple[Any, ...]) -> None:
        if not self.is_closed:
            callback(*args)
            self.end_operation()

    async def wait_until_idle(self) -> None:
        """Call the current task's `wait_callbacks`, then wait until the bus is idle or closed."""
        task = asyncio.current_task()
        await asyncio.sleep(0)  # lets agents that were just started publish
        self.waiters[task] = self.loop.create_future()
        try:
            for callback in self.wait_callbacks.get(task, ()):
                callback()
            while not self.is_closed and (self.pending_count or self._is_any_group_busy()):
                future = self.waiters[task] = self.loop.create_future()
                set_future_label(future, "the bus to go quiet")
                await future
        finally:
            del self.waiters[task]

    def _is_any_group_busy(self) -> bool:
        # A busy group stays first, so a repeated call takes constant time.
        for _ in range(len(self.active_groups)):
            group = next(iter(self.active_groups))
            if group.is_busy():
                return True
            del self.active_groups[group]
            if group.has_work():
                self.active_groups[group] = None
        return any(group.has_backlog() for groups in self.restarting_groups.values() for group in groups)
