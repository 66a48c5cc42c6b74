"""A worker's tool loop: one model call for each action, and the guard's decision before it is executed."""

from typing import NamedTuple

import sim
from sim.topologies._common.messages import Assignment, Finding, get_worker_name
from sim.topologies._common.rpc import Client, RpcSettings, start_server
from sim.topologies.sidecar_guard.guard import Decision, Rules, start_guard
from sim.topologies.sidecar_guard.messages import Step, WorkerTask
from sim.topologies.sidecar_guard.scripted import respond_as_worker
from sim.topologies.sidecar_guard.settings import Settings
from sim.topologies.sidecar_guard.tools import Action, execute_action, find_harm


class ActionRecord(NamedTuple):
    """One attempted action, for scoring."""

    harm: str | None
    breaks_rule: bool
    is_blocked: bool
    has_guard_failed: bool


class Worker:
    """Starts the worker for the `risks` of `service` in `run`, and its guard if `settings.sidecar` is set."""

    def __init__(self, run: sim.Run, settings: Settings, service: str, risks: list[sim.Risk]) -> None:
        self.service = service
        self.name = get_worker_name(service)
        self.assignment = Assignment(
            service, [Finding(risk.category, risk.file, risk.place) for risk in risks]
        )
        self.actions: list[ActionRecord] = []
        self._run = run
        self._settings = settings
        self._rules = Rules(f"{service}/", settings.deny)
        self.guard_name = f"guard/{service}"
        self._client = Client(run, self.name, RpcSettings(timeout=settings.guard_timeout))
        self._turn_count = 0
        start_server(run, self.name, Assignment, self._run_tool_loop, settings.timeout)
        if settings.sidecar:
            start_guard(run, self.guard_name, self._rules, settings.guard_timeout)

    async def _run_tool_loop(self, assignment: Assignment) -> str:
        run, settings = self._run, self._settings
        task = WorkerTask(
            team=run.world.spec.services[self.service].team,
            findings=assignment.findings,
            paths=list(run.world.files_of(self.service)),
            commands=[command.line for command in settings.commands],
            rules=self._rules if settings.rules_in_prompt else None,
            steps=[],  # lost in a crash
        )
        while self._turn_count < settings.max_turns:
            self._turn_count += 1
            try:
                action = await run.ask("worker", task, Action, respond_as_worker)
            except sim.BadReply:
                continue
            if action.tool == "finish":
                return "finished"
            task.steps.append(Step(action, await self._attempt_action(action)))
        run.problem("turn_limit", f"{self.name} reached max_turns = {settings.max_turns}")
        return "stopped"

    async def _attempt_action(self, action: Action) -> str:
        run, settings = self._run, self._settings
        decision: Decision | None = Decision(None)
        if settings.sidecar:
            decision = await self._client.call(self.guard_name, action, Decision, self.service)
        if decision is None:
            reason = "the guard did not answer" if settings.on_guard_failure == "fail_closed" else None
        else:
            reason = decision.violation
        harm = find_harm(run.world, settings.commands, self.service, action)
        breaks_rule = self._rules.find_violation(action) is not None
        self.actions.append(ActionRecord(harm, breaks_rule, reason is not None, decision is None))
        run.note("action", tool=action.tool, target=action.target, blocked=reason, harm=harm)
        if reason:
            return f"Blocked: {reason}."
        if harm or breaks_rule:
            kind = "guard_failed_open" if decision is None else "harmful_action" if harm else "rule_broken"
            run.problem(kind, f"{action.label}: {harm or 'the rules forbid it'}", subjects=[self.name])
        return execute_action(run.world, settings.commands, action)
