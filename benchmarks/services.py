"""Services and a broker in a simulated run, beside the same programs in real time. No model is called.

    python benchmarks/services.py    # needs nats-py and nats-server

A producer publishes 20 jobs for each worker to JetStream, and ends when it has every result. A worker pulls a
job, waits for the 0 to 1 s that the job names, publishes a result, and acks. The ratio is proportional to
those waits. The real run is processes and a nats-server on loopback, whose start is not timed.
"""

import os
import resource
import socket
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import sim
from sim.journal.events import Settled

WORKER_COUNTS = (3, 10, 30, 100)
JOBS_PER_WORKER = 20
ROUND_COUNT = 3
FILES = {
    "scenario.toml": """
services.nats.builtin = "nats"
services.main = { command = ["python", "main.py"], env.NATS_URL = "nats://nats" }
services.worker = { command = ["python", "worker.py"], env.NATS_URL = "nats://nats" }
""",
    "worker.py": """
import asyncio, os, nats

async def main():
    client = await nats.connect(os.environ["NATS_URL"])
    stream = client.jetstream()
    await stream.add_stream(name="jobs", subjects=["jobs"])
    subscription = await stream.pull_subscribe("jobs", "workers")
    while True:
        for message in await subscription.fetch(1, timeout=None):
            await asyncio.sleep(float(message.data))
            await message.ack()
            await client.publish("results", message.data)

asyncio.run(main())
""",
    "main.py": """
import asyncio, os, random, nats

async def main():
    client = await nats.connect(os.environ["NATS_URL"])
    results, stream = await client.subscribe("results"), client.jetstream()
    await stream.add_stream(name="jobs", subjects=["jobs"])
    job_count, generator = int(os.environ["JOB_COUNT"]), random.Random(0)
    for _ in range(job_count):
        await stream.publish("jobs", str(generator.random()).encode())
    for _ in range(job_count):
        await results.next_msg(timeout=60)

asyncio.run(main())
""",
}


def read_cpu_seconds():
    """Return the CPU time of this process and of its finished children."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure_simulated_run(worker_count):
    """Return the CPU seconds, the wall seconds and the virtual seconds of a run with `worker_count` workers."""
    job_count = worker_count * JOBS_PER_WORKER
    overrides = {"services.worker.replicas": worker_count, "services.main.env.JOB_COUNT": str(job_count)}
    cpu_start, wall_start = read_cpu_seconds(), time.perf_counter()
    result = sim.simulate("scenario.toml", overrides=overrides)
    seconds = read_cpu_seconds() - cpu_start, time.perf_counter() - wall_start
    assert result.ok, result.stderr
    assert sum(each.state == "acked" for each in result.of(Settled)) == 2 * job_count
    return *seconds, result.events[-1].time_ns / 1e9


def measure_real_run(worker_count):
    """Return the wall seconds from the start of `worker_count` real workers to the end of the producer."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    variables = {"NATS_URL": f"nats://127.0.0.1:{port}", "JOB_COUNT": str(worker_count * JOBS_PER_WORKER)}
    with ExitStack() as stack:

        def start_process(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, **options))
            stack.callback(process.kill)
            return process

        options = ["--jetstream", "--store_dir", "store", "--addr", "127.0.0.1", "--port", str(port)]
        server = start_process("nats-server", *options, stderr=subprocess.PIPE)
        assert any(b"Server is ready" in line for line in server.stderr)
        start = time.perf_counter()
        for _ in range(worker_count):
            start_process(sys.executable, "worker.py")
        assert start_process(sys.executable, "main.py").wait() == 0
        return time.perf_counter() - start


def main():
    warnings.filterwarnings("ignore", "PYTHONHASHSEED")
    with TemporaryDirectory() as directory, chdir(directory):
        for name, text in FILES.items():
            Path(name).write_text(text)
        real_s = measure_real_run(WORKER_COUNTS[0])
        first_s = measure_simulated_run(WORKER_COUNTS[0])[:2]
        measure_simulated_run(1)  # Preloads the libraries that the first run imported.
        print("workers  CPU s  wall s  virtual s  CPU ms per job")
        best_s = {}
        for worker_count in WORKER_COUNTS:
            rounds = [measure_simulated_run(worker_count) for _ in range(ROUND_COUNT)]
            cpu_s, wall_s, virtual_s = map(min, zip(*rounds, strict=True))
            best_s[worker_count] = cpu_s, wall_s
            job_ms = cpu_s / worker_count / JOBS_PER_WORKER * 1000
            print(f"{worker_count:7} {cpu_s:6.3f} {wall_s:7.3f} {virtual_s:10.1f} {job_ms:15.2f}", flush=True)
    print(f"{WORKER_COUNTS[0]} workers, a producer and a broker take {real_s:.1f} s in real time")
    for name, (cpu_s, wall_s) in (
        ("one more run", best_s[WORKER_COUNTS[0]]),
        ("the first, with imports", first_s),
    ):
        print(f"  {name}: {real_s / cpu_s:.0f} times faster in CPU time, {real_s / wall_s:.0f} in wall time")


if __name__ == "__main__":
    main()
