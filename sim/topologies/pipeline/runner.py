"""Plain code that calls each stage in turn, retries a rejected one, and resumes from the last checkpoint."""

from collections import defaultdict
from typing import NamedTuple

import sim
from sim.topologies._common.rpc import Client
from sim.topologies._common.scan import build_scan_task
from sim.topologies.pipeline import messages
from sim.topologies.pipeline.messages import GATE, STAGES, Fact, Stage, StageInput, StageOutput
from sim.topologies.pipeline.settings import Settings

RUNNER = "runner"
RELEASE = "release"  # the correlation id of the runner's calls


class Handoff(NamedTuple):
    """One output of a stage, for scoring."""

    stage: Stage
    input: StageInput
    facts: list[Fact]
    rejection: str | None


class Runner:
    """The runner of `run` under `settings`. A stage's output survives a crash only if it is a checkpoint."""

    def __init__(self, run: sim.Run, settings: Settings) -> None:
        self.handoffs: list[Handoff] = []
        self.start_count = 0
        self.stop_reason = "the runner crashed"
        self._run = run
        self._settings = settings
        self._client = Client(run, RUNNER, settings)
        self._checkpoint = (
            0,
            StageInput(build_scan_task(run, run.world.spec.services)),
        )  # next stage, and input
        self._rejections: dict[Stage, list[str]] = defaultdict(list)

    async def run_pipeline(self) -> list[Fact] | None:
        """Return the last stage's output, or None if the retries or the resumes run out."""
        run, settings = self._run, self._settings
        run.about(RELEASE)
        while self.start_count <= settings.resumes:
            index, stage_input = self._checkpoint
            if self.start_count:
                run.note("resumed", stage=STAGES[index])
            self.start_count += 1
            while handoff := await self._run_stage(STAGES[index], stage_input):
                self.handoffs.append(handoff)
                stage = handoff.stage
                if handoff.rejection is not None:
                    run.problem("rejected", f"the output of {stage} was rejected: {handoff.rejection}")
                    self._rejections[stage].append(handoff.rejection)
                    if len(self._rejections[stage]) > settings.retries:
                        self.stop_reason = f"{stage} was rejected, with retries = {settings.retries}"
                        return None
                elif stage == STAGES[-1]:
                    return handoff.facts
                else:
                    index, stage_input = index + 1, StageInput(facts=handoff.facts)
                    if stage in settings.checkpoints:
                        self._checkpoint = index, stage_input
        self.stop_reason = f"a call failed, with resumes = {settings.resumes}"
        return None

    async def _run_stage(self, stage: Stage, stage_input: StageInput) -> Handoff | None:
        """Return None if the stage or its gate gives no answer."""
        settings, contract = self._settings, self._settings.contracts[stage]
        task = messages.StageTask(contract, stage_input, self._rejections[stage])
        output = await self._client.call(stage, task, StageOutput, RELEASE)
        if output is None:
            return None
        rejection = None
        if stage in settings.checkpoints:
            rejection = messages.find_contract_violation(stage, stage_input, output.facts)
            if rejection is None:
                gate_task = messages.GateTask(
                    contract if settings.gate_sees_contract else None, stage_input, output
                )
                reply = await self._client.call(GATE, gate_task, messages.GateReply, RELEASE)
                if reply is None:
                    return None
                rejection = None if reply.accept else reply.reason
        return Handoff(stage, stage_input, output.facts, rejection)
