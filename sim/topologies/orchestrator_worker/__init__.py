"""The orchestrator study: a lead splits a review among read-only workers, within limits that code enforces."""

import sim
from sim.topologies._common.rpc import start_role_server
from sim.topologies.orchestrator_worker.lead import LEAD, Lead
from sim.topologies.orchestrator_worker.routing import ROUTER, RouterTask, RoutingPlan, respond_as_router
from sim.topologies.orchestrator_worker.scoring import score_run
from sim.topologies.orchestrator_worker.settings import Settings


async def main(run: sim.Run, settings: Settings) -> None:
    """Review every service of the world of `run` within the limits in `settings`, and score the result."""
    if settings.router_available:
        start_role_server(run, ROUTER, RouterTask, RoutingPlan, respond_as_router, settings.timeout)
    lead = Lead(run, settings)
    result = await run.agent(LEAD, lead.review_services)
    await run.quiet()
    await score_run(run, settings, lead, result)
