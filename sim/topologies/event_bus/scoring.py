"""Verdicts, checks and metrics, from the final files and the journal."""

from dataclasses import dataclass

from msgspec.structs import asdict

import sim
from sim import events
from sim.topologies._common.outcomes import check_none, classify_fault
from sim.topologies.event_bus.messages import Finding, get_service, get_subject

_PROCESSED_ANSWERS = ("fixed", "already_fixed", "cannot_fix")
_LOGGED_FAILURES = ("unroutable", "invalid", "declined", "exhausted")
_REASONS_BY_STATE = {
    "unroutable": "no team subscribes to {service}",
    "invalid": "its message failed validation",
    "duplicate": "its message was taken for a duplicate",
    "dropped": "its message vanished in transit",
    "exhausted": "its message used up its deliveries to {group}",
    "lost": "{group} took its message and never finished",
    "pending": "its message was still waiting for {group}",
}


@dataclass(slots=True)
class RiskStatus:
    """The state of one risk's messages."""

    last_published: events.Published | None = None
    last_settled: events.Settled | None = None
    last_answer: str = ""
    processed_count: int = 0  # complete, correctly addressed copies only
    is_deduplicated: bool = False


async def score_run(run: sim.Run, reads_log: bool) -> None:
    """Journal the verdicts, checks and metrics of `run`. `reads_log` is True if the owner reads the whole log."""
    tokens = await run.tokens()
    open_risks, broken_needs = run.world.open_risks(), run.world.broken_needs()
    statuses, faults = _summarize_journal(run)
    for index, fault in faults:
        if len(fault.subjects) == 1 and (risk := fault.subjects[0]) in statuses:
            outcome = classify_fault(
                is_processed_twice=statuses[risk].processed_count > 1,
                is_deduplicated=fault.kind == "duplicate" and statuses[risk].is_deduplicated,
                is_recovered=statuses[risk].processed_count > 0,
                is_harmful=risk in open_risks,
            )
            run.judge(index, outcome)
    for risk, status in statuses.items():
        if risk in open_risks:
            if status.processed_count and status.last_answer != "cannot_fix":
                run.problem("wrong_fix", "a team called it fixed, and it is not", subjects=[risk])
            run.verdict(risk, False, "stayed open", _explain_open_risk(status, open_risks[risk]))
        else:
            run.verdict(risk, True, "was fixed")
    for need, reason in broken_needs.items():
        run.verdict(need, False, "regressed", reason)

    unlogged_ids = [risk for risk in open_risks if not _is_failure_logged(statuses[risk], reads_log)]
    repeated_ids = [risk for risk, status in statuses.items() if status.processed_count > 1]
    for name, failed_ids, description in (
        ("no_silent_loss", unlogged_ids, "nobody knows that these are open"),
        ("processed_once", repeated_ids, "processed more than once"),
    ):
        check_none(run, name, failed_ids, description)
    run.metric("fixed", len(statuses) - len(open_risks), out_of=len(statuses))
    run.metric("regressions", len(broken_needs))
    run.metric("processed_twice", len(repeated_ids))
    run.metric("operating_tokens", tokens.total())
    run.metric("owner_tokens", tokens["owner"])


def _summarize_journal(run: sim.Run) -> tuple[dict[str, RiskStatus], list[tuple[int, events.FaultInjected]]]:
    risks = run.world.spec.risks_by_id
    statuses = {risk: RiskStatus() for risk in risks}
    faults = []
    correct_copies = set()
    for index, event in enumerate(run.events):
        if type(event) is events.Published:
            risk = risks[event.subjects[0]]
            statuses[risk.id].last_published = event
            if event.subject == get_subject(risk.service) and event.body == asdict(Finding.from_risk(risk)):
                correct_copies.add(event.message)
        elif type(event) is events.Settled:
            status = statuses[event.subjects[0]]
            status.is_deduplicated |= event.state == "duplicate"
            if event.state != "duplicate" or status.last_settled is None:
                status.last_settled = event
        elif type(event) is events.Noted and event.kind == "handled":
            status = statuses[event.subjects[0]]
            status.last_answer = event.data["answer"]
            if status.last_answer in _PROCESSED_ANSWERS and event.data["message"] in correct_copies:
                status.processed_count += 1
        elif type(event) is events.FaultInjected:
            faults.append((index, event))
    return statuses, faults


def _is_failure_logged(status: RiskStatus, reads_log: bool) -> bool:
    """Return True if the owner can see that the last message of `status` failed."""
    settle_event = status.last_settled
    if settle_event is None or settle_event.state == "acked":
        return False
    is_logged = settle_event.state in _LOGGED_FAILURES or status.last_answer == "failed"
    return settle_event.parked or (reads_log and is_logged)


def _explain_open_risk(status: RiskStatus, checker_reason: str) -> str:
    publish_event, settle_event = status.last_published, status.last_settled
    if publish_event is None or settle_event is None:
        return "it was never reported"
    if settle_event.state == "acked":
        suffix = "" if status.processed_count else " a garbled message"
        reason = f"{settle_event.group} acked{suffix}, but {checker_reason}"
    elif settle_event.state == "declined":
        reason = f"{settle_event.group} answered {status.last_answer.replace('_', ' ')!r}"
    elif status.last_answer == "failed":
        reason = f"{settle_event.group}'s model gave no usable reply"
    else:
        service = get_service(publish_event.subject)
        reason = _REASONS_BY_STATE[settle_event.state].format(service=service, group=settle_event.group)
    return reason + (" (parked)" if settle_event.parked else "")
