"""The asyncio front end of a group member."""

import asyncio
from typing import Any, Self

from sim.bus.delivery import Delivery
from sim.bus.group import Group, Member
from sim.journal.context import Actor, current_actor
from sim.kernel import set_future_label


class Subscription:
    """Yields deliveries, with `async for` or `await subscription.next()`."""

    def __init__(self, group: Group, actor: Actor) -> None:
        self._member = _TaskMember(group, actor)

    @property
    def group(self) -> str:
        return self._member.group.name

    async def next(self) -> Delivery:
        """Wait for a delivery and return it. An unanswered previous delivery keeps its lease."""
        actor = current_actor.get()
        if not actor.alive:
            raise asyncio.CancelledError
        if actor is not self._member.actor:  # it was passed to another agent, or the agent restarted
            self._member = _TaskMember(self._member.group, actor)
        member = self._member
        member.register_task()
        if lease := member.current_lease:
            member.ensure_timer(lease)  # another task may still answer it
            member.clear_current(lease)
        while not member.inbox or member.tracker.is_closed:
            await member.request_delivery()
        lease = member.current_lease = member.inbox.popleft()
        if member.requests:
            member.serve_next_request()
        return Delivery(lease)

    __anext__ = next

    def __aiter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Subscription of {self._member.actor.name} in {self.group}>"


class _TaskMember(Member):
    """A member whose readers are asyncio tasks, and whose `requests` are futures."""

    def __init__(self, group: Group, actor: Actor) -> None:
        super().__init__(group, actor)
        self._tasks: dict[asyncio.Task[Any], None] = {}  # the running tasks that created or read it
        if actor.alive:
            self.register_task()

    def has_reader(self) -> bool:
        return any(task not in self.tracker.waiters for task in self._tasks)

    def wake_reader(self) -> None:
        while self.requests:
            request = self.requests.popleft()
            if not request.done():
                request.set_result(None)
                return

    async def request_delivery(self) -> None:
        request = self.tracker.loop.create_future()
        self.requests.append(request)
        self.update_demand()
        self.group.dispatch()
        if request.done():
            if self.inbox[0].attempt > 1:
                await asyncio.sleep(0)  # otherwise a consumer that always naks starves the loop
            return
        set_future_label(request, f"a message for the group {self.group.name}")
        try:
            await request
        except asyncio.CancelledError:
            if request in self.requests:
                self.requests.remove(request)
            self.serve_next_request()
            raise

    def serve_next_request(self) -> None:
        """Serve the next task after one has stopped waiting, since several may read one subscription."""
        if not self.requests:
            self.group.waiting_members.pop(self, None)
        elif self.inbox:
            self.wake_reader()
        else:
            self.update_demand()
            self.group.dispatch()

    def register_task(self) -> None:
        task = asyncio.current_task(self.tracker.loop)
        if task and task not in self._tasks:
            self._tasks[task] = None
            self.tracker.wait_callbacks.setdefault(task, []).append(self.check_readers)
            task.add_done_callback(self._unregister_task)

    def _unregister_task(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        self.tracker.wait_callbacks.pop(task, None)
        self.check_readers()
