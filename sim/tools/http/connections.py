"""Records whether an external host accepts connections, so that a client's `connect` fails as it did live."""

import os
import socket
import time
from errno import ECONNREFUSED, ETIMEDOUT

from sim.codec import Json, hash_bytes
from sim.exchange.gateway import Gateway
from sim.faults.kinds import ToolFault
from sim.kernel import suspend_simulation
from sim.recording.call import Call, Request
from sim.tools.exchange import ToolExchange

CONNECT = "connect"  # the endpoint of these calls in a cassette
_TIMEOUT_S = 10


async def connect_to_host(gateway: Gateway, host: str, port: int) -> None:
    """Raise the `OSError` that connecting to `host` and `port` gave, if any. `gateway` records it.

    A live run opens a real connection, and sends nothing on it, until one succeeds.
    """
    source = gateway.source
    # Model calls are recorded without their host, so the address is stored only as a hash.
    request = Request(CONNECT, {"address": hash_bytes(f"{host}:{port}".encode())})
    exchange = _ConnectExchange(gateway, request, f"connect {host}:{port}", "read")
    call = exchange.inject_request_faults("connect") or (
        None if source.is_scripted else _find_or_probe(exchange, host, port)
    )
    if call and call.reply:  # an ordinary success takes no time, and is not journalled
        exchange.set_call(call)
        await exchange.read_completion()
        if (errno := call.reply.get("errno")) is not None:
            raise (
                socket.gaierror(errno, call.reply["message"])
                if errno < 0
                else OSError(errno, os.strerror(errno))
            )


def _find_or_probe(exchange: ToolExchange, host: str, port: int) -> Call | None:
    source = exchange.gateway.source
    assert source.cassette
    call = source.find_call(exchange.keyed.key)
    if call is None or (source.is_live and exchange.is_outdated(call)):
        earlier = None if call else source.cassette.find_occurrences(exchange.keyed, source.before)
        if earlier and "errno" not in earlier[-1].reply:
            return None
        if source.is_live:
            latency_ns, reply = _probe_host(host, port)
            reply = reply or ({"recovered": True} if earlier else {})
            call = exchange.store_or_abort(exchange.keyed.build_call(reply, latency_ns), durable=False)
        elif earlier:
            call = earlier[-1]
    return call


class _ConnectExchange(ToolExchange):
    is_logged = False

    def is_transient(self, call: Call) -> bool:
        return "errno" in call.reply

    def build_error_reply(self, fault: ToolFault) -> tuple[int, Json]:
        return 200, {"errno": ECONNREFUSED, "message": "Connection refused"}

    def get_status(self, call: Call) -> str:
        return f"{call.reply['message']}: OSError" if "errno" in call.reply else "connected"


def _probe_host(host: str, port: int) -> tuple[int, Json]:
    with suspend_simulation():
        start_ns = time.monotonic_ns()
        try:
            socket.create_connection((host, port), _TIMEOUT_S).close()
        except OSError as error:
            reply = {"errno": error.errno or ETIMEDOUT, "message": error.strerror or "Connection timed out"}
            return time.monotonic_ns() - start_ns, reply
    return 0, {}
