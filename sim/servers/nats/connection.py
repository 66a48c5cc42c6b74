"""Parses and executes the operations of one NATS client."""

import asyncio
from functools import partial

import msgspec

from sim.codec import Json, encode
from sim.servers.connection import ClientConnection
from sim.servers.nats.server import NatsServer
from sim.servers.nats.subscriptions import Subscription
from sim.servers.nats.wire import Packet
from sim.servers.payload import decode_text

_MAX_PAYLOAD_SIZE = 1 << 20
_MAX_LINE_SIZE = 4096
_INFO = {
    "server_id": "topology-sim",
    "server_name": "topology-sim",
    "version": "2.10.0",
    "proto": 1,
    "headers": True,
    "jetstream": True,
    "max_payload": _MAX_PAYLOAD_SIZE,
}


class NatsConnection(ClientConnection):
    """One client of `server`."""

    def __init__(self, server: NatsServer) -> None:
        super().__init__(server.context)
        self._server = server
        self._options: Json = {}
        self._subscriptions: dict[str, Subscription] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server.client_count += 1
        self.send(b"INFO %b\r\n" % encode(_INFO | {"client_id": self._server.client_count}))

    def release_state(self) -> None:
        for subscription in list(self._subscriptions.values()):
            subscription.close()

    def process_command(self) -> bool:
        line_size = self.buffer.find(b"\n", 0, _MAX_LINE_SIZE) + 1
        if not line_size:
            return len(self.buffer) >= _MAX_LINE_SIZE and self._fail("Maximum Control Line Exceeded")
        line = bytes(self.buffer[:line_size])
        operation, *arguments = map(decode_text, line.split() or [b""])
        operation = operation.upper()
        if operation in ("PUB", "HPUB"):
            return self._process_publish(line_size, arguments, size_count=1 if operation == "PUB" else 2)
        del self.buffer[:line_size]
        match operation, *arguments:
            case ["PING"]:
                self.send(b"PONG\r\n")
            case ["PONG"]:
                pass
            case ["CONNECT", _, *_]:
                try:
                    self._options = msgspec.json.decode(line.split(maxsplit=1)[1], type=Json)
                except msgspec.DecodeError, UnicodeDecodeError:
                    return self._fail("Invalid CONNECT Options")
                self._confirm()
            case ["SUB", pattern, *queue, sid] if len(queue) < 2:
                self._subscribe(
                    Subscription(self, pattern, "".join(queue), sid, bool(self._options.get("headers")))
                )
            case ["UNSUB", sid, *limit] if len(limit) < 2 and all(map(str.isdecimal, limit)):
                if subscription := self._subscriptions.get(sid):
                    subscription.max_count = int(*limit)
                    if subscription.sent_count >= subscription.max_count:
                        subscription.close()
                self._confirm()
            case _:
                return self._fail(f"Unknown Protocol Operation {operation}")
        return True

    def _process_publish(self, line_size: int, arguments: list[str], size_count: int) -> bool:
        subjects, sizes = arguments[:-size_count], arguments[-size_count:]
        if (
            len(subjects) not in (1, 2)
            or not all(map(str.isdecimal, sizes))
            or int(sizes[0]) > int(sizes[-1])
        ):
            return self._fail("Invalid Publish Arguments")
        header_size, size = int(sizes[0]) if size_count == 2 else 0, int(sizes[-1])
        if size > _MAX_PAYLOAD_SIZE:
            return self._fail("Maximum Payload Violation")
        if len(self.buffer) < line_size + size + 2:
            return False
        content = self.buffer.take_bytes(line_size + size + 2)[line_size:]
        if not content.endswith(b"\r\n"):
            return self._fail("Invalid Payload Size")
        self._confirm()
        packet = Packet(subjects[0], "".join(subjects[1:]), content[:header_size], content[header_size:-2])
        self._server.publish(packet, self, self._options)
        return True

    def _subscribe(self, subscription: Subscription) -> None:
        if subscription.sid in self._subscriptions:
            self._confirm()
            return
        try:
            self._server.table.add(subscription)
        except ValueError:
            self.send(b"-ERR 'Invalid Subject'\r\n")
            return
        self._subscriptions[subscription.sid] = subscription
        subscription.close_callbacks.append(partial(self._subscriptions.__delitem__, subscription.sid))
        self._confirm()
        self._server.jetstream.bind_subscription(subscription)

    def _confirm(self) -> None:
        if self._options.get("verbose"):
            self.send(b"+OK\r\n")

    def _fail(self, description: str) -> bool:
        self.send(f"-ERR '{description}'\r\n".encode())
        self.close()
        return False
