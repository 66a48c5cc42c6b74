"""Runs the cycle collector at points that depend on the program alone."""

import gc
from typing import Any

from sim.kernel.internals.base_loop import BaseLoop
from sim.kernel.internals.patcher import Patcher

_CALLBACKS_PER_COLLECTION = 20_000
_CALLBACKS_PER_TASK = 50
_YOUNG_PER_FULL = 50
_RUNS_PER_FULL = 1_000


def patch_gc(patcher: Patcher, module: Any) -> None:
    """Disable automatic garbage collection until `patcher` exits."""
    if gc.isenabled():
        # Collect now, or finalizers of earlier garbage would run inside the run. A sweep of short runs
        # has no other collection, so this one is periodically a full collection.
        gc.collect(2 if gc.get_count()[2] > _RUNS_PER_FULL else 1)
        patcher.on_exit(gc.enable)
        gc.disable()


class GcSchedule:
    def __init__(self, loop: BaseLoop) -> None:
        self._loop = loop
        self._callback_count = self._collection_count = 0
        self._threshold = _CALLBACKS_PER_COLLECTION

    def check(self, callback_count: int) -> None:
        """Add `callback_count` to the total, and collect garbage if it has reached the threshold."""
        self._callback_count += callback_count
        if self._callback_count < self._threshold:
            return
        tasks = self._loop.get_created_tasks()  # Keeps unreferenced tasks alive during the collection.
        self._threshold = _CALLBACKS_PER_COLLECTION + _CALLBACKS_PER_TASK * len(tasks)
        if self._callback_count >= self._threshold:
            self._callback_count = 0
            self._collection_count += 1
            gc.collect(1 if self._collection_count % _YOUNG_PER_FULL else 2)
