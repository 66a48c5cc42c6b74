"""A worker process. It reads an initializer and then batches from stdin, and replies to each on stdout."""

import fcntl
import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, BinaryIO, NamedTuple

from sim.errors import GaveOut, SimError

type Initializer = Callable[[], Any]  # returns the state of one process
type Task = Callable[[Any, Sequence[int]], list[Any]]  # maps that state and indexes to one result for each

# Whether this is a worker that may exit so that a new one repeats its task. False once any worker of its pool has
# exited, so that the repetition succeeds.
can_be_replaced = False


class Batch(NamedTuple):
    results: list[Any]
    seconds: float


def main() -> None:
    """Serve requests until the parent exits. `sys.argv[1]` is the descriptor of a pipe that it holds open, and
    `sys.argv[2]` the number of its workers that have exited.
    """
    global can_be_replaced
    can_be_replaced = not int(sys.argv[2])
    _exit_when_closed(int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent handles Ctrl-C, so runs install no handler
    # Other descriptors keep the protocol apart from `print` and `input` in user code.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has exited
        try:
            _serve_requests(requests, replies)
        except SimError as error:
            pickle.dump(error, replies)
        except MemoryError:
            pickle.dump(GaveOut("a worker ran out of memory. Use fewer --jobs."), replies)


def _exit_when_closed(descriptor: int) -> None:
    """Use SIGIO, which needs no thread and also terminates a task that never returns."""
    # Only Linux terminates on SIGIO by default.
    signal.signal(signal.SIGIO, signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1))
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


def _serve_requests(requests: BinaryIO, replies: BinaryIO) -> None:
    initializer: Initializer = pickle.load(requests)
    gc.freeze()  # full collections need not traverse the modules imported so far
    state = initializer()
    pickle.dump("ready", replies)
    while True:
        task, indexes = pickle.load(requests)
        start_time = perf_counter()
        results = task(state, indexes)
        pickle.dump(Batch(results, perf_counter() - start_time), replies)
