"""Runs one script against the simulated broker and a real JetStream server.

A script is a list of steps. Time passes only in `wait`, in whole ticks, and every lease, delay and window
is a whole number of ticks and a half. So each step is half a tick away from any deadline.
"""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import count

import nats
from bus_harness import run_script
from nats.js.api import AckPolicy, ConsumerConfig, StorageType

from sim.bus.settings import PRESETS
from sim.journal.context import Actor, current_actor
from sim.journal.events import Settled

REPLY_TIMEOUT_S = 30  # for a reply from the server


@dataclass
class Case:
    steps: list
    lease: float = 1.5
    backoff: tuple = ()
    max_deliveries: int | None = None
    max_pending: int | None = None
    dedup_window: float | None = None


@dataclass
class Outcome:
    takes: list = field(default_factory=list)  # for each `take`, its (message, attempt) pairs
    ends: dict = field(default_factory=dict)  # messages are numbered from 1, as they are published


async def run_case(case, backend, tick_s):
    """Steps: publish ID; take WORKER [LIMIT]; ack, nak, decline or extend MESSAGE ATTEMPT; crash WORKER; wait."""
    loop = asyncio.get_running_loop()
    outcome, handles, numbers, deadline = Outcome(), {}, count(1), loop.time()
    for verb, *args in case.steps:
        if verb == "wait":
            deadline += args[0] * tick_s
            await asyncio.sleep(deadline - loop.time())
        elif verb == "publish":
            await backend.publish(next(numbers), args[0])
        elif verb == "take":
            worker, limit = (*args, None)[:2]
            deliveries = []
            while len(deliveries) != limit and (received := await backend.take(worker)):
                key, handle = received
                handles[key] = (worker, handle)
                deliveries.append(key)
            # Leases that end in the same tick end microseconds apart, so their order is arbitrary.
            outcome.takes.append(sorted(deliveries))
        elif verb == "crash":
            handles = {key: entry for key, entry in handles.items() if entry[0] != args[0]}
            await backend.crash_worker(args[0])
        elif (key := tuple(args[:2])) in handles:
            worker, handle = handles[key] if verb == "extend" else handles.pop(key)
            await backend.send_answer(worker, handle, verb, *(ticks * tick_s for ticks in args[2:]))
    return outcome


class SimulatedBackend:
    def __init__(self, bus):
        self.bus = bus
        self.workers = {}
        bus.subscribe("job", group="g")

    async def publish(self, number, id):
        self.bus.publish("job", number, id=id)
        await asyncio.sleep(0.002)

    async def take(self, worker):
        current_actor.set(self.workers.setdefault(worker, Actor(worker)))
        try:
            async with asyncio.timeout(0.001):
                delivery = await self.bus.subscribe(group="g").next()
        except TimeoutError:
            return None
        finally:
            current_actor.set(Actor("main"))
        return (delivery.body, delivery.attempt), delivery

    async def send_answer(self, worker, delivery, verb, *delay_s):
        getattr(delivery, verb)(*(("", *delay_s) if delay_s else ()))

    async def crash_worker(self, worker):
        self.workers.pop(worker, Actor(worker)).kill()


def run_simulated(case, **changes):
    async def run_steps(harness):
        harness.outcome = await run_case(case, SimulatedBackend(harness.bus), tick_s=1)
        harness.bus.close()

    settings = {name: value for name, value in vars(case).items() if value and name != "steps"}
    harness = run_script(run_steps, **(PRESETS["jetstream"] | settings | changes))
    harness.outcome.ends = {end.message: end.state for end in harness.get_events(Settled)}
    return harness.outcome


