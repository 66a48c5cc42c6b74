"""Faults and journal events for the messages of real clients."""

import asyncio
import json
from functools import partial
from unittest.mock import Mock

import nats
import pytest
import redis.asyncio
from nats.js.api import ConsumerConfig
from server_harness import ServerHarness, run_harness

import sim
from sim.journal.context import Actor
from sim.journal.events import AgentCrashed, Delivered, Published, Returned, Settled

BODY = {"n": 1, "text": "work"}


class NatsCore:
    server = "nats"

    async def connect(self, url):
        self.client = await nats.connect(url, allow_reconnect=False, error_cb=self.ignore_error)
        return self

    async def ignore_error(self, error):
        pass

    async def publish(self, subject, data):
        await self.client.publish(subject, data)
        await self.client.flush()

    async def consume(self, subject, handle):
        async for message in (await self.client.subscribe(subject)).messages:
            await handle(message.data)


class NatsPull(NatsCore):
    async def connect(self, url):
        await super().connect(url)
        self.js = self.client.jetstream()
        await self.js.add_stream(name="S", subjects=["jobs", "other", "results"])
        return self

    async def publish(self, subject, data):
        await self.js.publish(subject, data)

    async def consume(self, subject, handle):
        subscription = await self.js.pull_subscribe(subject, subject, config=ConsumerConfig(ack_wait=10))
        while True:
            [message] = await subscription.fetch(1, 1000)
            await handle(message.data)
            await message.ack()


class NatsPush(NatsPull):
    async def consume(self, subject, handle):
        subscription = await self.js.subscribe(subject, durable=subject, config=ConsumerConfig(ack_wait=10))
        async for message in subscription.messages:
            await handle(message.data)
            await message.ack()


class RedisChannel:
    server = "redis"

    async def connect(self, url):
        self.client = redis.asyncio.from_url(url, socket_timeout=None)
        return self

    async def publish(self, subject, data):
        await self.client.publish(subject, data)

    async def consume(self, subject, handle):
        subscriber = self.client.pubsub(ignore_subscribe_messages=True)
        await subscriber.subscribe(subject)
        async for message in subscriber.listen():
            await handle(message["data"])


class RedisList(RedisChannel):
    async def publish(self, subject, data):
        await self.client.rpush(subject, data)

    async def consume(self, subject, handle):
        while True:
            await handle((await self.client.blpop(subject))[1])


class RedisReliableList(RedisList):
    async def consume(self, subject, handle):
        while True:
            if data := await self.client.blmove(subject, f"{subject}:work", 10):
                await handle(data)
                await self.client.lrem(f"{subject}:work", 1, data)
            else:
                await self.client.lmove(f"{subject}:work", subject)


class RedisStream(RedisChannel):
    async def publish(self, subject, data):
        await self.client.xadd(subject, {"data": data})

    async def consume(self, subject, handle):
        if not await self.client.exists(subject):
            await self.client.xgroup_create(subject, "g", mkstream=True)
        while True:
            reply = await self.client.xreadgroup("g", "w", {subject: ">"}, count=1, block=10_000)
            records = reply[0][1] if reply else (await self.client.xautoclaim(subject, "g", "w", 5000))[1]
            for id, fields in records:
                await handle(fields[b"data"])
                await self.client.xack(subject, "g", id)


WITH_ACKS = [NatsPull, NatsPush, RedisReliableList, RedisStream]
WITHOUT_ACKS = [NatsCore, RedisChannel, RedisList]
every_transport = pytest.mark.parametrize("transport", WITH_ACKS + WITHOUT_ACKS)


async def run_team(harness, transport, has_result=False, job_count=1):
    """Publish jobs, and return the (subject, body, second) of each one that a worker processed."""
    processed = []

    async def work(url, subject):
        client = await transport().connect(url)

        async def handle(data):
            processed.append((subject, json.loads(data), round(harness.run.now)))
            await asyncio.sleep(0.1)
            if has_result:
                await client.publish("results", b'{"done": true}')

        await client.consume(subject, handle)

    harness.start_agent("worker", work, "jobs")
    harness.start_agent("bystander", work, "other")
    await asyncio.sleep(1)
    client = await transport().connect(await harness.listen())
    for number in range(job_count):
        await client.publish("jobs", json.dumps(BODY | {"n": number + 1}).encode())
    await asyncio.sleep(100)
    return processed


