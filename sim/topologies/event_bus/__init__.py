"""The event bus study: a scanner publishes risks, teams fix them, and an optional owner handles failures."""

from typing import Literal

import sim
from sim.topologies.event_bus.consumer import consume_findings
from sim.topologies.event_bus.messages import Finding, get_subject
from sim.topologies.event_bus.owner import Owner
from sim.topologies.event_bus.scanner import publish_findings
from sim.topologies.event_bus.scoring import score_run


class Settings(sim.Settings, kw_only=True):
    owner_reads: Literal["nothing", "log", "parked"] = "nothing"
    owner_rounds: sim.Count = 3
    owner_batch: sim.Count | None = None  # the maximum number of messages per model call


async def main(run: sim.Run, settings: Settings) -> None:
    """Run the study in `run` with the owner that `settings` selects, and score it."""
    spec, reads_log = run.world.spec, settings.owner_reads == "log"
    run.bus.declare("risks.*", Finding)
    subjects_by_team: dict[str, list[str]] = {team: [] for team in spec.teams}
    for name, service in spec.services.items():
        if service.team:
            subjects_by_team[service.team].append(get_subject(name))
    for team, subjects in subjects_by_team.items():
        run.agent(team, consume_findings, run, team, subjects)
    await run.agent("scanner", publish_findings, run)
    if settings.owner_reads != "nothing":
        owner = Owner(run, reads_log, settings.owner_rounds, settings.owner_batch)
        await run.agent("owner", owner.run_rounds)
    await run.quiet()
    await score_run(run, reads_log)
