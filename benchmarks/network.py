"""CPU time per operation on the simulated network, beside simloop's network and real loopback sockets.

    pip install -e '.[bench]' && python benchmarks/network.py

`echo` is a 64-byte round trip on an open connection. `request` connects, sends one line, reads the reply and
closes. A figure is the time of a run less that of the same run with no operations, each the fastest of
interleaved rounds. Only "two services" and simloop put the server and its ten clients on different hosts.
"""

import asyncio
import shutil
import warnings
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import network_workloads
import simloop
from network_workloads import CLIENT_COUNT, PORT, run_clients, serve_lines
from run_timers import get_cpu_seconds

import sim
from sim.net import Network

OPERATIONS_PER_CLIENT, ROUND_COUNT = 300, 9
LOADS = {"none": (0, 0), "echo": (1, OPERATIONS_PER_CLIENT), "request": (OPERATIONS_PER_CLIENT, 1)}
SCENARIO = """
services.server.command = ["python", "network_workloads.py", "serve"]
services.main = { command = ["python"], wait_for = ["server"] }
"""


async def run_load(host, *counts):
    server = await asyncio.start_server(serve_lines, host, 0)
    await run_clients(host, server.sockets[0].getsockname()[1], *counts)
    server.close()


def run_on_network(function):
    async def main():
        with Network(asyncio.get_running_loop(), handler=None):  # No connection is external.
            await function()

    sim.run(main)


def run_in_topology(*counts):
    run_on_network(partial(run_load, "localhost", *counts))


def run_in_program(*counts):
    async def main():
        threads = asyncio.get_running_loop().threads
        threads.start_main_thread(lambda: asyncio.run(run_load("localhost", *counts)), "main")
        await threads.create_done_future()

    run_on_network(main)


def run_in_services(*counts):
    command = ["python", "network_workloads.py", "load", *map(str, counts)]
    result = sim.simulate("scenario.toml", overrides={"services.main.command": command})
    assert result.ok, result.stderr


def run_on_simloop(*counts):
    with closing(simloop.SimLoop()) as loop:
        start_server = loop.net.host("server").create_task(asyncio.start_server(serve_lines, "0.0.0.0", PORT))
        server = loop.run_until_complete(start_server)
        loop.run_until_complete(loop.net.host("main").create_task(run_clients("server", PORT, *counts)))
        server.close()


RUNNERS = {
    "sim, in a topology": run_in_topology,
    "sim, in one program": run_in_program,
    "sim, two services": run_in_services,
    "simloop": run_on_simloop,
    "real loopback, one program": lambda *counts: asyncio.run(run_load("127.0.0.1", *counts)),
}


def measure_costs():
    """Return the microseconds of an echo and of a request, by the name of each of `RUNNERS`."""
    best = {}
    for _ in range(ROUND_COUNT):
        for load, counts in LOADS.items():
            for name, run in RUNNERS.items():
                start = get_cpu_seconds()
                run(*counts)
                best[name, load] = min(best.get((name, load), float("inf")), get_cpu_seconds() - start)
    scale = 1e6 / OPERATIONS_PER_CLIENT / CLIENT_COUNT
    return {
        name: [(best[name, load] - best[name, "none"]) * scale for load in ("echo", "request")]
        for name in RUNNERS
    }


def main():
    warnings.filterwarnings("ignore", "PYTHONHASHSEED")
    with TemporaryDirectory() as directory, chdir(directory):
        shutil.copy(network_workloads.__file__, directory)
        Path("scenario.toml").write_text(SCENARIO)
        costs = measure_costs()
    print(f"{'CPU us':28}{'echo':>8}{'request':>9}   simloop / this")
    for name, (echo_us, request_us) in costs.items():
        ratios = [f"{peer / own:.2f}" for peer, own in zip(costs["simloop"], costs[name], strict=True)]
        print(f"{name:28}{echo_us:8.1f}{request_us:9.1f}   {', '.join(ratios)}")


if __name__ == "__main__":
    main()
