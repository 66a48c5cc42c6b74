import asyncio
import select
import smtplib
import socket

import aiohttp
import pytest
from network_harness import run_in_main_thread, run_with_network

import sim

HOST = "db.example.test"


def send_postgres_startup():
    socket.create_connection((HOST, 5432)).sendall(b"\0\0\0\x08\x04\xd2\x16/")


def send_redis_command():
    socket.create_connection((HOST, 6379)).sendall(b"PING\r\n")


def read_greeting():
    smtplib.SMTP(HOST, 2525)


async def await_greeting():
    reader, _writer = await asyncio.open_connection(HOST, 2525)
    await reader.readline()


async def open_websocket():
    async with aiohttp.ClientSession() as session:
        await session.ws_connect(f"wss://{HOST}/")


def send_datagram():
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (HOST, 8125))


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (send_postgres_startup, f"other than HTTP to reach {HOST}:5432"),
        (send_redis_command, f"other than HTTP to reach {HOST}:6379"),
        (read_greeting, f"speaks first to reach {HOST}:2525"),
        (lambda: smtplib.SMTP(HOST, 25), f"speaks first to reach {HOST}:25"),
        (lambda: asyncio.run(await_greeting()), f"speaks first to reach {HOST}:2525"),
        (lambda: asyncio.run(open_websocket()), f"WebSocket .* to reach {HOST}:443"),
        (send_datagram, f"UDP to reach {HOST}:8125"),
    ],
)
def test_other_protocol_is_refused(function, expected_message):
    with pytest.raises(sim.Refused, match=rf"(?s){expected_message}.*test_refusals\.py:\d+.*sim\.recorded"):
        run_with_network(lambda: run_in_main_thread(function))


def test_external_unix_socket_is_refused(tmp_path):
    with pytest.raises(sim.Refused, match=r"Unix socket to reach .*server\.sock"):
        run_with_network(lambda: asyncio.open_unix_connection(tmp_path / "server.sock"))


def call_pycurl(pycurl, port):
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, f"http://127.0.0.1:{port}")
    curl.perform()


async def call_grpc_async(grpc, port):
    await grpc.aio.insecure_channel(f"127.0.0.1:{port}").unary_unary("/a/b")(b"")


async def call_aiodns(aiodns, port):
    await aiodns.DNSResolver(["127.0.0.1"], udp_port=port, tcp_port=port).getaddrinfo(HOST)


async def call_async_client(client, port):
    await client().get(f"http://127.0.0.1:{port}")


NATIVE_CALLS = [
    ("grpc", lambda grpc, port: grpc.insecure_channel(f"127.0.0.1:{port}").unary_unary("/a/b")(b"")),
    ("grpc", lambda grpc, port: asyncio.run(call_grpc_async(grpc, port))),
    ("psycopg", lambda psycopg, port: psycopg.connect(host="127.0.0.1", port=port)),
    ("psycopg2", lambda psycopg2, port: psycopg2.connect(host="127.0.0.1", port=port)),
    ("confluent_kafka", lambda kafka, port: kafka.Producer({"bootstrap.servers": f"127.0.0.1:{port}"})),
    ("pycurl", call_pycurl),
    ("curl_cffi", lambda curl, port: curl.get(f"http://127.0.0.1:{port}")),
    ("curl_cffi", lambda curl, port: asyncio.run(call_async_client(curl.AsyncSession, port))),
    ("primp", lambda primp, port: primp.get(f"http://127.0.0.1:{port}")),
    ("primp", lambda primp, port: primp.Client().get(f"http://127.0.0.1:{port}")),
    ("pyqwest", lambda pyqwest, port: pyqwest.SyncClient().get(f"http://127.0.0.1:{port}")),
    ("pyqwest", lambda pyqwest, port: asyncio.run(call_async_client(pyqwest.Client, port))),
    ("aiodns", lambda aiodns, port: asyncio.run(call_aiodns(aiodns, port))),
    ("zmq", lambda zmq, port: zmq.Context.instance().socket(zmq.REQ).connect(f"tcp://127.0.0.1:{port}")),
]


@pytest.mark.parametrize(("name", "call"), NATIVE_CALLS)
def test_native_client_is_refused_by_name(name, call):
    module = pytest.importorskip(name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(
            sim.Refused, match=f"used {name.replace('aiodns', 'pycares')}, which opens sockets"
        ):
            run_with_network(lambda: run_in_main_thread(lambda: call(module, port)))
        assert not select.select([listener], [], [], 0)[0]


def test_uvloop_is_replaced():
    uvloop = pytest.importorskip("uvloop")

    async def sleep_one_hour():
        await asyncio.sleep(3600)
        return asyncio.get_running_loop().time()

    assert run_with_network(lambda: run_in_main_thread(lambda: uvloop.run(sleep_one_hour()))) == 3600
