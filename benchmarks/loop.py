"""CPU time per operation on this loop and on its peers, and the cost of an empty run.

    pip install -e '.[bench]' && python benchmarks/loop.py

Each loop gets a process of its own, since some patch the standard library. The sim loop and each peer
that leads in some cell then get more rounds, interleaved, and the fastest round counts. The sim loop runs under
`sim.run`, with all patches installed; the peers run on their bare loops where they have one.
"""

import argparse
import asyncio
import gc
import math
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean

import loop_workloads
lazy import anyio
lazy import detangle
lazy import simpy

lazy import sim

WORKLOADS = ("timers", "queues", "timeouts", "spawn")
SIZES = ((200, 100), (20_000, 2))  # Tasks, and operations for each.
CELLS = [f"{workload}/{tasks}" for tasks, _ in SIZES for workload in WORKLOADS]
TIMEOUT_S = 10
LOOP_FACTORIES = {
    "seedloop": ("seedloop._loop", "DeterministicLoop"),
    "async_solipsism": ("async_solipsism", "EventLoop"),
    "simloop": ("simloop", "SimLoop"),
    "looptime": ("looptime", "new_event_loop"),
}
ASYNCIO_PEERS = (*LOOP_FACTORIES, "detangle")


def create_runner(name):
    """Return a function that runs a workload with a plan on the loop called `name`."""
    if name == "simpy":

        def run_simpy(workload, plan):
            env = simpy.Environment()
            return env.run(env.process(getattr(loop_workloads, f"run_simpy_{workload}")(env, plan)))

        return run_simpy
    if name == "sim":
        run = sim.run
    elif name == "detangle":

        def run(main):
            return detangle.run(main, max_steps=10**9)
    else:
        module, factory = LOOP_FACTORIES[name]
        new_loop = getattr(import_module(module), factory)

        def run(main):
            loop = new_loop()
            try:
                return loop.run_until_complete(main())
            finally:
                loop.close()

    return lambda workload, plan: run(lambda: getattr(loop_workloads, f"run_{workload}")(plan))


def measure(name):
    """Print microseconds per operation for each cell, including the collection of the garbage that it left."""
    run = create_runner(name)
    for tasks, operations in SIZES:
        plan = loop_workloads.generate_delays(tasks, operations)
        for workload in WORKLOADS:
            run(workload, loop_workloads.generate_delays(10, 10))
            gc.collect()
            start = time.process_time()
            operation_count = run(workload, plan)
            gc.collect(1)
            print((time.process_time() - start) / operation_count * 1e6, flush=True)
            assert operation_count == tasks * operations


def measure_empty_run():
    import_module("anthropic")  # A sweep runs with the SDK imported.

    async def do_nothing():
        pass

    def measure_cost(run):
        start = time.process_time()
        for _ in range(300):
            run()
        return (time.process_time() - start) / 300 * 1e6

    anyio.run(do_nothing)
    rounds = [
        (measure_cost(lambda: sim.run(do_nothing)), measure_cost(lambda: asyncio.run(do_nothing())))
        for _ in range(7)
    ]
    simulated, stock = map(min, zip(*rounds, strict=True))
    return f"Empty run: {simulated:.0f} us, {simulated / stock:.2f} times asyncio.run's {stock:.0f} us"


def measure_in_subprocess(name):
    """Return the cost of each cell on the loop called `name`, or infinity for cells past `TIMEOUT_S`."""
    command = [sys.executable, __file__, "--only", name]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_S).stdout
    except subprocess.TimeoutExpired as timeout:
        output = timeout.stdout or b""
    costs = [float(line) for line in output.split()]
    return costs + [math.inf] * (len(CELLS) - len(costs))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--peers", nargs="+", default=[*ASYNCIO_PEERS, "simpy"])
    parser.add_argument("--only", help="measure this loop alone")
    options = parser.parse_args()
    if options.only:
        measure(options.only)
        return
    names = ["sim", *filter(find_spec, options.peers)]
    peers = [name for name in names if name in ASYNCIO_PEERS]
    if not peers:
        sys.exit("No asyncio peer is installed: pip install -e '.[bench]'")
    best = {name: measure_in_subprocess(name) for name in names}
    leaders = {min(peers, key=lambda peer: best[peer][i]) for i in range(len(CELLS))}
    for name in ["sim", *sorted(leaders)] * (options.rounds - 1):
        best[name] = list(map(min, best[name], measure_in_subprocess(name), strict=True))
    ratios = [min(best[peer][i] for peer in peers) / simulated for i, simulated in enumerate(best["sim"])]

    print(f"CPU microseconds per operation (workload/tasks), Python {sys.version.split()[0]}")
    print(" " * 16 + "".join(f"{cell:>15}" for cell in CELLS))
    for name, row in [*best.items(), ("best peer / sim", ratios)]:
        print(f"{name:16}" + "".join(f"{value:15.2f}" for value in row))
    print(f"inf: not reached within {TIMEOUT_S} s")
    if missing := [name for name in options.peers if name not in names]:
        print("Not installed:", ", ".join(missing))
    print(
        f"Against the fastest asyncio peer in each cell: {geometric_mean(ratios):.2f} times (geometric mean)"
    )
    print(measure_empty_run())


if __name__ == "__main__":
    main()
