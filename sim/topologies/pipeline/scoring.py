"""Compares each handoff, and the released plan, with the risks of the world."""

from collections.abc import Iterable

import sim
from sim.topologies._common.outcomes import check_none, judge_faults
from sim.topologies.pipeline.messages import GATE, Fact, find_contract_violation
from sim.topologies.pipeline.runner import RELEASE, Runner


async def score_run(run: sim.Run, runner: Runner, plan: list[Fact] | None) -> None:
    """Journal the verdicts, checks and metrics of `run`. `plan` is what `runner` released, or None."""
    tokens = await run.tokens()
    risk_keys = dict.fromkeys(f"{risk.service}/{risk.category}" for risk in run.world.spec.risks)
    faults = [event for event in run.events if isinstance(event, sim.events.FaultInjected)]
    faulted_keys = risk_keys.keys() & {subject for fault in faults for subject in fault.subjects}
    caught_keys, extracted_keys, false_rejection_count = set(), set(), 0
    for stage, stage_input, facts, rejection in runner.handoffs:
        expected_keys = set(risk_keys) if stage_input.sources else _get_keys(stage_input.facts)
        output_keys = _get_keys(facts)
        if stage_input.sources:
            extracted_keys = output_keys
        if rejection is not None:
            lost_keys = (expected_keys - output_keys) & risk_keys.keys()
            invented_keys = output_keys - expected_keys - risk_keys.keys()
            caught_keys |= lost_keys & faulted_keys
            is_defective = lost_keys or invented_keys or find_contract_violation(stage, stage_input, facts)
            false_rejection_count += not is_defective

    planned_keys = _get_keys(plan or ())
    missing_keys = [] if plan is None else [key for key in risk_keys if key not in planned_keys]
    if plan is None:
        run.verdict(RELEASE, False, "was stopped", runner.stop_reason)
        judge_faults(run, {RELEASE, *risk_keys})
    else:
        run.note("released", plan=plan)
        run.verdict(RELEASE, True, "was made")
        for key in risk_keys:
            if key in planned_keys:
                run.verdict(key, True, "is in the plan")
            else:
                reason = (
                    "a later stage lost it" if key in extracted_keys else "the output of extract lacked it"
                )
                if key not in faulted_keys:
                    run.problem("omitted", reason, subjects=[key])
                run.verdict(key, False, "is missing from the plan", reason)
        judge_faults(run, set(missing_keys), risk_keys.keys() - extracted_keys)
    run.check("released", plan is not None, runner.stop_reason, subjects=[RELEASE])
    check_none(run, "plan_complete", missing_keys, "released without")
    run.metric("caught", len(caught_keys))
    run.metric("reached_production", len(faulted_keys.intersection(missing_keys)))
    run.metric("planned", len(planned_keys & risk_keys.keys()), out_of=len(risk_keys))
    run.metric("false_rejections", false_rejection_count)
    run.metric("resumes", max(runner.start_count - 1, 0))
    run.metric("operating_tokens", tokens.total())
    run.metric("gate_tokens", tokens[GATE])
    run.metric("gate_percent", round(100 * tokens[GATE] / (tokens.total() or 1), 1), out_of=100)


def _get_keys(facts: Iterable[Fact]) -> set[str]:
    return {fact.key for fact in facts}
