"""The shared file study: workers write one file concurrently, with or without review."""

import sim
from sim.topologies._common.context import CompanyContext, CompanySettings
from sim.topologies._common.messages import ROOT_ADDRESS
from sim.topologies._common.scoring import score_company
from sim.topologies._common.summary import JournalSummary
from sim.topologies._common.worker import start_workers
from sim.topologies.shared_file.keeper import KEEPER, Keeper, ReviewPolicy


class Settings(CompanySettings, kw_only=True):
    reviews: ReviewPolicy = "nothing"


async def main(run: sim.Run, settings: Settings) -> None:
    """Run the study in `run`, and score it. Raise `BadInput` if `settings` does not match the world."""
    context = CompanyContext(run, settings)
    keeper = Keeper(context, settings.reviews)
    keeper_agent = run.agent(KEEPER, keeper.inbox.serve, keeper.review_writes)
    start_workers(context, dict.fromkeys(context.spec.services, ROOT_ADDRESS))
    await keeper_agent
    await run.quiet()

    tokens = await run.tokens()
    summary = JournalSummary(run.events)
    broken_needs = score_company(context, summary)
    for need in context.spec.needs:
        cause = summary.break_causes.get(need.id)
        if need.id in broken_needs:
            is_unreviewed = cause == "unreviewed_write" and need.key not in summary.reviewed_keys
            prefix = "nobody reviewed the write, and " if is_unreviewed else ""
            run.verdict(need.id, False, "regressed", prefix + broken_needs[need.id])
        else:
            run.verdict(need.id, True, "was mended" if cause else "held")
    run.metric("conflicts", len(keeper.conflicting_keys))
    run.metric("seconds_broken", round(summary.broken_ns / 1e9, 1))
    run.metric("worker_tokens", tokens.total() - tokens[KEEPER])
    run.metric("management_tokens", tokens[KEEPER])
