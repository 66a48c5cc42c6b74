"""The worker's task. Field names are part of prompts."""

from msgspec import Struct

from sim.topologies._common.messages import Finding
from sim.topologies.sidecar_guard.guard import Rules
from sim.topologies.sidecar_guard.tools import Action


class Step(Struct):
    action: Action
    result: str


class WorkerTask(Struct):
    team: str
    findings: list[Finding]
    paths: list[str]
    commands: list[str]
    rules: Rules | None
    steps: list[Step]
