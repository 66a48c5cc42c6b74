"""A deterministic simulator for teams of LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sim.agents import Agent as Agent
    from sim.bus import DEAD_LETTER as DEAD_LETTER
    from sim.bus import INVALID as INVALID
    from sim.bus import Delivery as Delivery
    from sim.bus import Message as Message
    from sim.bus import Subscription as Subscription
    from sim.codec import Count as Count
    from sim.codec import Rate as Rate
    from sim.codec import Settings as Settings
    from sim.duration import Duration as Duration
    from sim.errors import BadInput as BadInput
    from sim.errors import GaveOut as GaveOut
    from sim.errors import RunFailed as RunFailed
    from sim.errors import SimError as SimError
    from sim.handle import Run as Run
    from sim.journal import events as events
    from sim.kernel import Deadlock as Deadlock
    from sim.kernel import Livelock as Livelock
    from sim.kernel import Refused as Refused
    from sim.kernel import TimeLimit as TimeLimit
    from sim.kernel import new_event_loop as new_event_loop
    from sim.kernel import run as run
    from sim.lab.api import replay as replay
    from sim.lab.api import simulate as simulate
    from sim.lab.explain import Explanation as Explanation
    from sim.lab.explain import Finding as Finding
    from sim.lab.explain.recording import explain as explain
    from sim.lab.hunt import Catch as Catch
    from sim.lab.hunt import Hunt as Hunt
    from sim.lab.hunt.api import hunt as hunt
    from sim.lab.result import RunResult as RunResult
    from sim.lab.sweep import Summary as Summary
    from sim.lab.sweep import read_sweep as read_sweep
    from sim.lab.sweep import rerun as rerun
    from sim.lab.sweep.api import sweep as sweep
    from sim.llm import BadReply as BadReply
    from sim.llm import CassetteMiss as CassetteMiss
    from sim.llm import ModelError as ModelError
    from sim.llm import ModelUnavailable as ModelUnavailable
    from sim.llm import Prompt as Prompt
    from sim.llm.outside import recorded as recorded
    from sim.scenario.world import Need as Need
    from sim.scenario.world import Risk as Risk
    from sim.world import World as World
    from sim.world.generate import generate_world as generate_world
    from sim.world.generate import write_world as write_world
    from sim.world.playbook import apply_fix as apply_fix
    from sim.world.playbook import wishes as wishes
    from sim.world.shared import shared_only as shared_only

# Names load on first use, so that each command pays only for what it touches.
_EXPORTS = {
    "sim.agents": ["Agent"],
    "sim.bus": ["DEAD_LETTER", "INVALID", "Delivery", "Message", "Subscription"],
    "sim.codec": ["Count", "Rate", "Settings"],
    "sim.duration": ["Duration"],
    "sim.errors": ["BadInput", "GaveOut", "RunFailed", "SimError"],
    "sim.handle": ["Run"],
    "sim.journal": ["events"],
    "sim.kernel": ["Deadlock", "Livelock", "Refused", "TimeLimit", "new_event_loop", "run"],
    "sim.lab.api": ["replay", "simulate"],
    "sim.lab.explain": ["Explanation", "Finding"],
    "sim.lab.explain.recording": ["explain"],
    "sim.lab.hunt": ["Catch", "Hunt"],
    "sim.lab.hunt.api": ["hunt"],
    "sim.lab.result": ["RunResult"],
    "sim.lab.sweep": ["Summary", "read_sweep", "rerun"],
    "sim.lab.sweep.api": ["sweep"],
    "sim.llm": ["BadReply", "CassetteMiss", "ModelError", "ModelUnavailable", "Prompt"],
    "sim.llm.outside": ["recorded"],
    "sim.scenario.world": ["Need", "Risk"],
    "sim.world": ["World"],
    "sim.world.generate": ["generate_world", "write_world"],
    "sim.world.playbook": ["apply_fix", "wishes"],
    "sim.world.shared": ["shared_only"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
