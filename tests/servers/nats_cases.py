"""nats-py scripts. Each returns its observations, which do not depend on the speed of the machine."""

import asyncio
import json
from datetime import timedelta
from random import Random

import nats
from nats.js.api import ConsumerConfig

TIMEOUT_S = 20
CASES = {}


def register_case(function):
    CASES[function.__name__] = function
    return function


async def run_case(function, url, *arguments):
    client = await nats.connect(url, connect_timeout=TIMEOUT_S)
    try:
        return await function(client, client.jetstream(timeout=TIMEOUT_S), *arguments)
    finally:
        await client.close()


async def capture(awaitable):
    try:
        return await awaitable
    except nats.errors.Error as error:
        return type(error).__name__, getattr(error, "err_code", None)


async def wait_until(predicate):
    async with asyncio.timeout(TIMEOUT_S):
        while not await predicate():
            await asyncio.sleep(0.02)


def describe_message(message):
    meta = message.metadata
    return message.subject, message.data, meta.sequence.stream, meta.sequence.consumer, meta.num_delivered


async def read_messages(subscription, count):
    return [await subscription.next_msg(TIMEOUT_S) for _ in range(count)]


async def drain_messages(client, subscription):
    await client.flush(TIMEOUT_S)
    await client.flush(TIMEOUT_S)  # the first PING may overtake the client's own pending writes
    return await read_messages(subscription, subscription.pending_msgs)


async def get_state(js, name="S"):
    state = (await js.stream_info(name)).state
    return state.messages, state.bytes, state.first_seq, state.last_seq, state.consumer_count


async def fill_stream(js, subjects="a b a c b", **config):
    await js.add_stream(name="S", subjects=["s.>"], **config)
    return [await capture(js.publish(f"s.{name}", b"%d" % n)) for n, name in enumerate(subjects.split(), 1)]


@register_case
async def match_wildcards(client, js):
    subscriptions = [await client.subscribe(each) for each in ("a.b", "a.*", "a.>", "*.b", "*.*.c", "a")]
    for subject in ("a", "a.b", "a.c", "a.b.c", "x.b", "x"):
        await client.publish(subject, b"\xff\r\n" + subject.encode(), headers={"K": "v: 1"})
    return [[(m.subject, m.data, m.headers) for m in await drain_messages(client, s)] for s in subscriptions]


@register_case
async def request_reply(client, js):
    async def respond(message):
        await message.respond(message.data * 2)

    subscription = await client.subscribe("echo", cb=respond)
    replies = [(await client.request("echo", b"x" * size, TIMEOUT_S)).data for size in (0, 3, 400_000)]
    await subscription.drain()
    return replies, await capture(client.request("echo", timeout=TIMEOUT_S))


@register_case
async def share_queue_group(client, js):
    members = [await client.subscribe("job", queue="q") for _ in range(2)]
    plain, limited = await client.subscribe("job"), await client.subscribe("job")
    await limited.unsubscribe(limit=3)
    for number in range(40):
        await client.publish("job", b"%d" % number)
    shares = [[int(m.data) for m in await drain_messages(client, each)] for each in members]
    return sorted(shares[0] + shares[1]), all(shares), plain.pending_msgs, limited.pending_msgs


@register_case
async def manage_streams(client, js):
    receipts = await fill_stream(js)
    config = (await js.stream_info("S")).config
    return [
        receipts,
        (config.retention, config.max_msgs, config.duplicate_window, config.storage, config.discard),
        await capture(js.add_stream(name="S", subjects=["other"])),
        await capture(js.add_stream(name="T", subjects=["s.a"])),
        await capture(js.stream_info("missing")),
        await capture(js.publish("nowhere")),
        await js.find_stream_name_by_subject("s.x"),
        (await js.stream_info("S", subjects_filter="s.*")).state.subjects,
        (await js.update_stream(name="S", subjects=["s.>", "t"], max_msgs=2)).state.messages,
        await js.publish("t"),
        [each.config.name for each in await js.streams_info()],
        (await js.account_info()).streams,
        await js.delete_stream("S"),
        await capture(js.publish("s.a")),
    ]


@register_case
async def enforce_limits(client, js):
    outcomes = []
    for storage in ("file", "memory"):
        for config in (
            {"max_msgs": 3},
            {"max_bytes": 80},
            {"max_msgs_per_subject": 1},
            {"max_msgs": 2, "discard": "new"},
            {"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": True},
            {"retention": "interest"},
        ):
            outcomes.append((await fill_stream(js, storage=storage, **config), await get_state(js)))
            await js.delete_stream("S")
    await fill_stream(js, max_msg_size=2)
    return outcomes, await capture(js.publish("s.a", b"123"))


@register_case
async def check_publish_headers(client, js):
    await fill_stream(js, "a b")
    return [
        await capture(js.publish("s.a", headers={f"Nats-{name}": value}))
        for name, value in (
            ("Msg-Id", "x"), ("Msg-Id", "x"), ("Expected-Last-Msg-Id", "y"), ("Expected-Last-Msg-Id", "x"),
            ("Expected-Last-Sequence", "1"), ("Expected-Last-Sequence", "4"), ("Expected-Stream", "T"),
            ("Expected-Last-Subject-Sequence", "2"), ("Expected-Last-Subject-Sequence", "5"), ("Rollup", "sub"),
        )
    ], await get_state(js)  # fmt: skip


