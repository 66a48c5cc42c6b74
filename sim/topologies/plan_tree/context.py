"""What both teams share: the tools, the model calls and the wait-for graph."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import sim
from sim.topologies.plan_tree import scripted
from sim.topologies.plan_tree.messages import Answer, Fact, Job, ToolCall, ToolDescription, contains_quote
from sim.topologies.plan_tree.settings import Settings


class TeamContext:
    """State that survives a crash, unlike an agent's own progress."""

    def __init__(self, run: sim.Run, settings: Settings) -> None:
        self.run = run
        self.settings = settings
        self.accounts = list(settings.companies)
        self.tools = [
            ToolDescription(name, tool.about, tool.gives, tool.takes.seconds, tool.needs)
            for name, tool in settings.tools.items()
        ]
        self.calls_left: Counter[str] = Counter()  # by goal
        self.request_ids = count(1)
        self._call_counts: Counter[str] = Counter()
        self._wait_edges: dict[str, list[tuple[str, str]]] = defaultdict(list)

    async def ask_model[T](self, goal: str, role: str, task: object, reply_type: type[T]) -> T | None:
        """Return `role`'s `reply_type` for `task`, or None on an error, a timeout or `goal`'s call limit."""
        if not self.calls_left[goal]:
            return None
        self.calls_left[goal] -= 1
        try:
            async with asyncio.timeout(self.settings.model_timeout.seconds):
                return await self.run.ask(role, task, reply_type, scripted.RESPONDERS[role])
        except sim.ModelError, TimeoutError:
            await asyncio.sleep(self.settings.model_backoff.seconds)
            return None

    def list_alternatives(self, agent: str, tool_name: str) -> list[ToolDescription]:
        """Return the tools of `agent` that give the same field as `tool_name`."""
        holders, fields = self.settings.holders, [tool.gives for tool in self.tools if tool.name == tool_name]
        return [tool for tool in self.tools if holders[tool.name] == agent and tool.gives in fields]

    async def call_tool(self, agent: str, job: Job, call: ToolCall) -> Answer:
        """Return the result of `agent`'s `call`. A mismatch with `job` is journalled, and not corrected."""
        run, tool = self.run, self.settings.tools.get(call.tool)
        if not tool or call.tool not in [item.name for item in self.list_alternatives(agent, job.tool)]:
            run.problem("wrong_tool", f"{agent} cannot use {call.tool!r} for {job.tool}")
            return Answer([], f"{agent} has no such tool")
        inputs = [fact for fact in job.inputs if fact.field in tool.needs]
        if call.company != job.company:
            run.problem("drift", f"{agent} ran {call.tool} on {call.company}, not {job.company}")
        elif misquoted_fields := [fact.field for fact in inputs if not contains_quote(call.notes, fact.text)]:
            run.problem("misquote", f"{agent} changed the {misquoted_fields[0]} of {job.company}")

        draw_label = f"{job.goal}/{call.tool}/{call.company}"
        self._call_counts[draw_label] += 1
        record = self.settings.companies.get(call.company)
        if run.luck(f"{draw_label}/{self._call_counts[draw_label]}") < tool.fail_rate:
            answer = Answer([], f"{call.tool} failed")
        elif record is None or call.company in tool.no_record_of:
            empty_fact = Fact(call.company, tool.gives, "")
            answer = Answer([empty_fact], f"{call.tool} has no record", is_permanent=True)
        else:
            text = f"{record.get(tool.gives, '')} {call.notes if tool.needs else ''}".strip()
            answer = Answer([Fact(call.company, tool.gives, text or "none")])
        run.note(
            "tool_used", tool=call.tool, asked=job.company, on=call.company, read=inputs, gave=answer.facts
        )
        await asyncio.sleep(tool.takes.seconds)
        if answer.error:
            run.problem("tool_failed", f"{answer.error} ({call.company})")
        return answer

    @contextmanager
    def track_wait(self, goal: str, waiter: str, awaited: str) -> Iterator[None]:
        """Hold the edge from `waiter` to `awaited` in `goal`'s wait-for graph. Journal a cycle, but allow it."""
        edges = self._wait_edges[goal]
        reachable = [awaited]
        for job in reachable:
            reachable += (target for source, target in edges if source == job and target not in reachable)
        if waiter in reachable:
            self.run.problem("wait_cycle", f"{waiter} waits for {awaited}, which waits for it")
        edges.append((waiter, awaited))
        try:
            yield
        finally:
            edges.remove((waiter, awaited))
