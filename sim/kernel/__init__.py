"""The deterministic event loop, with its clock, entropy and threads."""

from sim.kernel.context import is_in_run, suspend_simulation
from sim.kernel.diagnosis import set_future_label
from sim.kernel.entropy import draw
from sim.kernel.failures import Aborted, Deadlock, Livelock, Refused, TimeLimit
from sim.kernel.internals.patcher import Patcher
from sim.kernel.loop import Schedule, VirtualLoop, get_current_loop
from sim.kernel.main_thread import MainThread, Process, get_current_process, get_main_thread
from sim.kernel.patches import PATCHES
from sim.kernel.reservations import Reservation
from sim.kernel.runner import call_from_worker, new_event_loop, run

__all__ = [
    "PATCHES",
    "Aborted",
    "Deadlock",
    "Livelock",
    "MainThread",
    "Patcher",
    "Process",
    "Refused",
    "Reservation",
    "Schedule",
    "TimeLimit",
    "VirtualLoop",
    "call_from_worker",
    "draw",
    "get_current_loop",
    "get_current_process",
    "get_main_thread",
    "is_in_run",
    "new_event_loop",
    "run",
    "set_future_label",
    "suspend_simulation",
]
