"""redis-py scripts. Each returns its observations, which do not depend on the speed of the machine."""

import asyncio
from random import Random

import redis.asyncio
from redis.exceptions import RedisError

TIMEOUT_S = 20
CASES = {}


def register_case(function):
    CASES[function.__name__] = function
    return function


async def run_case(function, url, protocol, *arguments):
    async with redis.asyncio.from_url(url, protocol=protocol, socket_timeout=TIMEOUT_S) as client:
        await client.flushall()
        return await function(client, *arguments)


async def capture(awaitable):
    try:
        return await awaitable
    except RedisError as error:
        return type(error).__name__


async def start_blocked(client, awaitable):
    async def count_blocked():
        return (await client.info("clients"))["blocked_clients"]

    count = await count_blocked()
    task = asyncio.ensure_future(awaitable)
    async with asyncio.timeout(TIMEOUT_S):
        while await count_blocked() == count:
            await asyncio.sleep(0.01)
    return task


@register_case
async def use_data_types(client):
    return [
        await client.set("s", b"\xff\r\n" * 100_000), len(await client.get("s")), await client.get("missing"),
        await client.incrbyfloat("f", 1.5), await capture(client.incr("s")), await capture(client.lpush("s", 1)),
        await client.hset("h", mapping={"a": 1, "b": 2}), await client.hgetall("h"), await client.type("h"),
        await client.sadd("set", 1, 2), await client.smembers("set"), await client.zadd("z", {"a": 1.5, "b": 2}),
        await client.zrange("z", 0, -1, withscores=True), await client.zscore("z", "a"), await client.ping(),
        sorted(await client.keys()), await capture(client.execute_command("NOSUCH")), await client.bzpopmin("z"),
    ]  # fmt: skip


@register_case
async def expire_keys(client):
    await client.set("short", 1, px=30)
    await client.set("long", 1, ex=1000)
    await asyncio.sleep(0.1)
    return await client.get("short"), 900 < await client.ttl("long") <= 1000, await client.persist("long")


@register_case
async def notify_expiry(client):
    await client.config_set("notify-keyspace-events", "Ex")
    async with client.pubsub() as subscriber:
        await subscriber.subscribe("__keyevent@0__:expired")
        await subscriber.get_message(timeout=TIMEOUT_S)
        await client.set("key", 1, px=30)
        message = await subscriber.get_message(timeout=TIMEOUT_S)
    await client.config_set("notify-keyspace-events", "")
    return message


@register_case
async def block_on_lists(client):
    outcomes = [await client.blpop("q", 0.02), await client.blmove("q", "work", 0.02)]
    first = await start_blocked(client, client.blpop(["other", "q"], 0))
    second = await start_blocked(client, client.blmove("q", "work", 0))
    third = await start_blocked(client, client.brpop("work", 0))
    outcomes += [await client.rpush("q", "a", "b", "c"), await first, await second, await third]
    outcomes += [await client.brpoplpush("q", "work", 1), await client.lrem("work", 1, "c")]
    return [*outcomes, await client.keys(), await client.lpushx("q", "d")]


@register_case
async def publish_to_subscribers(client):
    async with client.pubsub() as subscriber:
        await subscriber.subscribe("a")
        await subscriber.psubscribe("a*")
        messages = [await subscriber.get_message(timeout=TIMEOUT_S) for _ in range(2)]
        counts = [await client.publish(channel, channel) for channel in ("a", "ab", "b")]
        await subscriber.unsubscribe("a")
        await subscriber.ping()
        return counts, messages + [await subscriber.get_message(timeout=TIMEOUT_S) for _ in range(5)]


@register_case
async def run_transactions(client):
    async with client.pipeline() as pipeline:
        pipeline.incr("n").rpush("q", 1).blpop("empty", 0).xadd("s", {"a": 1}, "1-1").lpush("n", 1).hgetall(
            "h"
        )
        replies = [
            type(each) if isinstance(each, Exception) else each for each in await pipeline.execute(False)
        ]
        await pipeline.watch("q")
        await client.rpush("q", 2)
        pipeline.multi()
        return replies, await capture(pipeline.incr("n").execute()), await client.get("n")


