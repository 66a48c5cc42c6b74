"""Asks the model that owns the shared file to review requests, and applies its changes."""

from sim.topologies._common.context import CompanyContext
from sim.topologies._common.messages import Change, Request, ReviewReply, ReviewTask, StatedNeed
from sim.topologies._common.scripted import respond_as_reviewer


async def review_requests(
    context: CompanyContext,
    agent: str,
    role: str,
    requests: list[Request],
    contract: list[StatedNeed],
    needs: list[StatedNeed],
) -> None:
    """As `agent`, show `requests`, `contract` and `needs` to `role`, and apply the reply through `context`."""
    run = context.run
    run.about(agent, *context.list_subjects(requests))
    if not requests:
        run.note("finished")
        return
    values = run.world.platform().defaults
    defaults = {key: None if value is None else str(value) for key, value in values.items()}
    task = ReviewTask(contract, needs, defaults, requests)
    _record_omitted_needs(context, agent, task)
    reply = await context.ask_model(agent, role, task, ReviewReply, respond_as_reviewer)
    if reply is None:
        return
    _apply_changes(context, reply.changes)
    context.recheck_needs("harmful_ruling", f"{agent} ruled", context.spec.needs)
    for risk_id in dict.fromkeys(context.list_risk_ids(requests)):
        if reason := run.world.why_open(risk_id):
            run.problem("request_unmet", f"{agent} ruled, and still {reason}", subjects=[risk_id])


def _record_omitted_needs(context: CompanyContext, agent: str, task: ReviewTask) -> None:
    known_needs = set(task.list_known_needs())
    shown_ids = [need.id for need in context.spec.needs if StatedNeed.from_need(need) in known_needs]
    context.run.note("shown", needs=shown_ids, keys=list(dict.fromkeys(item.key for item in task.requests)))
    seen_ids = set(shown_ids)
    for request in task.requests:
        for need in context.find_threatened_needs(request):
            if need.id not in seen_ids:
                seen_ids.add(need.id)
                detail = f"{agent} was asked for {request.key} = {request.value}, and not told: {need.text}"
                context.run.problem("need_not_shown", detail, subjects=[need.id])


def _apply_changes(context: CompanyContext, changes: list[Change]) -> None:
    defaults: dict[str, str | None] = {}
    overrides: dict[str, dict[str, str | None]] = {}
    for change in changes:
        if change.key not in context.keys:
            context.run.problem("invalid_change", f"there is no shared key `{change.key}`")
        elif not change.service:
            defaults[change.key] = change.value
        elif change.service in context.spec.services:
            overrides.setdefault(change.service, {})[change.key] = change.value
        else:
            context.run.problem("invalid_change", f"there is no service `{change.service}`")
    if defaults or overrides:
        context.run.world.change_platform(defaults, overrides)
