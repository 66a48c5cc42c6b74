"""The lead: it obtains a routing plan, dispatches the assignments under the token ceiling, and merges findings."""

import asyncio
from dataclasses import dataclass
from math import inf

import msgspec

import sim
from sim.topologies._common.messages import Finding
from sim.topologies._common.rpc import Client
from sim.topologies._common.scan import ScanTask, build_scan_task
from sim.topologies.orchestrator_worker import routing
from sim.topologies.orchestrator_worker.routing import ROUTER
from sim.topologies.orchestrator_worker.settings import Settings
from sim.topologies.orchestrator_worker.worker import WorkerReport, find_contract_violation, start_worker

LEAD = "lead"
_MIN_BYTES_PER_TOKEN = 2  # an assumption; the check `within_ceiling` detects a provider that counts more


class ReviewResult(msgspec.Struct):
    findings: list[Finding]
    reviewed: list[str]
    skipped: list[str]  # the services that did not fit under the token ceiling
    failed: list[str]  # the services whose worker used all its attempts


@dataclass(slots=True)
class Assignment:
    worker: str
    services: list[str]
    task: ScanTask
    attempt_count: int = 0
    report: WorkerReport | None = None


class Lead:
    """The lead of `run` under `settings`. Its assignments and their reports survive a crash."""

    def __init__(self, run: sim.Run, settings: Settings) -> None:
        self.assignments: list[Assignment] = []
        self.has_used_fallback = False
        self._run = run
        self._settings = settings
        self._client = Client(run, LEAD, settings)
        self._has_called_router = False

    async def review_services(self) -> ReviewResult:
        """Return the merged findings, and the names of the services that were and were not reviewed."""
        if not self.assignments:
            self.assignments = await self._create_assignments()
        while batch := await self._select_batch():
            await asyncio.gather(*map(self._dispatch_assignment, batch))
        result = ReviewResult([], [], [], [])
        for assignment in self.assignments:
            if assignment.report:
                unique_findings = {msgspec.structs.astuple(item): item for item in assignment.report.findings}
                result.findings += unique_findings.values()
                result.reviewed += assignment.services
            elif assignment.attempt_count < self._settings.attempts:
                result.skipped += assignment.services
                detail = f"the assignment of {assignment.worker} did not fit under token_ceiling"
                self._run.problem("token_ceiling", detail, subjects=assignment.services)
            else:
                result.failed += assignment.services
        return result

    async def _create_assignments(self) -> list[Assignment]:
        run, settings, services = self._run, self._settings, self._run.world.spec.services
        run.about(ROUTER)
        task = routing.RouterTask(
            [routing.IndexEntry(name, item.team, item.group) for name, item in services.items()]
        )
        plan = None
        if (
            not self._has_called_router
            and self._estimate_tokens(ROUTER, task) <= await self._get_tokens_left()
        ):
            self._has_called_router = True
            plan = await self._client.call(ROUTER, task, routing.RoutingPlan, ROUTER)
        self.has_used_fallback = plan is None
        if plan is None:
            groups = routing.split_alphabetically(services, settings.fallback_workers)
        else:
            groups = routing.repair_plan(plan, services)
        groups = routing.cap_assignments(groups, settings.max_workers)
        run.note("assigned", assignments=groups, is_fallback=self.has_used_fallback)
        run.about()
        return [
            Assignment(f"worker/{number}", names, build_scan_task(run, names))
            for number, names in enumerate(groups, 1)
        ]

    async def _select_batch(self) -> list[Assignment]:
        """Reserve the worst case of each call. What does not fit waits until the actual usage is known."""
        tokens_left, batch = await self._get_tokens_left(), []
        for assignment in self.assignments:
            if assignment.report is None and assignment.attempt_count < self._settings.attempts:
                max_tokens = self._estimate_tokens("worker", assignment.task)
                if max_tokens <= tokens_left:
                    tokens_left -= max_tokens
                    batch.append(assignment)
        return batch

    async def _dispatch_assignment(self, assignment: Assignment) -> None:
        run, worker = self._run, assignment.worker
        run.about(worker, *assignment.services)
        if not assignment.attempt_count:
            start_worker(run, worker, assignment.services, self._settings.timeout)
        assignment.attempt_count += 1
        report = await self._client.call(worker, assignment.task, WorkerReport, worker)
        if report and (violation := find_contract_violation(assignment.task, report)):
            run.problem("invalid_report", f"the report of {worker} was rejected: {violation}")
        else:
            assignment.report = report

    async def _get_tokens_left(self) -> float:
        ceiling = self._settings.token_ceiling
        return inf if ceiling is None else ceiling - (await self._run.tokens()).total()

    def _estimate_tokens(self, role_name: str, task: object) -> int:
        if (role := self._run.roles.get(role_name)) is None:
            return 0  # `run.ask` reports the missing role
        size = len(role.prompt.encode()) + len(msgspec.json.encode(task))
        return size // _MIN_BYTES_PER_TOKEN + role.max_tokens