@register_case
async def use_locks_and_scripts(client):
    first, second = client.lock("lock", timeout=100), client.lock("lock", timeout=0.05, blocking=False)
    outcomes = [await first.acquire(), await second.acquire(), await first.extend(5), await first.release()]
    outcomes += [await second.acquire(), await first.acquire(), await capture(second.release())]
    script = "redis.call('rpush', KEYS[1], 'a', 'b') return {redis.call('lpop', KEYS[1]), 1.5, false}"
    return [*outcomes, await client.eval(script, 1, "q"), await capture(client.eval("error('x')", 0))]


@register_case
async def read_consumer_group(client):
    outcomes = [
        await client.xgroup_create("s", "g", mkstream=True),
        await capture(client.xgroup_create("s", "g")),
    ]
    outcomes.append(await client.xreadgroup("g", "a", {"s": ">"}, block=20))
    member = await start_blocked(client, client.xreadgroup("g", "a", {"s": ">"}, block=0))
    await client.xadd("s", {"n": 1}, "1-0")
    outcomes.append(await member)
    for number in (2, 3):
        await client.xadd("s", {"n": number, "text": b"\xff"}, f"{number}-0")
    return [
        *outcomes,
        await capture(client.xadd("s", {"n": 0}, "1-0")),
        await client.xreadgroup("g", "a", {"s": ">"}),
        await client.xack("s", "g", "1-0", "9-0"),
        await client.xpending("s", "g"),
        await client.xautoclaim("s", "g", "b", 10**6),
        await client.xautoclaim("s", "g", "b", 0, count=1),
        await client.xclaim("s", "g", "b", 0, ["3-0"], justid=True),
        await client.xreadgroup("g", "b", {"s": "0"}),
        [
            (each["consumer"], each["times_delivered"])
            for each in await client.xpending_range("s", "g", "-", "+", 9)
        ],
        await client.xinfo_groups("s"),
        await client.xgroup_destroy("s", "g"),
        await capture(client.xreadgroup("g", "a", {"s": ">"})),
    ]


@register_case
async def follow_stream(client):
    await client.xadd("s", {"n": 0}, "1-0")
    reader = await start_blocked(client, client.xread({"s": "$"}, block=0))
    await client.xadd("s", {"n": 1}, "2-0")
    return await reader, await client.xread({"s": "0"}, count=1), await client.xread({"t": "$"}, block=10)


async def run_random_script(client, seed):
    rng, outcomes = Random(seed), []
    for group in "gh":
        await client.xgroup_create("s", group, mkstream=True)
    for step in range(1, 150):
        key, other, group, consumer = rng.choice("pq"), rng.choice("pq"), rng.choice("gh"), rng.choice("ab")
        id, value = f"{rng.randint(1, step)}-0", rng.choice("xyz")
        command = rng.choice([
            *[f"XADD s {step}-0 n {value}"] * 4, f"XREADGROUP GROUP {group} {consumer} COUNT 2 STREAMS s >",
            f"XREADGROUP GROUP {group} {consumer} STREAMS s 0", f"XACK s {group} {id} {step - 5 if step > 5 else 1}-0",
            f"XCLAIM s {group} {consumer} 0 {id}", f"XAUTOCLAIM s {group} {consumer} 0 {id} COUNT 2",
            f"XREAD COUNT 2 STREAMS s {id}", f"XDEL s {id}", "XLEN s", f"XPENDING s {group}",
            f"RPUSH {key} {value} {step}", f"LPUSH {key} {value}", f"LPOP {key}", f"RPOP {key} 2",
            f"LMOVE {key} {other} LEFT RIGHT", f"LREM {key} 1 {value}", f"LRANGE {key} 0 -1",
            f"LMPOP 2 {key} {other} LEFT COUNT 2", f"LTRIM {key} 0 2", f"PUBLISH {key} {value}",
        ])  # fmt: skip
        outcomes.append((command, await capture(client.execute_command(*command.split()))))
    return outcomes
