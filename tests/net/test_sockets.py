"""Each script runs on real loopback sockets and on simulated ones, and the results must agree."""

import asyncio
import http.server
import os
import random
import select
import selectors
import socket
import ssl
import struct
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import requests
import trustme
import uvicorn
from network_harness import ScriptedHandler, run_in_main_thread, run_with_network

import sim
from sim.kernel import suspend_simulation
from sim.kernel.polling import descriptors


@contextmanager
def open_pair():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0] as server,
    ):
        yield client, server


def capture_outcome(function, *args):
    try:
        return function(*args)
    except OSError as error:
        return type(error), error.errno


def compare_with_real(script):
    handler = ScriptedHandler()
    assert run_with_network(lambda: run_in_main_thread(script), handler) == script()
    assert not handler.connections and not descriptors


def check_addresses():
    with open_pair() as (client, server), socket.socket() as unconnected:
        return [
            client.getsockname() == server.getpeername(),
            client.getpeername() == server.getsockname(),
            capture_outcome(unconnected.getpeername),
            capture_outcome(unconnected.recv, 1),
            capture_outcome(unconnected.send, b"x"),
            capture_outcome(client.connect, client.getpeername()),
            capture_outcome(unconnected.bind, server.getsockname()),
            unconnected.getsockname(),
        ]


def check_reset():
    with open_pair() as (client, server):
        server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.close()
        return [
            capture_outcome(client.recv, 1),
            capture_outcome(client.recv, 1),
            capture_outcome(client.send, b"x"),
            capture_outcome(server.recv, 1),
        ]


def check_timeout_and_flags():
    with open_pair() as (client, server):
        client.settimeout(0.01)
        results = [capture_outcome(client.recv, 1)]
        server.sendmsg([b"ab", b"cd"])
        client.settimeout(None)
        results += [client.recv(2, socket.MSG_PEEK), client.recv_into(buffer := bytearray(3)), buffer]
        with server.dup() as duplicate:
            server.close()
            duplicate.sendall(b"e")
        return [*results, client.recv(9, socket.MSG_WAITALL)]


def check_garbage_collection():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        with pytest.warns(ResourceWarning):
            listener.accept()
        return client.recv(1)


def check_large_transfer():
    data = random.Random(0).randbytes(5_000_000)
    results = []
    with open_pair() as tcp_pair, ExitStack() as stack:
        for client, server in (tcp_pair, map(stack.enter_context, socket.socketpair())):
            thread = threading.Thread(target=client.sendall, args=(data,))
            thread.start()
            results.append(server.makefile("rb").read(len(data)) == data)
            thread.join()
    return results


def check_selectors_with_real_pipe():
    results = []
    for cls in (selectors.DefaultSelector, selectors.PollSelector, selectors.SelectSelector):
        reader, writer = os.pipe()
        with open_pair() as (client, server), cls() as selector:
            selector.register(server, selectors.EVENT_READ, "socket")
            selector.register(reader, selectors.EVENT_READ, "pipe")
            results.append(selector.select(0.01))
            threading.Timer(0.01, os.write, (writer, b"x")).start()
            results.append([key.data for key, _ in selector.select()])
            client.send(b"x")
            select.select([server], [], [])
            results.append(sorted(key.data for key, _ in selector.select()))
        os.close(reader)
        os.close(writer)
    return results


def check_http_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            return requests.get(f"http://127.0.0.1:{server.server_port}/path").text
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "script",
    [
        check_addresses,
        check_reset,
        check_timeout_and_flags,
        check_garbage_collection,
        check_large_transfer,
        check_selectors_with_real_pipe,
        check_http_server,
    ],
)
def test_script_agrees_with_real_sockets(script):
    compare_with_real(script)


@pytest.mark.parametrize("seed", range(20))
def test_random_script_agrees_with_real_sockets(seed):
    def run_random_operations():
        generator, results = random.Random(seed), []
        with open_pair() as pair:
            for sock in pair:
                sock.setblocking(False)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(25):
                sock = generator.choice(pair)
                match generator.choices(("send", "recv", "select", "shutdown", "close"), (8, 8, 4, 1, 1))[0]:
                    case "send":
                        results.append(
                            capture_outcome(sock.send, generator.randbytes(generator.randint(1, 9)))
                        )
                    case "recv":
                        results.append(capture_outcome(sock.recv, generator.randint(1, 9)))
                    case "select" if sock.fileno() >= 0:
                        results.append([bool(ready) for ready in select.select([sock], [sock], [], 0)])
                    case "shutdown":
                        capture_outcome(sock.shutdown, socket.SHUT_WR)
                    case "close":
                        sock.close()
                time.sleep(0.0005)  # Lets the real kernel deliver.
        return results

    compare_with_real(run_random_operations)


