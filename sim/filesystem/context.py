"""The layer that is active in this process, and the threads that it applies to."""

from collections.abc import Callable
from typing import Literal

from sim.filesystem.overlay import Overlay
from sim.kernel.context import thread_state

type OperationCallback = Callable[[str, str | int, Literal["before", "after"]], None]


class active:
    overlay: Overlay | None = None
    on_operation: OperationCallback | None = None


def get_thread_overlay() -> Overlay | None:
    """Return the active overlay, with its clock updated, if this thread belongs to a run, or else None."""
    if (overlay := active.overlay) is None:
        return None
    if (loop := thread_state.loop or thread_state.importing_loop) is None:
        return None
    overlay.now_ns = loop.epoch_ns + loop.now_ns
    return overlay
