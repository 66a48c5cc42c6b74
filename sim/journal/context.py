"""The current actor, cause and subjects. Tasks and worker threads inherit them."""

from asyncio import Task
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct


class Actor(Struct, eq=False):
    """An agent, from one start until it crashes or ends. Its calls have no effect unless it is `alive`."""

    name: str
    restart: Callable[[int], None] | None = None  # takes a delay in ns; None if it cannot crash
    alive: bool = True
    tasks: dict[Task[Any], None] = {}
    crash_callbacks: list[Callable[[], None]] = []
    pending_call_crash: Callable[[], None] | None = None  # a crash to inject during its next model call
    crash_event: int | None = None  # the index of its `AgentCrashed`
    will_restart: bool = False
    # Of a service: sets the current cause and subjects to those of the delivery that the given request is for.
    adopt_context: Callable[[bytes], None] | None = None
    halt: Callable[[], None] | None = None  # of a service: never returns in one of its threads, after a crash

    def __repr__(self) -> str:
        return f"<Actor {self.name}>"

    def kill(self) -> None:
        """Fence this actor, call its `crash_callbacks`, and cancel its tasks."""
        # Fence first: a cancelled task still runs its `finally`.
        self.alive = False
        for callback in self.crash_callbacks:
            callback()
        for task in list(self.tasks):
            task.cancel()


current_actor: ContextVar[Actor] = ContextVar("actor", default=Actor("main"))  # noqa: B039
current_cause: ContextVar[int | None] = ContextVar("cause", default=None)
current_subjects: ContextVar[tuple[str, ...]] = ContextVar("subjects", default=())
