"""`Run`, the object that a topology's `main` receives."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import isawaitable, isgenerator
from math import isfinite
from operator import index
from typing import Any, get_args, overload

from sim.analysis.calls import iter_finished_calls
from sim.bus import Broker, Message, Subscription
from sim.codec import encode, from_plain, to_plain
from sim.config.files import format_suggestion
from sim.duration import SECOND_NS
from sim.errors import BadInput
from sim.journal import Journal
from sim.journal.context import current_actor, current_subjects
from sim.journal.events import (
    Checked,
    Event,
    FaultJudged,
    Measured,
    Noted,
    Outcome,
    Problem,
    Verdict,
)
from sim.kernel import draw
from sim.llm.ask import ModelError, ask_model
from sim.llm.gateway import ModelGateway
from sim.llm.scripted import Responder
from sim.llm.settings import Role
from sim.runtime.agents import Agent, AgentSupervisor
from sim.runtime.services.results import ServiceResult, summarize_services
from sim.scenario.spec import Scenario
from sim.text import to_storable_text
from sim.world import World
lazy from sim.runtime.calls import ModelCall, ToolCall, ToolRequest, select_calls

_OUTCOMES = get_args(Outcome)


class Run:
    """The interface to agents, the bus, the model, the world, checks and metrics.

    Calls from a crashed agent have no effect.
    """

    def __init__(
        self,
        scenario: Scenario,
        seed: int,
        supervisor: AgentSupervisor,
        gateway: ModelGateway,
        role_functions: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.seed = seed
        self.roles: Mapping[str, Role] = scenario.roles
        self.bus: Broker = supervisor.bus
        self._supervisor = supervisor
        self._journal: Journal = supervisor.journal
        self._gateway = gateway
        self._services = scenario.services
        self._role_functions = role_functions
        self._world = World(scenario.world, self._journal) if scenario.world else None

    @property
    def now(self) -> float:
        """Virtual seconds since the run began."""
        return self._supervisor.loop.now_ns / SECOND_NS

    @property
    def events(self) -> Sequence[Event]:
        """The journal so far. It shows injected faults, so score from it, and do not let agents read it all."""
        return self._journal.events

    @property
    def services(self) -> dict[str, ServiceResult]:
        """The exit code and the standard output of each service so far, by name."""
        return summarize_services(self.events, self._services)

    @property
    def world(self) -> World:
        """The company's files, as the agents have left them so far."""
        if self._world is None:
            self._supervisor.loop.abort(
                BadInput('this topology needs a world. Add a line like world = "harbour_bikes".')
            )
        return self._world

    def luck(self, label: str) -> float:
        """Return a number in [0, 1) that depends only on the seed and `label`, so it is equal in all variants."""
        return draw(self.seed, f"run/{label}")

    # Agents

    def agent(self, name: str, factory: Callable[..., Awaitable[Any]], *args: object) -> Agent:
        """Start and return the agent `name`, which runs `factory(*args)`, and runs it again after a crash.

        Its locals are lost in a crash, and the objects in `args` survive. Raise `ValueError` if `name` is in use.
        """
        if not callable(factory):
            raise TypeError(
                "pass the function and its arguments, as in run.agent('a', work, run), not its result"
            )
        if not current_actor.get().alive:
            raise asyncio.CancelledError
        return self._supervisor.start(_validate_name(name), partial(factory, *args))

    # The bus

    def publish(
        self,
        subject: str,
        body: object,
        *,
        id: str | None = None,
        correlation: str | None = None,
        corrects: Message | int | None = None,
    ) -> None:
        """Publish `body` on `subject`, with the deduplication `id`, as a correction of the message `corrects`.

        `correlation` defaults to the correlation id of the current delivery.
        """
        self.bus.publish(subject, body, id=id, correlation=correlation, corrects=corrects)

    def subscribe(self, *subjects: str, group: str | None = None) -> Subscription:
        """Return an iterator of deliveries on `subjects`. Members of `group` compete, and each group gets a copy."""
        return self.bus.subscribe(*subjects, group=group)

    async def quiet(self) -> None:
        """Wait until no message is in transit, delivered but unacknowledged, or scheduled for redelivery.

        An agent that has yet to publish is not waited for: await that agent first.
        """
        await asyncio.sleep(0)
        await self.bus.quiet()

    # The model

    async def ask[T](
        self, role: str, task: object, reply_type: type[T], scripted: Responder | None = None
    ) -> T:
        """Send `task` to the model of `role`, and return a `reply_type`. Raise `ModelError` if there is none.

        `scripted` answers when no real model does. Without it, the reply is a valid placeholder.
        """
        if function := self._role_functions.get(role):
            try:
                reply = function(self, task)
                reply = await reply if isawaitable(reply) else reply
            except ModelError as error:
                self.problem(error.kind, error.detail)
                raise
            return reply if isinstance(reply, reply_type) else from_plain(reply, reply_type)
        if role not in self.roles:
            message = f"the scenario has no [roles.{role}] table with its prompt. {format_suggestion(role, self.roles)}"
            self._supervisor.loop.abort(BadInput(message))
        return await ask_model(self._gateway, role, self.roles[role], task, reply_type, scripted)

    async def tokens(self) -> Counter[str]:
        """Wait for the calls in progress, and return the billed tokens of each agent."""
        await self._gateway.drain()
        tokens: Counter[str] = Counter()
        for start_event, end_event in iter_finished_calls(self.events):
            if not end_event.reused:
                tokens[start_event.actor] += end_event.tokens
        return tokens

    # The journal

    @overload
    def calls(self, kind: None = None, name: str = "*") -> list[ModelCall | ToolCall]: ...
    @overload
    def calls[C: (ModelCall, ToolCall, ToolRequest)](self, kind: type[C], name: str = "*") -> list[C]: ...
    def calls(self, kind: Any = None, name: str = "*") -> list[Any]:
        """Return the calls so far of `kind`, by default model and tool calls, in the order of their start.

        `name` is a name or a pattern with `*`. An attempt that a fault stopped before its host is left out.
        Raise `TypeError` unless `kind` is `ModelCall`, `ToolCall`, `ToolRequest` or None.
        """
        assert self._gateway.call_log
        return select_calls(
            self._gateway.call_log.calls, self.events, self._gateway.settings.prices, kind, name
        )

    def about(self, *subjects: str) -> None:
        """Set the correlation ids of the current task's later events to `subjects`, as a delivery does."""
        current_subjects.set(_to_subjects(subjects))

    def check(self, name: str, ok: object, detail: str = "", *, subjects: Iterable[str] = ()) -> None:
        """Record the check `name` on `subjects`. If `ok` is false, the run fails at its end, with `detail`."""
        self._add_event(
            Checked(
                _validate_name(name),
                _to_bool(ok),
                "" if ok else to_storable_text(detail),
                subjects=_to_subjects(subjects),
            )
        )

    def metric(self, name: str, value: float, *, out_of: int | None = None) -> None:
        """Set the metric `name` to `value`, of at most `out_of`. Raise `ValueError` unless `value` is finite."""
        if not isfinite(value):
            raise ValueError(f"the metric {name!r} must be a finite number, not {value}")
        self._add_event(
            Measured(
                _validate_name(name),
                int(value) if isinstance(value, int) else float(value),
                None if out_of is None else index(out_of),
            )
        )

    def verdict(self, subject: str, ok: bool, outcome: str, detail: str = "") -> None:
        """Record the `outcome` and `detail` of the work `subject`. `sim explain` starts from those not `ok`."""
        self._add_event(
            Verdict(
                _to_bool(ok),
                to_storable_text(outcome),
                to_storable_text(detail),
                subjects=(to_storable_text(subject),),
            )
        )

    def problem(self, kind: str, detail: str = "", *, subjects: Iterable[str] = ()) -> None:
        """Record an error `kind` with `detail` on `subjects`, which `sim explain` can then name as a cause."""
        self._add_event(
            Problem(_validate_name(kind), to_storable_text(detail), subjects=_to_subjects(subjects))
        )

    def judge(self, fault: int, outcome: Outcome) -> None:
        """Record the `outcome` of the `FaultInjected` event at index `fault`. Raise `ValueError` if it is unknown."""
        if outcome not in _OUTCOMES:
            raise ValueError(f"{outcome!r} is no outcome of a fault. Use one of: {', '.join(_OUTCOMES)}")
        self._add_event(FaultJudged(fault, outcome, subjects=self.events[fault].subjects))

    def log(self, text: str) -> None:
        """Write `text` to the current agent's log, which the investigator reads."""
        self.note("log", text=to_storable_text(text))

    def note(self, kind: str, /, **data: object) -> None:
        """Add `data` to the journal under `kind`. Raise `TypeError` if it cannot be encoded as JSON."""
        event = Noted(_validate_name(kind), to_plain(data))
        encode(event)  # what cannot be stored fails here, at the caller's line
        self._add_event(event)

    def _add_event(self, event: Event) -> None:
        if current_actor.get().alive:
            self._journal.add(event)


def _validate_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the first argument is a name, and must be text, not {name!r}")
    return to_storable_text(name)


def _to_bool(ok: object) -> bool:
    if type(ok) is not bool and (callable(ok) or isawaitable(ok) or isgenerator(ok)):
        raise TypeError(f"a {type(ok).__name__} is always true. Call it, await it, or pass it to `all`.")
    return bool(ok)


def _to_subjects(subjects: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(to_storable_text, [subjects] if isinstance(subjects, str) else subjects))
