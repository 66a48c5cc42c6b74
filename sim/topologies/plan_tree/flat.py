"""The flat team: peers with the tree's tools and no plan. Each sees the goal and requests its own inputs."""

import asyncio

from msgspec.structs import replace

from sim.topologies.plan_tree import messages
from sim.topologies.plan_tree.context import TeamContext
from sim.topologies.plan_tree.endpoint import Endpoint, start_agent
from sim.topologies.plan_tree.messages import Answer, Fact, Job, Outcome, PeerReply, PeerRequest


def start_team(context: TeamContext) -> str:
    """Start the peers in `context`, and return the name of the one that receives goals."""
    for name in dict.fromkeys(context.settings.holders.values()):
        start_agent(context, name, _run_peer)
    return context.settings.holders[context.settings.product]


async def _run_peer(endpoint: Endpoint, job: Job) -> Answer:
    context, settings = endpoint.context, endpoint.context.settings
    own_tools = [tool.name for tool in context.list_alternatives(endpoint.name, job.tool)]
    if job.tool and not own_tools:
        return Answer([], f"{endpoint.name} has no such tool")
    product, tools, accounts = settings.product, context.tools, context.accounts
    task = messages.PeerTask(job.text, product, tools, accounts, own_tools, job.tool, job.company, [])
    outcomes: dict[PeerRequest, Outcome] = {}
    facts: list[Fact] = []
    failure_count = 0
    for _ in range(settings.rounds):
        task.outcomes = list(outcomes.values())
        reply = await context.ask_model(job.goal, "peer", task, PeerReply)
        if reply is None:
            continue
        if reply.asks:
            requests = list(dict.fromkeys(reply.asks))
            results = await asyncio.gather(*(_ask_peer(endpoint, job, request) for request in requests))
            outcomes.update(zip(requests, results, strict=True))
        elif reply.call and job.tool:
            inputs = [fact for item in task.outcomes if not item.answer.error for fact in item.answer.facts]
            tool_job = replace(job, company=task.company, inputs=inputs)
            answer = await context.call_tool(endpoint.name, tool_job, reply.call)
            answer = messages.reject_drift(task.company, answer) if settings.peers_check else answer
            if answer.error:
                failure_count += 1
                if answer.is_permanent or failure_count == settings.attempts:
                    return replace(answer, facts=facts + answer.facts)
                continue
            facts += answer.facts
            if facts[-1].text not in context.accounts:
                return Answer(facts)
            # Unlike an agent of the tree, a peer can loop, so it follows the reference itself.
            task.company, failure_count = facts[-1].text, 0
        else:
            companies = dict.fromkeys(reply.deliver)
            products = [outcomes.get(PeerRequest(product, company)) for company in companies]
            answers = [item.answer for item in products if item and not item.answer.error]
            if job.tool or not answers or len(answers) < len(products):
                break
            return Answer([fact for answer in answers for fact in answer.facts])
    return Answer([], f"{endpoint.name} gave up")


async def _ask_peer(endpoint: Endpoint, job: Job, request: PeerRequest) -> Outcome:
    settings = endpoint.context.settings
    if request.tool not in settings.holders or request.company not in settings.companies:
        answer = Answer([], "there is no such tool or company", is_permanent=True)
    else:
        peer_job = Job(job.goal, job.text, request.tool, request.company, [])
        answer = await endpoint.call(settings.holders[request.tool], peer_job, settings.peer_patience.ns, job)
    return Outcome(request.tool, request.company, answer)
