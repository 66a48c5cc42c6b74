"""Plain HTTP through the simulated network."""

import asyncio
import socket
import ssl
import uuid

import httpx
import pytest
import requests
import trustme
from http_server import BINARY, TOKEN
from tool_harness import record, record_live, replay, simulate

import sim
from sim.journal.events import OutsideCall, RequestSent


def build_main(server, function):
    async def main(run):
        async with httpx.AsyncClient(base_url=server.url, follow_redirects=True) as client:
            return await function(client, run)

    return main


def record_and_replay(server, path, function):
    """Return the value of `function(client, run)`, which must be equal when the server is stopped."""
    recording = record_live(build_main(server, function), path)
    server.stop()
    replayed = replay(build_main(server, function), path)
    assert (replayed.value, replayed.run.digest) == (recording.value, recording.run.digest)
    return recording.value


@pytest.mark.parametrize(
    ("method", "url", "expected"),
    [
        ("GET", "/gzip", (200, b"text " * 100, None)),
        ("GET", "/binary", (200, BINARY, "1024")),
        ("HEAD", "/binary", (200, b"", "1024")),
        ("GET", "/status/302", (200, b"0", "1")),
        ("POST", "/status/503", (503, b'{"detail": "error"}', "19")),
        ("GET", "/stream/3", (200, b"0\n1\n2\n", None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_response_round_trip(server, path, method, url, expected):
    async def send_request(client, run):
        response = await client.request(method, url)
        return response.status_code, response.content, response.headers.get("content-length")

    assert record_and_replay(server, path, send_request) == expected


def test_stream_keeps_timing_and_can_be_left_early(server, path):
    async def read_stream(client, run):
        times = []
        async with client.stream("GET", "/stream/100000") as response:
            async for _ in response.aiter_lines():
                times.append(run.now)
                if len(times) == 5:
                    break
        return times

    times = record_and_replay(server, path, read_stream)
    assert times[-1] > times[0]


def test_concurrent_requests_finish_in_recorded_order(server, path):
    async def send_requests(client, run):
        requests = [client.get(f"/delay/{seconds}") for seconds in (0.6, 0, 0.3)]
        return [(await response).text for response in asyncio.as_completed(requests)]

    assert record_and_replay(server, path, send_requests) == ["0", "0.3", "0.6"]


def test_connection_errors_keep_their_class(server, path):
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    urls = (f"http://127.0.0.1:{closed.getsockname()[1]}/", "/cut", "/delay/0.5")

    async def send_requests(client, run):
        names = []
        for url in urls:
            with pytest.raises(httpx.TransportError) as failure:
                await client.get(url, timeout=0.1 if "delay" in url else 30)
            names.append(type(failure.value).__name__)
        return names

    with closed:
        connect, cut, delay = record_and_replay(server, path, send_requests)
    assert (connect, delay) == ("ConnectError", "ReadTimeout")
    assert cut in ("ReadError", "RemoteProtocolError")


def test_issued_credentials_work_live_and_are_not_stored(server, path):
    async def log_in(client, run):
        token = (await client.post("/login", data={"password": "dummy-form-0123"})).json()["access_token"]
        return (await client.get("/private", headers={"Authorization": f"Bearer {token}"})).text

    assert record_and_replay(server, path, log_in) == "True"
    assert TOKEN not in path.read_text() and "dummy-form" not in path.read_text()


def test_key_ignores_volatile_parts_and_covers_others(server, path):
    def build_upload(tenant, content):
        async def upload_file(client, run):
            headers = {
                "X-Request-Id": str(uuid.uuid4()),
                "Idempotency-Key": str(uuid.uuid4()),
                "X-Tenant": tenant,
            }
            return (await client.post("/upload", files={"file": ("a.bin", content)}, headers=headers)).text

        return build_main(server, upload_file)

    expected = record(build_upload("a", BINARY), path, draws=1).value
    assert replay(build_upload("a", BINARY), path, draws=1, seed=5).value == expected
    with pytest.raises(sim.CassetteMiss, match=r"(?s)POST .*/upload.*\[-a-\]\{\+b\+\}"):
        replay(build_upload("b", BINARY), path, draws=1)
    with pytest.raises(sim.CassetteMiss):
        replay(build_upload("a", BINARY[::-1]), path, draws=1)


@pytest.mark.parametrize("execute", [record, lambda main, path: simulate(main)])
def test_read_is_a_miss_unless_live(server, path, execute):
    with pytest.raises(sim.CassetteMiss, match="--live"):
        execute(build_main(server, lambda client, run: client.get("/orders")), path)
    assert server.requests == []


def test_reordered_read_follows_writes(server, path):
    async def run_shop(client, run):
        async def create_orders():
            async for delivery in run.subscribe("orders"):
                await client.post("/orders")
                delivery.ack()

        run.agent("writer", create_orders)
        counts = [(await client.get("/orders")).text]
        run.publish("orders", {})
        for _ in range(2):
            await asyncio.sleep(10)
            counts.append((await client.get("/orders")).text)
        return counts

    main = build_main(server, run_shop)
    assert record_live(main, path).value == ["0", "1", "1"]
    assert replay(main, path, faults={"delay": {"target": "orders", "by": "15s"}}).value == ["0", "0", "1"]


def test_telemetry_is_neither_sent_nor_journalled(server, path):
    async def upload_spans(client, run):
        headers = {"content-type": "application/x-protobuf"}
        return (await client.post("/v1/traces", content=b"spans", headers=headers)).status_code

    status, run = record_live(build_main(server, upload_spans), path)
    assert (status, server.requests, run.of(RequestSent), run.of(OutsideCall)) == (200, [], [], [])


def test_self_hosted_langsmith_probe_is_telemetry(server, path):
    async def get_info(client, run):
        await client.get("/api/v1/info", headers={"user-agent": "langsmith-py/0.4.0"})
        await client.get("/info")

    record_live(build_main(server, get_info), path)
    assert server.requests == ["GET /info"]


def test_echoed_cookie_value_is_not_stored(server, path):
    async def send_cookies(client, run):
        return (await client.get("/cookies", headers={"cookie": "a=1; sid=dummy0123456789abcdef"})).text

    assert "dummy0123456789abcdef" in record_live(build_main(server, send_cookies), path).value
    assert "sid is [key]" in path.read_text() and "dummy0123" not in path.read_text()


def test_untrusted_certificate_raises_tls_error(server, path, capfd):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url.replace("http:", "https:")

    async def send_requests(client, run):
        with pytest.raises(httpx.TransportError):
            await client.get(url)
        with pytest.raises(requests.exceptions.SSLError) as failure:
            await asyncio.to_thread(requests.get, url)
        return str(failure.value)

    assert "CERTIFICATE_VERIFY_FAILED" in record_and_replay(server, path, send_requests)
    assert "TLS with 127.0.0.1 failed: [SSL: CERTIFICATE_VERIFY_FAILED]" in capfd.readouterr().err
