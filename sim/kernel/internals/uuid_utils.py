"""LangChain's ids come from uuid_utils, whose compiled code has a clock and entropy of its own."""

import time
from collections.abc import Callable
from itertools import count
from typing import Any

from sim.kernel.context import thread_state
from sim.kernel.internals.patcher import Patcher

MODULE = "uuid_utils.compat"
_VERSION_AND_VARIANT = 7 << 76 | 2 << 62


def patch_uuid7(patcher: Patcher, compat: Any) -> None:
    """Patch the `compat` module with `patcher`, so that `uuid7` uses the virtual clock and the seed."""
    serials = count()  # Ids from one instant sort in creation order.

    def wrap_uuid7(original: Callable[..., int]) -> Callable[..., int]:
        def generate_uuid7(*args: Any, **kwargs: Any) -> int:
            if (loop := thread_state.loop) is None or loop.entropy.system is None:
                return original(*args, **kwargs)
            has_timestamp = any(value is not None for value in (*args, *kwargs.values()))
            milliseconds = original(*args, **kwargs) >> 80 if has_timestamp else time.time_ns() // 10**6
            random_bits: int = loop.entropy.system.getrandbits(32)
            return milliseconds << 80 | _VERSION_AND_VARIANT | next(serials) << 32 | random_bits

        return generate_uuid7

    if hasattr(compat, "_uuid7_int"):
        patcher.replace(compat, "_uuid7_int", wrap_uuid7)
