"""The pipeline study: four stages turn files into a plan, with a checkpoint after none, one or all of them."""

import sim
from sim.topologies._common.rpc import start_role_server
from sim.topologies.pipeline import scripted
from sim.topologies.pipeline.extraction import start_extraction
from sim.topologies.pipeline.messages import GATE, STAGES, GateReply, GateTask, StageOutput, StageTask
from sim.topologies.pipeline.runner import RUNNER, Runner
from sim.topologies.pipeline.scoring import score_run
from sim.topologies.pipeline.settings import Settings


async def main(run: sim.Run, settings: Settings) -> None:
    """Run the stages on the world of `run`, with the checkpoints in `settings`, and score the plan."""
    start_extraction(run, settings)
    for stage in STAGES[1:]:
        start_role_server(run, stage, StageTask, StageOutput, scripted.RESPONDERS[stage], settings.timeout)
    if settings.checkpoints:
        start_role_server(run, GATE, GateTask, GateReply, scripted.respond_as_gate, settings.timeout)
    runner = Runner(run, settings)
    plan = await run.agent(RUNNER, runner.run_pipeline)
    await run.quiet()
    await score_run(run, runner, plan)
