"""The verdicts, checks and metrics that `hierarchy` and `shared_file` both report."""

from sim.topologies._common.context import CompanyContext, can_fix_with_key
from sim.topologies._common.outcomes import check_none, classify_fault
from sim.topologies._common.summary import JournalSummary


def score_company(context: CompanyContext, summary: JournalSummary) -> dict[str, str]:
    """Judge the agents, risks and faults of `context` from `summary`. Return each broken need's reason by id."""
    run, risks = context.run, context.spec.risks
    open_risks, broken_needs = run.world.open_risks(), run.world.broken_needs()
    for agent in context.risk_ids_by_agent:
        if not summary.has_completed(agent):
            run.verdict(agent, False, "did not come through", summary.logged_errors.get(agent, "it died"))
    for risk in risks:
        if risk.id in open_risks:
            reason = summary.logged_errors.get(risk.id, open_risks[risk.id])
            run.verdict(risk.id, False, "stayed open", reason)
        else:
            run.verdict(risk.id, True, "was fixed")
    # A fault is not absorbed if a need on its request's key broke: the request might have prevented that.
    broken_keys = {need.id: need.key for need in context.spec.needs if need.id in broken_needs}
    keys = set(broken_keys.values())
    related_ids = [risk.id for risk in risks if any(can_fix_with_key(risk, key) for key in keys)]
    _classify_faults(context, summary, {*open_risks, *broken_needs, *related_ids})

    ignored_ids = [
        id_ for id_, key in broken_keys.items() if id_ in summary.shown_needs and key in summary.reviewed_keys
    ]
    unlogged_ids = [risk_id for risk_id in open_risks if risk_id not in summary.logged_errors]
    for name, failed_ids, description in (
        ("needs_hold", list(broken_needs), "broken"),
        ("shown_needs_hold", ignored_ids, "broken, though shown to whoever ruled on the key"),
        ("no_silent_loss", unlogged_ids, "open, and no agent noticed"),
    ):
        check_none(run, name, failed_ids, description)
    run.metric("fixed", len(risks) - len(open_risks), out_of=len(risks))
    run.metric("regressions", len(broken_needs))
    run.metric("overrides", sum(map(len, run.world.platform().overrides.values())))
    return broken_needs


def _classify_faults(context: CompanyContext, summary: JournalSummary, failed_subjects: set[str]) -> None:
    altered_ids = {
        summary.message_ids[fault.message]
        for fault in summary.faults.values()
        if fault.kind in ("malformed", "misrouted") and fault.message
    }
    for index, fault in summary.faults.items():
        id_ = summary.message_ids[fault.message] if fault.message else None
        has_message_failed = id_ is not None and (id_ not in summary.ack_counts or id_ in altered_ids)
        assignee = id_.removesuffix("/work") if id_ and id_.endswith("/work") else None
        agent = summary.agents_by_fault.get(index, assignee)
        has_agent_failed = agent is not None and not summary.has_completed(agent)
        subjects = list(context.risk_ids_by_agent[agent]) if agent and has_agent_failed else []
        if has_message_failed and id_ in summary.sent_requests:
            subjects += context.list_subjects([summary.sent_requests[id_][1]])
        ack_count = summary.ack_counts.get(id_) if id_ and fault.kind == "duplicate" else None
        outcome = classify_fault(
            is_processed_twice=(ack_count or 0) > 1,
            is_deduplicated=ack_count is not None,
            is_recovered=not (has_message_failed or has_agent_failed),
            is_harmful=not failed_subjects.isdisjoint(subjects),
        )
        context.run.judge(index, outcome)
