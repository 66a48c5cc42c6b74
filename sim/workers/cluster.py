"""A pool on a Dask cluster, whose workers share no file system with the client."""

import platform
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy from distributed import Client, KilledWorker
lazy from distributed.comm.addressing import get_address_host_port

from sim.errors import BadInput, GaveOut
from sim.workers.pool import Pool
from sim.workers.processes import WorkerProcesses
from sim.workers.worker import Batch, Task

_WORKER_TIMEOUT_S = 120


class _JobBundle:
    """An initializer with its files. Dask caches it on each worker until the client disconnects."""

    def __init__(self, initializer: Callable[[Path], Any], files: Mapping[str, Path]) -> None:
        self._initializer = initializer
        self._files = {name: path.read_bytes() for name, path in files.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "processes"}

    @cached_property
    def processes(self) -> WorkerProcesses:
        """The processes on this worker. They and the extracted files have the lifetime of the bundle."""
        temporary_directory = tempfile.TemporaryDirectory(prefix="topology-sim-")
        weakref.finalize(self, temporary_directory.cleanup)
        directory = Path(temporary_directory.name).resolve()
        for name, content in self._files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        processes = WorkerProcesses(partial(self._initializer, directory))
        weakref.finalize(self, processes.close)
        return processes


def _cache_bundle(bundle: _JobBundle) -> _JobBundle:
    return bundle


def _run_batch(bundle: _JobBundle, expected: str, task: Task, indexes: Sequence[int]) -> Batch:
    if (actual := _format_versions()) != expected:
        raise BadInput(f"a cluster worker has {actual}, and this machine has {expected}. Install the same.")
    return bundle.processes.run_batch(task, indexes)


@cache
def _format_versions() -> str:
    return f"topology-sim {version('topology-sim')} on Python {'.'.join(platform.python_version_tuple()[:2])}"


@contextmanager
def open_cluster_pool(
    initializer: Callable[[Path], Any], files: Mapping[str, Path], address: str
) -> Iterator[Pool]:
    """Yield a pool on the Dask scheduler at `address`.

    Each process calls `initializer` with a directory that holds a copy of `files`, named by their keys. Raises
    `BadInput` for an invalid `address` or without Dask, and `GaveOut` if the cluster fails.
    """

    def submit_batch(task: Task, indexes: Sequence[int]) -> Callable[[], Batch]:
        return client.submit(_run_batch, bundle, _format_versions(), task, indexes, pure=False).result  # type: ignore[no-any-return]

    try:
        get_address_host_port(address)  # a client with an invalid address blocks the exit of the process
        client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except ImportError:
        raise BadInput("--cluster needs Dask. Install it with: pip install 'topology-sim[cluster]'") from None
    except ValueError as error:
        raise BadInput(f"--cluster {address}: {error}. Write it as tcp://HOST:PORT.") from None
    except OSError:
        raise GaveOut(f"cannot connect to a Dask scheduler at {address}.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                # Dask advises scattering large objects, but scattered data is lost when its worker crashes.
                bundle = client.submit(_cache_bundle, _JobBundle(initializer, files), pure=False)
            yield Pool(submit_batch, lambda: sum(client.nthreads().values()) or 1, 0.5)
        except TimeoutError:
            raise GaveOut(f"the cluster at {address} has no workers.") from None
        except (CancelledError, KilledWorker, ConnectionError, RuntimeError) as error:
            raise GaveOut(
                f"the cluster at {address} failed. Its scheduler and workers all need {_format_versions()}. "
                f"Run the same command to resume.\n{error}"
            ) from None
