"""Compares the lead's result with the risks of the world."""

import sim
from sim.topologies._common.outcomes import check_none, judge_faults
from sim.topologies.orchestrator_worker.lead import Lead, ReviewResult
from sim.topologies.orchestrator_worker.routing import ROUTER
from sim.topologies.orchestrator_worker.settings import Settings


async def score_run(run: sim.Run, settings: Settings, lead: Lead, result: ReviewResult | None) -> None:
    """Journal the verdicts, checks and metrics of `run` under `settings`.

    `result` is that of `lead`, or None if it crashed without a restart.
    """
    tokens, spec = await run.tokens(), run.world.spec
    result = result or ReviewResult([], [], [], [])
    run.note("result", result=result)
    reviewed = set(result.reviewed)
    unreviewed = [service for service in spec.services if service not in reviewed]
    reasons = dict.fromkeys(result.failed, "its worker gave no valid report") | dict.fromkeys(
        result.skipped, f"it did not fit under token_ceiling = {settings.token_ceiling}"
    )
    lost_workers = [item.worker for item in lead.assignments if reviewed.isdisjoint(item.services)]
    for assignment in lead.assignments:
        is_done = assignment.report is not None
        if assignment.attempt_count:
            run.verdict(assignment.worker, is_done, "reported" if is_done else "gave no valid report")
    if lead.assignments:
        run.verdict(ROUTER, True, "was replaced by the fallback" if lead.has_used_fallback else "was used")
    for service in spec.services:
        if service in reviewed:
            run.verdict(service, True, "was reviewed")
        else:
            run.verdict(service, False, "was not reviewed", reasons.get(service, "the lead gave no result"))
    reported = {(finding.category, finding.file) for finding in result.findings}
    missed_risks = [risk for risk in spec.risks if (risk.category, risk.file) not in reported]
    for risk in missed_risks:
        if risk.service in reviewed:
            run.problem("overlooked", "its worker did not report it", subjects=[risk.id])
            run.verdict(risk.id, False, "was not found", "its worker did not report it")
    lost_subjects = {*unreviewed, *lost_workers, *(() if lead.assignments else [ROUTER])}
    judge_faults(run, lost_subjects, {ROUTER} if lead.has_used_fallback else set())

    run.check("all_reviewed", not unreviewed, f"not reviewed: {', '.join(unreviewed)}", subjects=unreviewed)
    check_none(run, "no_silent_loss", [name for name in unreviewed if name not in reasons], "in no result")
    if (ceiling := settings.token_ceiling) is not None:
        run.check("within_ceiling", tokens.total() <= ceiling, f"used {tokens.total()} tokens of {ceiling}")
    run.metric("found", len(spec.risks) - len(missed_risks), out_of=len(spec.risks))
    run.metric("false_findings", len(reported - {(risk.category, risk.file) for risk in spec.risks}))
    run.metric("workers", sum(item.attempt_count > 0 for item in lead.assignments))
    run.metric("skipped", len(result.skipped), out_of=len(spec.services))
    run.metric("operating_tokens", tokens.total())
    run.metric("router_tokens", tokens[ROUTER])
