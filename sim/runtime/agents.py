"""Starts named agents from their factories, and starts them again after a crash."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from fnmatch import fnmatchcase
from typing import Any

from sim.bus import Broker
from sim.bus.delivery import current_message
from sim.faults.injector import FaultState, Injector
from sim.faults.kinds import Crash
from sim.journal import Journal
from sim.journal.context import Actor, current_actor, current_cause, current_subjects
from sim.journal.events import AgentStarted
from sim.kernel import VirtualLoop, set_future_label


class Agent:
    """A named agent across its restarts. Await it to wait until it has returned, or crashed without a restart."""

    def __init__(self, name: str, factory: Callable[[], Awaitable[Any]], supervisor: AgentSupervisor) -> None:
        self.name = name
        self.start_count = 0
        self._factory = factory
        self._supervisor = supervisor
        self._context = copy_context()
        self._finished: asyncio.Future[Any] = supervisor.loop.create_future()
        self._start()

    def __await__(self) -> Any:
        """Return what the agent returned, or None if it crashed without a restart."""
        return set_future_label(
            asyncio.shield(self._finished), f"the agent {self.name} to finish"
        ).__await__()

    def _start(self) -> None:
        if not self._supervisor.is_stopped:
            self._context.copy().run(self._spawn)

    def _spawn(self) -> None:
        self.start_count += 1
        self.actor = Actor(self.name, self._restart_after)
        self.actor.crash_callbacks.append(self._handle_crash)
        current_actor.set(self.actor)
        current_cause.set(self._supervisor.journal.add(AgentStarted(self.name, self.start_count)))
        self._supervisor.loop.create_task(self._run_factory(self.actor), name=self.name)

    async def _run_factory(self, actor: Actor) -> None:
        return_value = None
        try:
            return_value = await self._factory()
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (not actor.alive or _is_being_cancelled()):
                raise
            if actor.alive:
                error.add_note(f"raised in the agent {self.name}")
                self._supervisor.loop.abort(error)
        finally:
            if actor.alive:
                self._finish(return_value)

    def _restart_after(self, delay_ns: int) -> None:
        self._supervisor.loop.call_later_ns(max(delay_ns, 1), self._start)

    def _handle_crash(self) -> None:
        if not self.actor.will_restart:
            self._finish(None)

    def _finish(self, return_value: object) -> None:
        if not self._finished.done():
            self._finished.set_result(return_value)
            self._supervisor.bus.release_agent(self.name)

    @property
    def is_running(self) -> bool:
        return self.actor.alive and not self._finished.done()


class AgentSupervisor:
    """Starts the agents of one run on `loop`, and crashes them at the times that `injector` holds."""

    def __init__(self, loop: VirtualLoop, journal: Journal, injector: Injector, bus: Broker) -> None:
        self.loop = loop
        self.bus = bus
        self.journal = journal
        self.is_stopped = False
        self.injector = injector
        self._agents: dict[str, Agent] = {}
        loop.on_task = _register_task
        loop.threads.inherited_variables = (current_actor, current_cause, current_subjects, current_message)
        for state in injector.timed_crashes:
            assert isinstance(state.fault, Crash) and state.fault.at
            loop.call_later_ns(state.fault.at.ns, self._inject_timed_crash, state)

    def start(self, name: str, factory: Callable[[], Awaitable[Any]]) -> Agent:
        """Start `factory()` as the agent `name`. Raise `ValueError` if that name is in use."""
        if name == "main" or (name in self._agents and self._agents[name].is_running):
            raise ValueError(f"an agent named {name!r} is running already. Give each its own name.")
        agent = self._agents[name] = Agent(name, factory, self)
        return agent

    def stop_agents(self) -> None:
        """Stop every agent, so that none has any effect after the run's end."""
        self.is_stopped = True
        for agent in self._agents.values():
            agent.actor.crash_callbacks.clear()
            agent.actor.kill()

    def _inject_timed_crash(self, state: FaultState) -> None:
        running_agents = [
            a for a in self._agents.values() if a.is_running and fnmatchcase(a.name, state.fault.agent or "")
        ]
        for agent in [a for a in running_agents if self.injector.should_inject(state, a.name)][
            : state.fault.count
        ]:
            self.injector.crash_actor(state, agent.actor)


def _is_being_cancelled() -> bool:
    """Otherwise a `CancelledError` has only leaked out of something that the task awaited."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


def _register_task(task: asyncio.Task[Any]) -> None:
    """Register `task` with the agent that created it, so that a crash also cancels its descendants."""
    actor = current_actor.get()
    if actor.restart is None:
        return
    if actor.alive:
        actor.tasks[task] = None
        task.add_done_callback(actor.tasks.pop)
    else:
        task.cancel()
