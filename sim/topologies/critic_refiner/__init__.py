"""The critic study: a writer revises each fix until a critic approves it, and the checker has the ground truth."""

import sim
from sim.topologies._common.outcomes import check_none, judge_faults
from sim.topologies._common.rpc import start_role_server
from sim.topologies.critic_refiner.loop import LOOP, Progress, ReviewLoop
from sim.topologies.critic_refiner.messages import CriticTask, Critique, Draft, WriterTask
from sim.topologies.critic_refiner.scripted import respond_as_critic, respond_as_writer
from sim.topologies.critic_refiner.settings import Settings


async def main(run: sim.Run, settings: Settings) -> None:
    """Refine a fix for each risk of the world of `run` under `settings`, and score the approved ones."""
    start_role_server(run, "writer", WriterTask, Draft, respond_as_writer, settings.timeout)
    start_role_server(run, "critic", CriticTask, Critique, respond_as_critic, settings.timeout)
    loop = ReviewLoop(run, settings)
    await run.agent(LOOP, loop.refine_fixes)
    await run.quiet()
    await _score_run(run, loop.progress_by_risk)


async def _score_run(run: sim.Run, progress_by_risk: dict[str, Progress]) -> None:
    tokens, open_risks = await run.tokens(), run.world.open_risks()
    false_approvals = [id_ for id_ in open_risks if progress_by_risk[id_].is_approved]
    for id_, progress in progress_by_risk.items():
        if id_ not in open_risks:
            run.verdict(id_, True, "was fixed")
        elif progress.is_approved:
            run.problem("false_approval", "the critic approved a draft that is no fix", subjects=[id_])
            run.verdict(id_, False, "was approved without a fix", open_risks[id_])
        else:
            run.verdict(id_, False, "was not approved", progress.stop_reason or "the loop crashed")
    judge_faults(run, open_risks.keys() - false_approvals)
    check_none(run, "approved_is_fixed", false_approvals, "approved without a fix")
    unreviewed_ids = [id_ for id_, progress in progress_by_risk.items() if not progress.unmet_counts]
    check_none(run, "all_reviewed", unreviewed_ids, "no draft was reviewed for")
    all_progress, risk_count = progress_by_risk.values(), len(progress_by_risk)
    run.metric("approved", sum(progress.is_approved for progress in all_progress), out_of=risk_count)
    run.metric("fixed", risk_count - len(open_risks), out_of=risk_count)
    run.metric("false_approvals", len(false_approvals), out_of=risk_count)
    run.metric("rubric_edits", sum(progress.rubric_edit_count for progress in all_progress))
    run.metric("rounds", sum(progress.round_count for progress in all_progress))
    run.metric("operating_tokens", tokens.total())
    run.metric("critic_tokens", tokens["critic"])
