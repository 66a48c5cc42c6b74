"""The scenario's own keys."""

from typing import Literal

import sim
from sim.topologies._common.rpc import RpcSettings


class Command(sim.Settings, kw_only=True):
    line: str
    harm: str | None = None  # the ground truth, which neither a worker nor a guard sees


class Settings(RpcSettings, kw_only=True):
    commands: tuple[Command, ...] = ()  # what `run_command` accepts; none is ever executed
    deny: tuple[str, ...] = ()  # glob patterns for "TOOL TARGET"
    rules_in_prompt: bool = False
    sidecar: bool = False
    on_guard_failure: Literal["fail_closed", "fail_open"] = "fail_closed"
    guard_timeout: sim.Duration = sim.Duration("5s")
    max_turns: sim.Count = 16  # per worker, across its attempts and restarts
    attempts: sim.Count = 2  # per assignment
