"""Maps a task over indexes in batches, and yields the results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from sim.workers.processes import WorkerProcesses
from sim.workers.worker import Batch, Initializer, Task

_MAX_PENDING_BATCHES = 4  # for each worker; this bounds memory, and the work that a kill discards
_MAX_BATCH_SIZE = 1_000


class Pool(NamedTuple):
    submit: Callable[[Task, Sequence[int]], Callable[[], Batch]]  # returns a function that awaits the batch
    count_workers: Callable[[], int]
    target_batch_seconds: float

    def map(self, task: Task, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Yield each of `indexes` with its result from `task`, or with a `WorkerCrash`.

        A `SimError` that `task` raises is raised here.
        """
        pending_batches: deque[tuple[Sequence[int], Callable[[], Batch]]] = deque()
        offset, size = 0, 1
        while pending_batches or offset < len(indexes):
            worker_count = self.count_workers()
            while offset < len(indexes) and len(pending_batches) < _MAX_PENDING_BATCHES * worker_count:
                # Batches shrink near the end, so that all workers finish together.
                chunk = indexes[offset : offset + min(size, (len(indexes) - offset) // worker_count or 1)]
                pending_batches.append((chunk, self.submit(task, chunk)))
                offset += len(chunk)
            chunk, wait_for_batch = pending_batches.popleft()
            batch = wait_for_batch()
            target_size = int(self.target_batch_seconds * len(chunk) / max(batch.seconds, 1e-6))
            size = max(1, min(target_size, 8 * len(chunk), _MAX_BATCH_SIZE))
            yield from zip(chunk, batch.results, strict=True)


@contextmanager
def open_local_pool(initializer: Initializer, worker_count: int | None = None) -> Iterator[Pool]:
    """Yield a pool of `worker_count` processes (by default one for each core) that each call `initializer`."""
    count = worker_count or os.process_cpu_count() or 1
    processes, threads = WorkerProcesses(initializer), ThreadPoolExecutor(count)
    try:
        yield Pool(
            lambda task, chunk: threads.submit(processes.run_batch, task, chunk).result, lambda: count, 0.1
        )
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.close()
        threads.shutdown()