@register_case
async def get_and_purge_messages(client, js):
    await fill_stream(js, "a b a c b a", allow_direct=True)
    messages = [
        await js.get_msg("S", direct=direct, **selector)
        for direct in (False, True)
        for selector in ({"seq": 2}, {"subject": "s.a"}, {"seq": 3, "subject": "s.b", "next": True})
    ]
    outcomes = [[(m.subject, m.seq, m.data) for m in messages], await js.delete_msg("S", 2)]
    outcomes += [await capture(js.get_msg("S", 2, direct=direct)) for direct in (False, True)]
    for options in ({"subject": "s.c"}, {"keep": 2}, {"seq": 6}, {}):
        await js.purge_stream("S", **options)
        outcomes.append(await get_state(js))
    return outcomes


@register_case
async def apply_deliver_policies(client, js):
    await fill_stream(js)
    start_time = (await js.get_msg("S", 1)).time - timedelta(seconds=1)
    subscriptions = [
        await js.subscribe(subject, config=ConsumerConfig(deliver_policy=policy, **options))
        for subject, policy, options in (
            ("s.>", "all", {}), ("s.a", "all", {}), ("s.>", "last", {}), ("s.a", "last", {}), ("s.>", "new", {}),
            ("s.>", "last_per_subject", {}), ("s.>", "by_start_sequence", {"opt_start_seq": 4}),
            ("s.>", "by_start_time", {"opt_start_time": start_time}), ("s.a", "all", {"headers_only": True}),
        )
    ]  # fmt: skip
    outcomes = []
    for subscription in subscriptions:

        async def has_sent_all(subscription=subscription):
            return not (await subscription.consumer_info()).num_pending

        await wait_until(has_sent_all)
    await js.publish("s.a", b"end")
    for subscription in subscriptions:
        outcomes.append([])
        while not outcomes[-1] or outcomes[-1][-1][2] != 6:
            outcomes[-1].append(describe_message(await subscription.next_msg(TIMEOUT_S)))
    return outcomes


@register_case
async def answer_pulled_messages(client, js):
    await fill_stream(js, "a a a a", retention="workqueue")
    subscription = await js.pull_subscribe("s.a", "d")
    first = await subscription.fetch(4, TIMEOUT_S)
    await first[0].ack_sync(TIMEOUT_S)
    await first[1].term()
    await first[2].in_progress()
    await first[3].nak()
    second = await subscription.fetch(1, TIMEOUT_S)
    info = await subscription.consumer_info()
    return [
        [(*describe_message(m), m.metadata.num_pending) for m in first + second],
        (info.num_ack_pending, info.num_pending, info.num_redelivered, info.delivered.consumer_seq),
        (info.config.ack_wait, info.config.max_deliver, info.config.max_ack_pending, info.config.max_waiting),
        await get_state(js),
        await capture(js.add_consumer("S", durable_name="e")),
        await capture(js.add_consumer("S", durable_name="e", filter_subject="s.a")),
        await capture(js.add_consumer("S", durable_name="e", filter_subject="s.b", ack_policy="all")),
        [each.name for each in await js.consumers_info("S")],
        await js.delete_consumer("S", "d"),
        await capture(js.consumer_info("S", "d")),
    ]


@register_case
async def acknowledge_all_with_interest(client, js):
    await fill_stream(js, "", retention="interest")
    subscriptions = [
        await js.pull_subscribe("s.>", name, config=ConsumerConfig(ack_policy="all")) for name in "de"
    ]
    for _ in range(4):
        await js.publish("s.a")
    outcomes = []
    for subscription, index in zip(subscriptions, (2, 1), strict=True):
        messages = [(await subscription.fetch(1, TIMEOUT_S))[0] for _ in range(4)]
        await messages[index].ack_sync(TIMEOUT_S)
        info = await subscription.consumer_info()
        outcomes.append((info.num_ack_pending, info.ack_floor.stream_seq, await get_state(js)))
    return outcomes


@register_case
async def report_pull_statuses(client, js):
    await fill_stream(js, "a")
    await js.add_consumer("S", durable_name="d", max_waiting=1)
    inbox, outcomes = await client.subscribe(client.new_inbox()), []
    for request, count in (
        ({"batch": 2, "no_wait": True}, 2),
        ({"no_wait": True}, 1),
        ({"batch": 3, "expires": 10**7}, 1),
        ({"expires": 60 * 10**9, "idle_heartbeat": 10**8}, 1),
    ):
        await client.publish("$JS.API.CONSUMER.MSG.NEXT.S.d", json.dumps(request).encode(), inbox.subject)
        outcomes.append(
            [(m.data, (m.headers or {}).get("Status")) for m in await read_messages(inbox, count)]
        )
    return outcomes


