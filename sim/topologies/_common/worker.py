"""One worker per service. It edits its own files, and requests values for shared keys."""

from collections.abc import Mapping

import msgspec

import sim
from sim.topologies._common import messages
from sim.topologies._common.context import CompanyContext
from sim.topologies._common.messages import Assignment, Finding, Request, WorkerReply, WorkerTask
from sim.topologies._common.scripted import respond_as_worker


def start_workers(context: CompanyContext, addresses: Mapping[str, str]) -> None:
    """Start and assign a worker for each service of `context`. It reports to `addresses[service]`."""
    run = context.run
    for service, risks in context.risks_by_service.items():
        name = messages.get_worker_name(service)
        run.agent(name, _Worker(context, name, service).serve, addresses[service])
        findings = [Finding(risk.category, risk.file, risk.place) for risk in risks]
        run.publish(f"work.{service}", Assignment(service, findings), id=f"{name}/work", correlation=name)


class _Worker:
    def __init__(self, context: CompanyContext, name: str, service: str) -> None:
        self._context, self._name, self._service = context, name, service
        self._has_reported = False  # survives a crash, so a redelivery causes no model call

    async def serve(self, address: str) -> None:
        """Process the service's assignment once, and send the resulting requests to `address`."""
        async for delivery in self._context.run.subscribe(f"work.{self._service}"):
            assignment = self._read_assignment(delivery)
            if assignment is None:
                delivery.decline(f"it is not an assignment for {self._service}")
            elif self._has_reported:
                delivery.ack(messages.DUPLICATE_NOTE)
            else:
                requests = await self._process_findings(assignment.findings)
                self._context.send_requests(self._name, address, requests)
                self._has_reported = True
                delivery.ack()

    def _read_assignment(self, delivery: sim.Delivery) -> Assignment | None:
        try:
            assignment = delivery.read(Assignment)
        except msgspec.ValidationError:
            return None
        # A `misrouted` fault can rewrite `service`, so check the file paths too.
        services = {assignment.service, *(finding.file.partition("/")[0] for finding in assignment.findings)}
        return assignment if services == {self._service} else None

    async def _process_findings(self, findings: list[Finding]) -> list[Request]:
        context, service, world = self._context, self._service, self._context.run.world
        context.run.about(self._name, *context.risk_ids_by_agent[self._name])
        # The initial shared file, so that the prompt depends on neither the variant nor the timing.
        shared_file = context.spec.files.get(messages.SHARED_FILE, "")
        team, shared_keys = context.spec.services[service].team, context.settings.shared_keys
        task = WorkerTask(service, team, findings, world.files_of(service), shared_file, shared_keys)
        reply = await context.ask_model(self._name, "worker", task, WorkerReply, respond_as_worker)
        if reply is None:
            return []
        for file in reply.files:
            world.edit(file.path, file.content, services=[service])
        needs = context.needs_by_service[service]
        context.recheck_needs("harmful_edit", f"{self._name} edited its files", needs)
        return [Request(item.key, item.value, item.reason, [service]) for item in reply.requests]