def run_fault(transport, seed=0, **fault):
    faults = {"f": {k: v for k, v in ({"target": "jobs", "count": 1} | fault).items() if v}} if fault else {}
    harness = run_harness(transport.server, lambda harness: run_team(harness, transport), faults, seed)
    assert harness.list_faults() == ([fault["kind"]] if fault else [])
    return harness


@every_transport
def test_journal_records_message(transport):
    harness = run_fault(transport)
    [published], [delivered], [settled] = map(harness.get_events, (Published, Delivered, Settled))
    assert (published.actor, published.subject, published.body) == ("main", "jobs", BODY)
    assert (delivered.actor, settled.actor, settled.state) == ("worker", "worker", "acked")
    assert harness.events[delivered.cause] is published and harness.events[settled.cause] is delivered


@every_transport
def test_publish_is_caused_by_delivery(transport):
    harness = run_harness(transport.server, lambda harness: run_team(harness, transport, True))
    job, result = harness.get_events(Published)
    assert harness.events[result.cause] is harness.get_events(Delivered)[0]
    assert (result.actor, result.body, result.subjects) == ("worker", {"done": True}, job.subjects)


def test_prefetched_deliveries_cause_publishes_in_order():
    harness = run_harness("nats", lambda harness: run_team(harness, NatsPush, True, job_count=3))
    results = [event for event in harness.get_events(Published) if event.subject == "results"]
    assert [event.subjects for event in results] == [("main-1",), ("main-2",), ("main-3",)]


