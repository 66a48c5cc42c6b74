"""The broker's time and memory per message as runs grow, in messages and in subjects and groups.

    python benchmarks/bus.py

Each size gets a process of its own. A message is published, carried, delivered and acked, with three events
in the journal. The baseline is the same traffic through bare `asyncio.Queue`s on the same loop, with the same
sleeps and a timer for transit, but no leases, copies or journal.
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import time

import sim
from sim.bus import Broker
from sim.bus.settings import BusSettings
from sim.faults.injector import Injector
from sim.journal import Journal

MESSAGES_PER_SECOND = 100


def make_body(number):
    return {"service": "bookings-api", "category": "no-timeout", "number": number}


async def run_broker(messages, groups):
    loop = asyncio.get_running_loop()
    journal = Journal(loop)
    bus = Broker(BusSettings(), 0, journal, Injector({}, None, 0, journal, loop), loop)
    handled_count = 0

    async def consume(group):
        nonlocal handled_count
        async for delivery in bus.subscribe(f"risk.{group}.*", f"audit.{group}", group=str(group)):
            handled_count += "number" in delivery.body
            delivery.ack()

    consumers = [asyncio.create_task(consume(group)) for group in range(groups)]
    for number in range(messages):
        bus.publish(f"risk.{number % groups}.{number % 4}", make_body(number))
        if number % MESSAGES_PER_SECOND == MESSAGES_PER_SECOND - 1:
            await asyncio.sleep(1)
    await bus.quiet()
    bus.close()
    for consumer in consumers:
        consumer.cancel()
    return handled_count


async def run_queues(messages, groups):
    loop = asyncio.get_running_loop()
    queues = [asyncio.Queue() for _ in range(groups)]
    handled_count = 0

    async def consume(queue):
        nonlocal handled_count
        while True:
            item = await queue.get()
            handled_count += "number" in item

    consumers = [asyncio.create_task(consume(queue)) for queue in queues]
    for number in range(messages):
        loop.call_later(number % 50 / 1000, queues[number % groups].put_nowait, make_body(number))
        if number % MESSAGES_PER_SECOND == MESSAGES_PER_SECOND - 1:
            await asyncio.sleep(1)
    await asyncio.sleep(1)
    for consumer in consumers:
        consumer.cancel()
    return handled_count


def get_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_size(messages, groups):
    def measure_cost_us(workload):
        started = time.process_time()
        assert sim.run(lambda: workload(messages, groups)) == messages
        return (time.process_time() - started) * 1e6 / messages

    sim.run(lambda: run_broker(MESSAGES_PER_SECOND, 1))
    before = get_peak_bytes()
    queues_us, broker_us = measure_cost_us(run_queues), measure_cost_us(run_broker)
    return broker_us, queues_us, (get_peak_bytes() - before) / messages


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=1_000_000, help="the largest run")
    parser.add_argument("--measure", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_size(*options.measure)))
        return
    max_messages, first_us = options.messages, None
    print(" messages  groups  us/message  x first row  x bare queues  bytes/message")
    for messages, groups in (
        (max_messages // 100, 6),
        (max_messages // 10, 6),
        (max_messages, 6),
        (max_messages // 10, 6000),
    ):
        command = [sys.executable, __file__, "--measure", str(messages), str(groups)]
        broker_us, queues_us, size = json.loads(subprocess.check_output(command))
        first_us = first_us or broker_us
        ratios = f"{broker_us / first_us:12.2f} {broker_us / queues_us:14.1f}"
        print(f"{messages:9,} {groups:7,} {broker_us:11.1f} {ratios} {size:14,.0f}", flush=True)


if __name__ == "__main__":
    main()