@register_case
async def redeliver_until_exhausted(client, js):
    await fill_stream(js, "a")
    advisories = await client.subscribe("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
    subscription = await js.subscribe("s.a", durable="d", config=ConsumerConfig(ack_wait=0.1, max_deliver=3))
    messages = await read_messages(subscription, 3)
    advisory = json.loads((await advisories.next_msg(TIMEOUT_S)).data)
    return list(map(describe_message, messages)), [
        advisory[key] for key in ("type", "stream_seq", "deliveries")
    ]


@register_case
async def resume_durable_push_queue(client, js):
    await fill_stream(js, "a a")
    subscription = await js.subscribe("s.a", queue="q", config=ConsumerConfig(max_ack_pending=1))
    first = await subscription.next_msg(TIMEOUT_S)
    info = await subscription.consumer_info()
    await subscription.unsubscribe()
    await first.ack_sync(TIMEOUT_S)
    subscription = await js.subscribe("s.a", queue="q")
    return info.num_pending, info.push_bound, describe_message(await subscription.next_msg(TIMEOUT_S))


@register_case
async def read_ordered_backlog(client, js):
    await fill_stream(js, "")
    for number in range(1200):
        await client.publish("s.a", b"%d" % number)
    subscription = await js.subscribe("s.a", ordered_consumer=True, idle_heartbeat=5)
    return list(map(describe_message, await read_messages(subscription, 1200)))


@register_case
async def delete_inactive_consumer(client, js):
    await fill_stream(js, "a")
    info = await js.add_consumer("S", inactive_threshold=0.1)

    async def is_deleted():
        return not await js.consumers_info("S")

    await wait_until(is_deleted)
    return await capture(js.consumer_info("S", info.name))


@register_case
async def use_bucket(client, js):
    outcomes = []
    for name, direct in (("plain", False), ("direct", True)):
        bucket = await js.create_key_value(bucket=name, history=3, direct=direct)
        outcomes += [await bucket.create("a", b"1"), await capture(bucket.create("a", b"2"))]
        watcher = await bucket.watchall()
        updates = [await watcher.updates(TIMEOUT_S) for _ in range(2)]
        outcomes += [await bucket.update("a", b"2", 1), await capture(bucket.update("a", b"3", 1))]
        outcomes += [
            await bucket.put("b.c", b"4"),
            (await bucket.get("a")).value,
            (await bucket.get("a", 1)).value,
        ]
        await bucket.delete("a")
        outcomes += [await capture(bucket.get("a")), await bucket.keys(), await bucket.create("a", b"5")]
        outcomes.append([(entry.revision, entry.operation) for entry in await bucket.history("a")])
        updates += [await watcher.updates(TIMEOUT_S) for _ in range(4)]
        await bucket.purge("a")
        outcomes += [
            [each and (each.key, each.value, each.operation) for each in updates],
            (await bucket.status()).values,
        ]
        await js.delete_key_value(name)
        outcomes.append(await capture(js.key_value(name)))
    return outcomes


@register_case
async def expire_bucket_key(client, js):
    bucket = await js.create_key_value(bucket="locks", ttl=0.2)
    await bucket.create("lock", b"1")

    async def is_expired():
        return not (await bucket.status()).values

    await wait_until(is_expired)
    return await capture(bucket.get("lock")), await bucket.create("lock", b"2")


@register_case
async def store_object(client, js):
    store = await js.create_object_store("files")
    await store.put("a", bytes(300_000))
    return (await store.get("a")).data == bytes(300_000), [each.size for each in await store.list()]


async def run_random_script(client, js, seed):
    """Mix publishes, purges and deletions on a stream with limits. Then read it back through consumers."""
    rng = Random(seed)
    limits = {"max_msgs": rng.choice([-1, 4, 9]), "max_msgs_per_subject": rng.choice([-1, 2, 3])}
    outcomes = await fill_stream(js, "a", allow_rollup_hdrs=True, **limits)
    for step in range(50):
        subject, sequence = f"s.{rng.choice('abc')}", rng.randint(1, step + 1)
        headers = rng.choice([None, None, {"Nats-Msg-Id": rng.choice("uvwxyz")}, {"Nats-Rollup": "sub"}])
        match rng.choices(["publish", "delete", "purge", "get"], [12, 2, 1, 3])[0]:
            case "publish":
                outcomes.append(await js.publish(subject, b"x" * step, headers=headers))
            case "delete":
                outcomes.append(await capture(js.delete_msg("S", sequence)) is True)
            case "purge":
                await js.purge_stream("S", subject=subject, keep=1)
            case "get":  # not the last by subject: 2.9 finds none after that one was deleted
                outcomes.append(
                    getattr(await capture(js.get_msg("S", sequence, subject, next=True)), "seq", None)
                )
        outcomes.append((await get_state(js))[:2])
    for name in "abc":
        subscription = await js.subscribe(f"s.{name}", ordered_consumer=True)
        count = ((await js.stream_info("S", subjects_filter=">")).state.subjects or {}).get(f"s.{name}", 0)
        outcomes.append(list(map(describe_message, await read_messages(subscription, count))))
    await js.delete_stream("S")
    return outcomes
