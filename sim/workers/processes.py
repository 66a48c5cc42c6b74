"""Worker processes on this machine, restarted when they crash.

Tasks never run in the scheduling process, here or on a cluster: a separate process can have a fixed hash
seed, and its crash affects no other task.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sim.errors import GaveOut, SimError
from sim.workers.worker import Batch, Initializer, Task

type _Process = subprocess.Popen[bytes]
_MAX_ATTEMPTS = 3
_WORKER_CODE = "import sys; sys.path[:] = sys.argv[3:]; from sim.workers.worker import main; main()"


class WorkerCrash(NamedTuple):
    """The result for an index whose task terminated its process in every attempt."""

    reason: str


class _ProcessExited(Exception):
    pass


class WorkerProcesses:
    """Processes that each call `initializer` once. Each concurrent `run_batch` call gets its own process."""

    def __init__(self, initializer: Initializer) -> None:
        self._initializer = initializer
        self._idle: list[_Process] = []
        self._liveness_pipes: dict[_Process, int] = {}  # a worker exits when this descriptor is closed
        self._lock = threading.Lock()
        self._is_closed = False
        self._exit_count = 0

    def run_batch(self, task: Task, indexes: Sequence[int]) -> Batch:
        """Return the results of `task` for `indexes`. Raise its `SimError`, or `GaveOut` if no worker starts."""
        for attempt in range(_MAX_ATTEMPTS if len(indexes) == 1 else 1):
            try:
                process = self._create_worker() if attempt else self._acquire_process()
                batch: Batch = self._send_request(process, (task, indexes))
            except _ProcessExited as error:
                reason = str(error)
            else:
                self._idle.append(process)
                return batch
        if len(indexes) == 1:
            return Batch([WorkerCrash(reason)], 1.0)
        batches = [self.run_batch(task, [index]) for index in indexes]
        return Batch([batch.results[0] for batch in batches], sum(batch.seconds for batch in batches))

    def close(self) -> None:
        """Kill every process, and start no more."""
        with self._lock:
            self._is_closed = True
        for process in list(self._liveness_pipes):
            process.kill()
            process.wait()
        while self._idle:
            self._reap_process(self._idle.pop())

    def _acquire_process(self) -> _Process:
        with suppress(IndexError):
            return self._idle.pop()
        return self._create_worker()

    def _create_worker(self) -> _Process:
        for _ in range(_MAX_ATTEMPTS):
            try:
                self._send_request(process := self._start_process(), self._initializer)
            except _ProcessExited as error:
                reason = str(error)
            else:
                return process
        raise GaveOut(f"a worker process could not start: it ended with {reason}.")

    def _start_process(self) -> _Process:
        with self._lock:
            if self._is_closed:
                raise GaveOut("the worker pool is closed.")
            read_end, write_end = os.pipe()
            with os.fdopen(read_end):
                process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-c",
                        _WORKER_CODE,
                        str(read_end),
                        str(self._exit_count),
                        *sys.path,  # not in PYTHONPATH, which programs inherit
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[read_end],
                    env=os.environ | {"PYTHONHASHSEED": "0"},
                    start_new_session=True,  # Ctrl-C reaches only the parent, which then kills the workers
                )
            self._liveness_pipes[process] = write_end
            return process

    def _send_request(self, process: _Process, request: object) -> Any:
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            code = self._reap_process(process)
            self._exit_count += 1
            raise _ProcessExited(f"signal {-code}" if code < 0 else f"exit code {code}") from None
        if isinstance(reply, SimError):
            self._reap_process(process)
            raise reply
        return reply

    def _reap_process(self, process: _Process) -> int:
        with suppress(BrokenPipeError), process:  # closes its pipes, and waits
            pass
        os.close(self._liveness_pipes.pop(process))
        return process.wait()
