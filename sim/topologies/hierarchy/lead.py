"""The leads: a sub-lead forwards requests to its parent, and the platform lead reviews them."""

from msgspec import Struct

import sim
from sim.topologies._common.context import CompanyContext
from sim.topologies._common.inbox import Inbox
from sim.topologies._common.messages import Request, StatedNeed, group_by_key
from sim.topologies._common.review import review_requests
from sim.topologies._common.scripted import find_max_value
from sim.topologies.hierarchy.tree import Node


class SubLeadTask(Struct):
    contract: list[StatedNeed]
    services: list[str]
    needs: list[StatedNeed]
    requests: list[Request]


class SubLeadReply(Struct):
    requests: list[Request]


def start_lead(context: CompanyContext, node: Node, contract: list[StatedNeed], registry: bool) -> sim.Agent:
    """Start and return the agent for `node` in `context`. It sees `contract`; with `registry`, the root sees all."""
    run = context.run
    services = context.spec.services if registry and node.parent is None else node.services
    needs = [StatedNeed.from_need(need) for service in services for need in context.needs_by_service[service]]

    async def handle_requests(requests: list[Request]) -> None:
        if node.parent is None:
            await review_requests(context, node.agent, "platform_lead", requests, contract, needs)
            return
        run.about(node.agent, *context.list_subjects(requests))
        task = SubLeadTask(contract, node.services, needs, requests)
        reply = await context.ask_model(node.agent, "sub_lead", task, SubLeadReply, _respond_as_sub_lead)
        forwarded_requests = reply.requests if reply else requests
        forwarded_ids = set(context.list_risk_ids(forwarded_requests))
        if dropped_ids := [id_ for id_ in context.list_risk_ids(requests) if id_ not in forwarded_ids]:
            run.problem("request_dropped", f"{node.agent} did not pass the request up", subjects=dropped_ids)
        context.send_requests(node.agent, node.parent, forwarded_requests)

    inbox = Inbox(context, node.name, node.members, node.tiers_below)
    return run.agent(node.agent, inbox.serve, handle_requests)


def _respond_as_sub_lead(prompt: sim.Prompt) -> SubLeadReply:
    """Merge the requests in `prompt` by key, and attach the sub-lead's own needs for that key."""
    task = prompt.task(SubLeadTask)
    needs_by_key = group_by_key(task.needs)
    merged_requests = []
    for key, requests in group_by_key(task.requests).items():
        reason = " ".join(dict.fromkeys(request.reason for request in requests))
        services = list(dict.fromkeys(service for request in requests for service in request.services))
        needs = [need for request in requests for need in request.needs] + needs_by_key.get(key, [])
        merged_requests.append(Request(key, find_max_value(requests), reason, services, needs))
    return SubLeadReply(merged_requests)
