"""The scenario's own keys."""

from typing import Annotated

import msgspec

import sim
from sim.topologies._common.rpc import RpcSettings
from sim.topologies.pipeline.messages import STAGES, Stage

_NonNegative = Annotated[int, msgspec.Meta(ge=0)]


class Settings(RpcSettings, kw_only=True):
    contracts: dict[Stage, str]  # what each stage must do
    checkpoints: tuple[Stage, ...] = ()  # the stages whose output is checked, and then stored
    gate_sees_contract: bool = True
    retries: _NonNegative = 2  # per stage, after a rejection
    resumes: _NonNegative = 3  # per run, after a crash or a failed call
    write_window: sim.Duration = sim.Duration("1s")  # how long `extract` waits for its facts to be stored

    def __post_init__(self) -> None:
        if missing_stages := [stage for stage in STAGES if stage not in self.contracts]:
            raise ValueError(f"contracts has no entry for: {', '.join(missing_stages)}")
