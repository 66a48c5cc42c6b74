"""The plan tree study: Manager / Coordinator / Agent against a flat team of peers, on a sales pipeline."""

import asyncio

import sim
from sim.topologies.plan_tree import flat, tree
from sim.topologies.plan_tree.context import TeamContext
from sim.topologies.plan_tree.endpoint import Endpoint
from sim.topologies.plan_tree.messages import Job
from sim.topologies.plan_tree.scoring import score_run
from sim.topologies.plan_tree.settings import Settings


async def main(run: sim.Run, settings: Settings) -> None:
    """Send the goals in `settings` to the team one at a time, and score `run`."""
    context = TeamContext(run, settings)
    entry_agent = flat.start_team(context) if settings.team == "flat" else tree.start_team(context)
    endpoint = Endpoint(context, "main")
    serve_task = asyncio.create_task(endpoint.serve())
    answers = {}
    for name, goal in settings.select_goals().items():
        run.about(name)
        context.calls_left[name] = settings.calls_per_goal
        job = Job(name, goal.text, "", "", [])
        answers[name] = await endpoint.call(entry_agent, job, settings.deadline.ns)
        context.calls_left[name] = 0
    serve_task.cancel()
    score_run(run, settings, answers)
