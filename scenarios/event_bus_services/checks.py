"""Judges a simulated run from its final files, its journal and the teams' output. No service imports it."""

from collections import Counter
from pathlib import Path

import sim
from sim import events

REPOSITORY = Path(__file__).parents[1] / "harbour_bikes"


def check_study(run: sim.Run) -> None:
    """Journal the fault outcomes, verdicts, checks and metrics of `run`."""
    world, risks = run.world, run.world.spec.risks_by_id
    for service in world.spec.services:  # the world's rules judge the files that the teams wrote
        for path, original in world.files_of(service).items():
            if (content := (REPOSITORY / path).read_text()) != original:
                world.edit(path, content, services=[service])
    open_risks = world.open_risks()
    lines = (line.split() for team in world.spec.teams for line in run.services[team].stdout.splitlines())
    counts = Counter(job for job, answer in lines if answer in ("fixed", "already_fixed"))
    complete_jobs = {
        event.subjects[0]
        for event in run.events
        if type(event) is events.Published and isinstance(event.body, dict) and "place" in event.body
    }
    deduplicated_jobs = {
        event.subjects[0]
        for event in run.events
        if type(event) is events.Settled and event.state == "duplicate"
    }
    for index, event in enumerate(list(run.events)):
        if type(event) is events.FaultInjected and event.subjects and (job := event.subjects[0]) in risks:
            if counts[job] > 1:
                run.judge(index, "processed_twice")
            elif counts[job] and job in complete_jobs:
                run.judge(
                    index,
                    "deduplicated" if event.kind == "duplicate" and job in deduplicated_jobs else "recovered",
                )
            else:
                run.judge(index, "lost" if job in open_risks else "absorbed")
    for job in risks:
        is_open = job in open_risks
        run.verdict(job, not is_open, "stayed open" if is_open else "was fixed", open_risks.get(job, ""))
    repeated = [job for job, count in counts.items() if count > 1]
    run.check("all_fixed", not open_risks, f"still open: {', '.join(open_risks)}", subjects=open_risks)
    run.check("processed_once", not repeated, f"processed twice: {', '.join(repeated)}", subjects=repeated)
    run.metric("fixed", len(risks) - len(open_risks), out_of=len(risks))
    run.metric("processed_twice", len(repeated))