async def echo_line(reader, writer):
    writer.write(await reader.readline())
    writer.close()


@pytest.mark.parametrize("kind", ["tcp", "unix", "tls", "start_tls"])
@pytest.mark.parametrize("is_stock_loop", [False, True])
def test_asyncio_server_is_reachable(kind, is_stock_loop, tmp_path):
    authority, client_context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(
        server_context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    authority.configure_trust(client_context)

    async def exchange_line():
        if kind == "unix":
            server = await asyncio.start_unix_server(echo_line, tmp_path / "s")
            reader, writer = await asyncio.open_unix_connection(tmp_path / "s")
        else:
            server = await asyncio.start_server(
                echo_line, "127.0.0.1", 0, ssl=None if kind == "tcp" else server_context
            )
            port = server.sockets[0].getsockname()[1]
            reader, writer = await asyncio.open_connection(
                "localhost", port, ssl=client_context if kind == "tls" else None
            )
        async with server:
            if kind == "start_tls":
                await writer.start_tls(client_context, server_hostname="localhost")
            writer.write(b"line\n")
            result = await reader.read()
            writer.close()
        return result

    main = (
        (lambda: run_in_main_thread(lambda: asyncio.run(exchange_line()))) if is_stock_loop else exchange_line
    )
    assert run_with_network(main) == asyncio.run(exchange_line()) == b"line\n"


def test_services_share_port_and_are_reached_by_name():
    def serve_name(name):
        async def send_name(scope, receive, send):
            await asyncio.sleep(60)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": name.encode()})

        uvicorn.run(
            send_name, host="0.0.0.0", port=8000, lifespan="off", log_config=None, limit_max_requests=1
        )

    async def main():
        loop = asyncio.get_running_loop()
        for name in ("left", "right"):
            loop.network.add_host(name)
            loop.threads.start_main_thread(lambda name=name: serve_name(name), name)
        await asyncio.sleep(1)
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("left", 8001)
        async with httpx.AsyncClient(timeout=None) as client:
            return [(await client.get(f"http://{name}:8000")).text for name in ("right", "left")], loop.time()

    assert run_with_network(main) == (["right", "left"], 121)


def test_loop_reads_real_pipe():
    async def main():
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        read_fd, write_fd = os.pipe()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(read_fd, "rb"))
        loop.call_later(5, os.write, write_fd, b"data")
        loop.call_later(6, os.close, write_fd)
        return await reader.read(), loop.time()

    assert run_with_network(main) == (b"data", 6)


def test_deadlock_names_blocked_read():
    def block_on_read():
        with open_pair() as (client, _):
            client.recv(1)

    with pytest.raises(sim.Deadlock, match=r"waits for data from 127\.0\.0\.1:\d+\s+at .*client\.recv"):
        run_with_network(lambda: run_in_main_thread(block_on_read))


def test_suspended_code_has_real_sockets():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        async def main():
            with suspend_simulation(), socket.create_connection(listener.getsockname()) as sock:
                sock.sendall(b"real")

        run_with_network(main)
        with listener.accept()[0] as accepted:
            assert accepted.recv(4) == b"real"


def test_patches_are_removed():
    before = [dict(vars(cls)) for cls in (socket.socket, ssl.SSLContext, selectors.DefaultSelector)]
    run_with_network(lambda: run_in_main_thread(check_reset))
    assert before == [dict(vars(cls)) for cls in (socket.socket, ssl.SSLContext, selectors.DefaultSelector)]


@pytest.mark.parametrize("names_paths", [False, True])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_deferred_certificates_verify_real_server(is_trusted, names_paths, tmp_path, monkeypatch):
    authority = trustme.CA()
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    paths = {"cafile": str(tmp_path / "ca.pem"), "capath": str(tmp_path)} if names_paths else {}
    authority.issue_cert("localhost").configure_cert(
        server_context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )

    async def create_context():
        return ssl.create_default_context(**paths)

    context = run_with_network(create_context)
    assert ssl.SSLContext.cert_store_stats(context)["x509_ca"] == 0

    async def connect_with_tls():
        async with await asyncio.start_server(echo_line, "127.0.0.1", 0, ssl=server_context) as server:
            address = server.sockets[0].getsockname()
            try:
                _, writer = await asyncio.open_connection(*address, ssl=context, server_hostname="localhost")
            except ssl.SSLCertVerificationError:
                return False
            writer.close()
            return True

    assert asyncio.run(connect_with_tls()) == is_trusted
