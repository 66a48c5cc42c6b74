"""Measures a sweep's CPU time against the SDK alone, its scaling with jobs, and its call deduplication.

    python benchmarks/sweep.py [--jobs | --runs N]

- Cost: the CPU time of a whole `sim.sweep` of the event bus with one job, its worker's start, scoring,
  statistics and files included. As the baseline, the SDK sends that sweep's requests over a mock transport
  that returns their replies. Each is the mean of interleaved rounds.
- Calls: the 32 x 3 x 10 matrix is recorded into an empty cassette. Each call in it would have been live.
- With --jobs, only this: the wall time of `sim sweep` with one job and with two, the minimum of two rounds.
- With --runs, only this: one command of that many runs on all cores, and each process's peak memory.

All replies are the scripted model's.
"""

import argparse
import asyncio
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import anthropic
import httpx2
import msgspec

import sim
from sim.recording.cassette import Cassette

VARIANT_COUNT = 3
COST_SEEDS = 1_000
COST_ROUNDS = 4
SDK_CALLS = 5_000
JOBS_SEEDS = 3_000
JOBS_ROUNDS = 2

# Runs the command, then prints the peak memory of it and of its largest worker.
COMMAND = """
import resource, sys
from sim.cli import main
code = main(sys.argv[1:])
print(*(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
sys.exit(code)"""


def get_cpu_seconds():
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime


def measure_sweep_seconds_per_call(**source):
    with tempfile.TemporaryDirectory() as out:
        start = get_cpu_seconds()
        summary = sim.sweep("event_bus", seeds=range(COST_SEEDS), jobs=1, out=out, **source)
        assert summary.ok
        return (get_cpu_seconds() - start) / summary.model_calls


async def measure_sdk_seconds_per_call(calls):
    requests = [call.request for call in calls]
    replies = itertools.cycle([msgspec.json.encode(call.reply) for call in calls])
    headers = {"content-type": "application/json"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=next(replies)))
    client = anthropic.AsyncAnthropic(api_key="none", http_client=httpx2.AsyncClient(transport=transport))
    for batch in (requests[:200], requests):  # the first batch is a warm-up
        start = get_cpu_seconds()
        for request in batch:
            await client.messages.create(**request)
    return (get_cpu_seconds() - start) / len(requests)


def measure_cost(directory):
    path = directory / "cost.jsonl"
    summary = sim.sweep("event_bus", seeds=range(COST_SEEDS), record=path, out=directory / "cost")
    with Cassette.open(path) as cassette:
        calls = list(itertools.islice(cassette.iter_calls(), SDK_CALLS))
    cases = {
        "SDK over a bare transport": lambda: asyncio.run(measure_sdk_seconds_per_call(calls)),
        "sweep, scripted": measure_sweep_seconds_per_call,
        "sweep, from a cassette": lambda: measure_sweep_seconds_per_call(cassette=path),
    }
    rounds = [[measure() for measure in cases.values()] for _ in range(COST_ROUNDS)]
    sdk, calls_per_run = [each[0] for each in rounds], summary.model_calls / summary.runs
    print(f"CPU time for one run's {calls_per_run:.1f} calls, in a sweep of {summary.runs:,} runs")
    for name, seconds in zip(cases, zip(*rounds, strict=True), strict=True):
        ratios = sorted(baseline / elapsed for elapsed, baseline in zip(seconds, sdk, strict=True))
        print(
            f"  {name:<28}{mean(seconds) * calls_per_run * 1e3:>7.2f} ms{sum(sdk) / sum(seconds):>7.2f} times"
            f" the SDK's speed (rounds: {ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


def run_command(seeds, *arguments):
    """Return the wall time, and the peak megabytes of the command and of its largest worker."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", COMMAND, "sweep", "event_bus", "--seeds", f"1-{seeds}", "--out", out]
        start = time.perf_counter()
        output = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True).stdout
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, *(int(peak) * unit / 1e6 for peak in output.splitlines()[-1].split())


def measure_jobs():
    rounds = [[run_command(JOBS_SEEDS, "--jobs", jobs)[0] for jobs in "12"] for _ in range(JOBS_ROUNDS)]
    one, two = (JOBS_SEEDS * VARIANT_COUNT / min(times) for times in zip(*rounds, strict=True))
    print(f"{JOBS_SEEDS * VARIANT_COUNT:,} runs, start-up included, on {os.cpu_count()} cores")
    print(f"  one job {one:,.0f} runs/s, two jobs {two:,.0f} runs/s: {two / one:.2f} x")


def measure_calls(directory):
    path = directory / "matrix.jsonl"
    summary = sim.sweep("event_bus", seeds="1-10", matrix="matrix", record=path, out=directory / "matrix")
    with Cassette.open(path) as cassette:
        total, distinct = summary.model_calls, len(cassette)
    print(f"The matrix of {summary.runs:,} runs")
    print(f"  {total:,} calls made, {distinct:,} recorded: {total / distinct:.1f} times fewer")


def measure_size(runs):
    seeds = -(-runs // VARIANT_COUNT)
    seconds, command_mb, worker_mb = run_command(seeds)
    rate = seeds * VARIANT_COUNT / seconds
    print(
        f"{seeds * VARIANT_COUNT:,} scripted runs on {os.cpu_count()} cores: {seconds:.1f} s, {rate:,.0f} runs/s"
    )
    print(f"  peak memory: the command {command_mb:.0f} MB, the largest worker {worker_mb:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, help="time one sweep of this size, such as 100000")
    parser.add_argument("--jobs", action="store_true", help="compare one job with two")
    options = parser.parse_args()
    print("All replies are scripted.")
    if options.runs:
        measure_size(options.runs)
    elif options.jobs:
        measure_jobs()
    else:
        with tempfile.TemporaryDirectory() as directory:
            measure_cost(Path(directory))
            measure_calls(Path(directory))


if __name__ == "__main__":
    main()
