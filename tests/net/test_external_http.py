import asyncio
import contextlib
import errno
import gzip
import http.client
import socket
import ssl
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import httpx2
import pytest
import requests
from network_harness import CLIENTS, ScriptedHandler, post, run_with_network

import sim
from sim.journal.context import current_cause
from sim.net import HttpResponse

URL = "https://api.example.test/a"
CLIENT_ERRORS = (OSError, httpx.TransportError, httpx2.TransportError, aiohttp.ClientError)


def respond_with(*response):
    async def build_response(request):
        return HttpResponse(*response)

    return ScriptedHandler(build_response)


async def generate_pieces(error=None):
    for piece in (b"one", b"two"):
        await asyncio.sleep(1)
        yield piece
    if error:
        raise error


@pytest.mark.parametrize("url", ["http://api.example.test:8080/a?b=c", URL, "http://localhost:8080/"])
@pytest.mark.parametrize("client", CLIENTS)
def test_request_reaches_handler(client, url):
    handler, body = ScriptedHandler(), bytes(range(256)) * 8192

    async def main():
        return await post(client, url, body) == body, time.monotonic()

    assert run_with_network(main, handler) == (True, 1)
    [request] = handler.requests
    assert (request.method, request.url) == ("POST", url)
    assert isinstance(request.tls_context, ssl.SSLContext) == (url == URL)
    host = "127.0.0.1" if "localhost" in url else "api.example.test"
    assert handler.connections == [(host, 443 if url == URL else 8080)]


@pytest.mark.parametrize("url", ["http://api.example.test/a", URL])
@pytest.mark.parametrize("client", CLIENTS)
def test_proxy_is_invisible_to_handler(client, url, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "http://user:secret@proxy.example.test:3128")
    handler = ScriptedHandler()
    assert run_with_network(lambda: post(client, url, b"body"), handler) == b"body"
    assert [request.url for request in handler.requests] == [url]
    assert "proxy-authorization" not in handler.requests[0].headers
    assert handler.connections == [("api.example.test", 443)] * (url == URL)


@pytest.mark.parametrize("client", CLIENTS)
def test_client_timeout_cancels_handler(client):
    cancellation_times = []

    async def wait_for_cancellation(request):
        try:
            await asyncio.sleep(1000)
        finally:
            cancellation_times.append(time.monotonic())

    async def main():
        with pytest.raises(CLIENT_ERRORS):
            await post(client, URL, timeout=3)
        await asyncio.sleep(100)

    run_with_network(main, ScriptedHandler(wait_for_cancellation))
    assert cancellation_times == [3]


@pytest.mark.parametrize(
    "error", [ConnectionRefusedError(errno.ECONNREFUSED, "refused"), socket.gaierror(-2, "unknown name")]
)
@pytest.mark.parametrize("client", CLIENTS)
def test_connect_error_reaches_client(client, error):
    handler = ScriptedHandler(connect_error=error)
    with pytest.raises(CLIENT_ERRORS):
        run_with_network(lambda: post(client, URL), handler)
    assert not handler.requests


@pytest.mark.parametrize("client", CLIENTS)
def test_error_in_body_resets_connection(client):
    with pytest.raises(CLIENT_ERRORS):
        run_with_network(lambda: post(client, URL), respond_with(200, [], generate_pieces(OSError())))


def test_bug_in_handler_ends_run():
    with pytest.raises(KeyError):
        run_with_network(lambda: post("httpx-loop", URL), respond_with(200, [], generate_pieces(KeyError())))


@pytest.mark.parametrize("headers", [[], [("Content-Length", "6")]])
def test_each_piece_arrives_when_yielded(headers):
    async def main():
        async with httpx.AsyncClient() as client, client.stream("GET", URL) as response:
            assert ("transfer-encoding" in response.headers) == (not headers)
            return [(piece, time.monotonic()) async for piece in response.aiter_bytes()]

    assert run_with_network(main, respond_with(200, headers, generate_pieces())) == [(b"one", 1), (b"two", 2)]


def test_one_connection_serves_every_framing():
    async def echo_compressed_body(request):
        status = int(request.url.rpartition("/")[2])
        return HttpResponse(status, [("content-encoding", "gzip")], gzip.compress(request.content or b"none"))

    async def main():
        with requests.Session() as session:
            return [
                session.head(f"{URL}/200").content,
                session.get(f"{URL}/204").content,
                session.get(f"{URL}/304").content,
                session.post(f"{URL}/599", data=iter([b"a", b"b"])).content,
            ]

    handler = ScriptedHandler(echo_compressed_body)
    assert run_with_network(main, handler) == [b"", b"", b"", b"ab"]
    assert len(handler.connections) == 1


def test_expect_continue_is_answered():
    async def main():
        async with (
            aiohttp.ClientSession() as session,
            session.post(URL, data=b"x", expect100=True) as response,
        ):
            return await response.read()

    assert run_with_network(main) == b"x"


def test_pipelined_requests_are_answered_after_half_close():
    async def main():
        with socket.create_connection(("api.example.test", 80)) as sock:
            sock.sendall(b"POST / HTTP/1.1\r\nHost: api.example.test\r\nContent-Length: 2\r\n\r\n!!" * 2)
            sock.shutdown(socket.SHUT_WR)
            return sock.makefile("rb").read().count(b"!!")

    assert run_with_network(main) == 2


def test_url_names_connected_host_despite_host_header():
    async def main():
        httpx.get(URL, headers={"host": "other.example.test"})

    run_with_network(main, handler := ScriptedHandler())
    assert handler.requests[0].url == URL


@pytest.mark.parametrize("is_async", [False, True])
def test_context_follows_sender_on_pooled_connection(is_async):
    async def increment_cause(request):
        current_cause.set(current_cause.get() + 100)
        return HttpResponse(200, [], b"")

    async def send_request(client, cause):
        current_cause.set(cause)
        await client.get(URL) if is_async else client.get(URL)
        return current_cause.get()

    async def main():
        client = httpx.AsyncClient() if is_async else httpx.Client()
        return [await asyncio.create_task(send_request(client, cause)) for cause in (1, 2)]

    assert run_with_network(main, handler := ScriptedHandler(increment_cause)) == [101, 102]
    assert len(handler.connections) == 1


def test_blocking_client_stops_other_tasks():
    async def read_clock_after_sleep():
        await asyncio.sleep(0.5)
        return time.monotonic()

    async def main():
        task = asyncio.create_task(read_clock_after_sleep())
        await asyncio.sleep(0)
        with ThreadPoolExecutor() as pool:
            bodies = list(pool.map(lambda body: requests.post(URL, body).content, [b"a", b"b"]))
        return bodies, await task

    assert run_with_network(main) == ([b"a", b"b"], 1)


def test_pooled_client_survives_its_run():
    with httpx.Client() as client:

        async def main():
            return client.post(URL, content=b"x").content

        assert [run_with_network(main), run_with_network(main)] == [b"x", b"x"]


def test_exit_unwinds_thread_that_waits_for_response():
    events = []

    def send_requests():
        try:
            while True:
                with contextlib.suppress(OSError, http.client.HTTPException, urllib.error.URLError):
                    requests.get(URL)
        finally:
            events.append(time.monotonic())

    async def main():
        asyncio.get_running_loop().run_in_executor(None, send_requests)
        await asyncio.sleep(2.5)

    run_with_network(main)
    assert events == [2.5]


def test_socket_is_refused_without_network():
    async def main():
        await asyncio.to_thread(requests.get, URL)

    run_with_network(main)
    with pytest.raises(sim.Refused):
        sim.run(main)