class JetStreamBackend:
    """Each worker has a connection of its own. End states come from the server's own reports."""

    names = count()

    def __init__(self, url, client):
        self.url = url
        self.client = client
        self.name = f"case{next(self.names)}"
        self.workers = {}
        self.numbers = {}  # by sequence in the stream
        self.ends = {}

    async def create(self, case, tick_s):
        js = self.client.jetstream(timeout=REPLY_TIMEOUT_S)
        self.pull_ns = round(tick_s * 1e9 / 40)
        window = {"duplicate_window": case.dedup_window * tick_s} if case.dedup_window else {}
        await js.add_stream(name=self.name, subjects=[self.name], storage=StorageType.MEMORY, **window)
        config = ConsumerConfig(
            durable_name="g",
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=case.lease * tick_s,
            backoff=[ticks * tick_s for ticks in case.backoff] or None,
            max_deliver=case.max_deliveries,
            max_ack_pending=case.max_pending,
            sample_freq="100%",
        )
        await js.add_consumer(self.name, config)
        self.reports = await self.client.subscribe(f"$JS.EVENT.*.CONSUMER.*.{self.name}.g")
        for worker in {args[0] for verb, *args in case.steps if verb == "take"}:
            await self.get_connection(worker)

    async def get_connection(self, worker):
        if worker not in self.workers:
            self.workers[worker] = await nats.connect(self.url, connect_timeout=REPLY_TIMEOUT_S)
        return self.workers[worker]

    async def publish(self, number, id):
        receipt = await self.client.jetstream().publish(
            self.name, str(number).encode(), timeout=REPLY_TIMEOUT_S, headers={"Nats-Msg-Id": id}
        )
        if receipt.duplicate:
            self.ends[number] = "duplicate"
        else:
            self.numbers[receipt.seq] = number

    async def take(self, worker):
        client = await self.get_connection(worker)
        inbox = await client.subscribe(client.new_inbox(), max_msgs=1)
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{self.name}.g"
        await client.publish(
            pull, json.dumps({"batch": 1, "expires": self.pull_ns}).encode(), reply=inbox.subject
        )
        message = await inbox.next_msg(REPLY_TIMEOUT_S)
        if not message.data:  # a status: no message is available
            return None
        return (int(message.data), message.metadata.num_delivered), message.reply

    async def send_answer(self, worker, reply, verb, *delay_s):
        command = {"ack": "+ACK", "nak": "-NAK", "decline": "+TERM", "extend": "+WPI"}[verb]
        if delay_s:
            command += " " + json.dumps({"delay": round(delay_s[0] * 1e9)})
        await self.workers[worker].request(reply, command.encode(), timeout=REPLY_TIMEOUT_S)

    async def crash_worker(self, worker):
        if worker in self.workers:
            await self.workers.pop(worker).close()

    async def finish(self):
        states = {"ACK": "acked", "MSG_TERMINATED": "declined", "MAX_DELIVERIES": "exhausted"}
        await self.client.flush(REPLY_TIMEOUT_S)
        while self.reports.pending_msgs:
            report = await self.reports.next_msg()
            if state := states.get(report.subject.split(".")[4]):
                self.ends.setdefault(self.numbers[json.loads(report.data)["stream_seq"]], state)
        for worker in list(self.workers):
            await self.crash_worker(worker)
        return dict.fromkeys(self.numbers.values(), "pending") | self.ends


async def run_on_jetstream(cases, url, tick_s):
    """Run `cases` concurrently, with their starts spread over one tick."""
    client = await nats.connect(url, connect_timeout=REPLY_TIMEOUT_S)
    backends = [JetStreamBackend(url, client) for _ in cases]
    for case, backend in zip(cases, backends, strict=True):
        await backend.create(case, tick_s)

    async def run_one(index):
        await asyncio.sleep(tick_s * index / len(cases))
        try:
            outcome = await run_case(cases[index], backends[index], tick_s)
        except TimeoutError as error:  # it equals no outcome, so the case is run again more slowly
            await backends[index].finish()
            return error
        # The server sends its reports in the background. Half a tick would race with the end of a lease.
        await asyncio.sleep(tick_s / 4)
        outcome.ends = await backends[index].finish()
        return outcome

    outcomes = await asyncio.gather(*map(run_one, range(len(cases))))
    await client.close()
    return outcomes
