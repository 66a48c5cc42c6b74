"""Unsupported features, malformed input and exact timing."""

import asyncio
from urllib.parse import urlsplit

import nats
import pytest
import redis.asyncio
from nats.js.api import RePublish
from server_harness import run_client, run_harness

from sim.errors import BadInput
from sim.servers import import_server


def exchange_bytes(name, data, chunk_size):
    async def send(url):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        if name == "nats":
            await reader.readline()
        for offset in range(0, len(data), chunk_size):
            writer.write(data[offset : offset + chunk_size])
            await asyncio.sleep(0.001)
        await asyncio.sleep(1)
        return await reader.read(1000)

    return run_client(name, send)


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("nats", b"sub a 1\r\nPUB a r 2\r\nhi\r\nPING\r\n", b"MSG a 1 r 2\r\nhi\r\nPONG\r\n"),
        ("nats", b'CONNECT {"verbose":true,"echo":false}\r\nSUB a 1\r\nPUB a 0\r\n\r\n', b"+OK\r\n" * 3),
        ("nats", b"SUB a..b 1\r\n", b"-ERR 'Invalid Subject'\r\n"),
        ("nats", b"RMSG a\n", b"-ERR 'Unknown Protocol Operation RMSG'\r\n"),
        ("nats", b"PUB a x\n", b"-ERR 'Invalid Publish Arguments'\r\n"),
        ("nats", b"PUB a 9999999\n", b"-ERR 'Maximum Payload Violation'\r\n"),
        ("redis", b"PING\r\n*2\r\n$4\r\nECHO\r\n$2\r\n\r\n\r\n", b"+PONG\r\n$2\r\n\r\n\r\n"),
        ("redis", b"BLPOP q 0.1\r\nPING\r\n", b"$-1\r\n+PONG\r\n"),
        ("redis", b"*x\n", b"-ERR Protocol error: invalid multibulk length\r\n"),
        ("redis", b"HELLO 4\r\n", b"-NOPROTO unsupported protocol version\r\n"),
    ],
)
def test_server_parses_bytes(name, data, expected, chunk_size):
    assert exchange_bytes(name, data, chunk_size) == expected


@pytest.mark.parametrize(
    ("call", "feature"),
    [
        (lambda js: js.add_stream(name="T", republish=RePublish(src="a", dest="b")), "republish"),
        (lambda js: js.add_consumer("S", rate_limit_bps=1), "rate_limit_bps"),
        (lambda js: js.add_consumer("S", replay_policy="original"), "replay_policy"),
        (lambda js: js.pause_consumer("S", "d", "2030-01-01T00:00:00Z"), "CONSUMER.PAUSE"),
        (lambda js: js.publish("S", msg_ttl=5), "Nats-TTL"),
    ],
)
def test_nats_names_unsupported_feature(call, feature):
    async def use_feature(url):
        js = (await nats.connect(url)).jetstream()
        await js.add_stream(name="S")
        await call(js)

    with pytest.raises(nats.js.errors.BadRequestError, match=feature):
        run_client("nats", use_feature)


@pytest.mark.parametrize("command", ["MONITOR", "CLIENT PAUSE 10", "CLIENT TRACKING ON"])
def test_redis_names_unsupported_command(command):
    with pytest.raises(redis.ResponseError, match="(?i)" + command.split()[:2][-1]):
        run_client("redis", lambda url: redis.asyncio.from_url(url).execute_command(*command.split()))


def test_import_server_rejects_unknown_name():
    with pytest.raises(BadInput, match="kafka"):
        import_server("kafka")


def test_blocking_client_waits_for_lock_on_virtual_clock():
    def acquire_twice(url):
        client = redis.from_url(url)
        return client.lock("lock", timeout=3600).acquire() and client.lock("lock", sleep=7).acquire()

    async def measure(harness):
        return await asyncio.to_thread(acquire_twice, await harness.listen()), round(harness.run.now)

    assert run_harness("redis", measure).returned == (True, 3605)


def test_disconnected_client_stops_blocking():
    async def disconnect(url):
        client = redis.asyncio.from_url(url)
        task = asyncio.create_task(client.blpop("q"))
        await asyncio.sleep(1)
        task.cancel()
        await asyncio.sleep(1)
        await client.rpush("q", "a")
        return await client.llen("q")

    assert run_client("redis", disconnect) == 1