@every_transport
@pytest.mark.parametrize(
    ("fault", "expected", "states"),
    [
        ({"kind": "malformed", "keep": ["n"]}, [("jobs", {"n": 1}, 1)], ["acked"]),
        ({"kind": "misrouted"}, [("other", BODY, 1)], ["acked"]),
        ({"kind": "duplicate", "after": "3s"}, [("jobs", BODY, 1), ("jobs", BODY, 4)], ["acked"] * 2),
        ({"kind": "delay", "by": "24s"}, [("jobs", BODY, 25)], ["acked"]),
        ({"kind": "orphaned", "count": None}, [], ["unroutable"]),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_message_fault_reaches_client(transport, fault, expected, states):
    harness = run_fault(transport, **fault)
    assert (harness.returned, harness.list_states()) == (expected, states)


@pytest.mark.parametrize("transport", WITH_ACKS)
@pytest.mark.parametrize(
    ("fault", "work_count"),
    [
        ({"kind": "drop"}, 1),
        ({"kind": "drop", "what": "ack"}, 2),
        ({"kind": "crash", "when": "before_work"}, 1),
        ({"kind": "crash", "when": "after_work"}, 2),
    ],
    ids=str,
)
def test_unacknowledged_message_is_redelivered(transport, fault, work_count):
    harness = run_fault(transport, **fault)
    assert len(harness.returned) == work_count and harness.returned[-1][2] >= 10
    assert harness.list_states() == ["acked"] and len(harness.get_events(Returned)) == 1
    assert len(harness.get_events(AgentCrashed)) == (fault["kind"] == "crash")


@pytest.mark.parametrize("transport", WITHOUT_ACKS)
@pytest.mark.parametrize(("kind", "state"), [("drop", "dropped"), ("crash", "lost")])
def test_message_without_ack_is_lost(transport, kind, state):
    harness = run_fault(transport, kind=kind)
    assert (harness.returned, harness.list_states()) == ([], [state])


@pytest.mark.parametrize("transport", WITHOUT_ACKS)
def test_crash_after_work_without_ack_prevents_next_publish(transport):
    faults = {"f": {"kind": "crash", "when": "after_work", "agent": "worker"}}
    harness = run_harness(transport.server, lambda harness: run_team(harness, transport, True), faults)
    assert (
        len(harness.returned)
        == len(harness.get_events(Published))
        == len(harness.get_events(AgentCrashed))
        == 1
    )


@every_transport
def test_same_seed_gives_same_digest(transport):
    faults = {kind: {"kind": kind, "rate": 0.3} for kind in ("drop", "duplicate", "crash")}
    digests = [
        run_harness(
            transport.server, lambda harness: run_team(harness, transport, True, 10), faults, seed
        ).result.digest
        for seed in (1, 1, 2)
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("by", "states"), [("producer", ["pending", "duplicate"]), ("broker", ["pending"] * 2)]
)
def test_stream_deduplicates_only_producer_copy(by, states):
    async def publish(harness):
        client = await NatsPull().connect(await harness.listen())
        await client.js.publish("jobs", headers={"Nats-Msg-Id": "a", "Correlation-Id": "order-7"})
        await asyncio.sleep(1)

    harness = run_harness("nats", publish, {"f": {"kind": "duplicate", "by": by, "target": "order-7"}})
    assert harness.list_states() == states


def test_ordered_consumer_recovers_dropped_delivery():
    async def read(harness):
        client = await NatsPull().connect(await harness.listen())
        for data in (b"1", b"2", b"3"):
            await client.publish("jobs", data)
        subscription = await client.js.subscribe("jobs", ordered_consumer=True)
        return [(await subscription.next_msg(60)).data for _ in range(3)]

    harness = run_harness("nats", read, {"f": {"kind": "drop", "skip": 1}})
    assert (harness.returned, harness.list_faults()) == ([b"1", b"2", b"3"], ["drop"])


def test_faults_ignore_protocol_traffic():
    async def use_bucket(harness):
        client = await NatsPull().connect(await harness.listen())
        bucket = await client.js.create_key_value(bucket="b")
        await bucket.put("key", b"{}")
        return await bucket.keys()

    faults = {kind: {"kind": kind, "target": "*"} for kind in ("drop", "malformed", "orphaned", "delay")}
    harness = run_harness("nats", use_bucket, faults)
    assert harness.returned == ["key"]
    assert not harness.get_events(Published | Delivered | Settled) and not harness.list_faults()


async def check_nats_team(run):
    processed = await run_team(ServerHarness(run, "nats"), NatsPull)
    run.check("processed_once", len(processed) <= 1)


async def check_redis_team(run):
    processed = await run_team(ServerHarness(run, "redis"), RedisStream)
    run.check("processed_once", len(processed) <= 1)


@pytest.mark.parametrize("main", [check_nats_team, check_redis_team])
def test_hunt_finds_crash_between_work_and_ack(main):
    [failure] = sim.hunt(main, kinds=["crash"], checks=["processed_once"], runs=60).failures
    assert [event.agent for event in failure.result.of(AgentCrashed)] == ["worker"]
    assert [event.attempt for event in failure.result.of(Delivered)] == [1, 2]


def test_trimmed_queue_drops_messages_and_data_list_does_not():
    async def trim(harness):
        client = (await RedisList().connect(await harness.listen())).client
        await client.lpop("queue")
        for key in ("queue", "data"):
            await client.rpush(key, 1, 2, 3)
            await client.ltrim(key, 1, -1)
        await client.lpop("queue")

    assert run_harness("redis", trim).list_states() == ["dropped", "acked", "pending"]


@pytest.mark.parametrize("seed", range(5))
def test_random_faults_settle_each_delivery_once(seed):
    kinds = ("drop", "duplicate", "crash", "delay", "misrouted")
    faults = {kind: {"kind": kind, "rate": 0.2} for kind in kinds}
    faults["late"] = {"kind": "crash", "when": "after_work", "rate": 0.2}
    for transport in WITH_ACKS + WITHOUT_ACKS:
        harness = run_harness(
            transport.server, partial(run_team, transport=transport, job_count=20), faults, seed
        )
        ends = sorted(event.message for event in harness.get_events(Settled))
        assert ends == [event.message for event in harness.get_events(Published)], transport


@pytest.mark.parametrize("transport", WITH_ACKS)
def test_crash_during_call_follows_delivery(transport):
    async def run_steps(harness):
        async def work(url):
            client = await transport().connect(url)
            await client.consume("jobs", lambda data: harness.run.ask("solver", "task", str))

        harness.start_agent("worker", work)
        await asyncio.sleep(1)
        await (await transport().connect(await harness.listen())).publish("jobs", b"{}")
        await asyncio.sleep(100)

    faults = {"f": {"kind": "crash", "when": "during_call", "target": "jobs", "count": 1}}
    harness = run_harness(transport.server, run_steps, faults, overrides={"roles.solver.prompt": "Solve."})
    assert [event.attempt for event in harness.get_events(Delivered)] == [1, 2]
    assert (harness.list_faults(), harness.list_states()) == (["crash"], ["acked"])


@pytest.mark.parametrize(("name", "data"), [("nats", b"PUB a 1\r\n1\r\n"), ("redis", b"RPUSH a 1\r\n")])
def test_server_executes_bytes_sent_before_crash(name, data):
    async def run_steps(harness):
        actor, connection = Actor("service"), harness.factory()
        connection.connection_made(Mock(get_extra_info={"sim_actor": actor}.get))
        actor.kill()
        connection.data_received(data)

    [event] = run_harness(name, run_steps).get_events(Published)
    assert (event.actor, event.body) == ("service", 1)


@pytest.mark.parametrize("transport", WITHOUT_ACKS)
@pytest.mark.parametrize(
    ("crash_at", "has_result", "expected_state"),
    [("1.05s", True, "lost"), ("5s", True, "acked"), ("50s", False, "acked")],
)
def test_crash_loses_unfinished_delivery_without_ack(transport, crash_at, has_result, expected_state):
    faults = {"crash": {"agent": "worker", "at": crash_at}}
    harness = run_harness(transport.server, lambda harness: run_team(harness, transport, has_result), faults)
    [settled] = [event for event in harness.get_events(Settled) if event.message == 1]
    assert settled.state == expected_state
    assert isinstance(harness.events[settled.cause], AgentCrashed) == (expected_state == "lost")


def test_next_pop_confirms_previous_delivery():
    faults = {"crash": {"agent": "worker", "at": "1.15s"}}
    harness = run_harness("redis", lambda harness: run_team(harness, RedisList, job_count=3), faults)
    assert harness.list_states() == ["acked", "lost", "acked"]


@pytest.mark.parametrize("has_correlation", [True, False])
def test_concurrent_handlers_cause_their_own_publishes(has_correlation):
    durations = {"first": 2, "second": 1, "third": 3}

    async def work(url):
        client = await nats.connect(url)

        async def handle(message):
            await asyncio.sleep(durations[message.subject])
            data = b"{}" if has_correlation else message.data
            await client.publish(f"results.{message.subject}", data, headers=message.headers)

        for name in durations:
            await client.subscribe(name, cb=handle)
        await asyncio.sleep(10)

    async def run_handlers(harness):
        harness.start_agent("worker", work)
        client = await nats.connect(await harness.listen())
        await asyncio.sleep(1)
        for name in durations:
            headers = {"Correlation-Id": name} if has_correlation else None
            await client.publish(name, json.dumps({"name": name}).encode(), headers=headers)
        await asyncio.sleep(5)

    harness = run_harness("nats", run_handlers)
    results = harness.get_events(Published)[3:]
    assert [(event.subject, harness.events[event.cause].message) for event in results] == [
        ("results.second", 2),
        ("results.first", 1),
        ("results.third", 3),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_misrouted_prefers_sibling_subject(seed):
    async def publish(harness):
        client = await nats.connect(await harness.listen())
        for subject in ("results", "logs.a", "jobs.a", "jobs.b", "audit"):
            await client.subscribe(subject)
        await client.publish("jobs.a")
        await client.flush()

    [published] = run_harness("nats", publish, {"misrouted": {}}, seed).get_events(Published)
    assert published.subject == "jobs.b"
