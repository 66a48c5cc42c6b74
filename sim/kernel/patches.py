"""Every patch that is installed during a run, with the module that it applies to."""

from sim.kernel import blocking, clock, entropy, gc_schedule, io_guard
from sim.kernel.internals import anyio_backend, asyncio_order, stdlib, uuid_utils
from sim.kernel.internals.patcher import Patcher

# These keep no state between runs, so a batch of runs may install them once.
PATCHES = Patcher(
    {
        "time": clock.patch_time,
        "os": entropy.patch_os,
        "random": entropy.patch_random,
        "asyncio.tasks": asyncio_order.patch_tasks,
        anyio_backend.BACKEND: anyio_backend.patch_backend,
        "anyio.streams.memory": anyio_backend.patch_sets,
        "threading": blocking.patch_threading,
        "queue": blocking.patch_queue,
        "selectors": blocking.patch_selectors,
        "concurrent.futures.thread": blocking.patch_pools,
        **io_guard.NETWORK_PATCHES,
        **io_guard.PROCESS_PATCHES,
    }
)
PER_RUN_PATCHES = Patcher(
    {
        "gc": gc_schedule.patch_gc,
        "time": clock.patch_time_zone,
        "uuid": stdlib.patch_uuid,
        uuid_utils.MODULE: uuid_utils.patch_uuid7,
        "tempfile": stdlib.patch_tempfile,
        "threading": blocking.clear_lock_owners_on_exit,
    }
)
