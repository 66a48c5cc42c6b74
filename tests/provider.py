"""A model server on loopback, for tests of live calls. It shares no code with the simulator.

It builds Messages replies itself, and sends any other format as `Raw`.

with Provider(reply=lambda body: "Hello") as provider, provider.in_environment():
    ...  # live calls come here; a subprocess takes env={**os.environ, **provider.environment}
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

KEY = "dummy-key-for-loopback-0123456789"


@dataclass
class Rejection:
    """An HTTP error to answer with."""

    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


@dataclass
class Reply:
    """Text or content blocks. `fields` replace the message's. After `cut_after` events, a stream ends with `error`."""

    content: str | list
    stop_reason: str | None = None
    output_tokens: int | None = None
    cut_after: int | None = None
    error: dict | None = None
    fields: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A JSON body, or a list with the data of each server-sent event. Bytes in the list are sent as they are."""

    body: dict | list


class Provider:
    """`reply(body)` returns text, a list of blocks, a `Reply`, `Raw`, a `Rejection`, or a dict to send as text.

    `latency` and `gap` (between a stream's events) are seconds, or functions of the body that give them.
    """

    def __init__(self, reply=lambda body: "Hello.", latency=0.0, gap=0.0):
        self.reply, self.latency, self.gap = reply, latency, gap
        self.requests = []  # the body of each, in order of arrival
        self.headers = []
        self.paths = []
        self.requires_key = True
        self.in_flight = self.max_in_flight = 0
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY, "no_proxy": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def in_environment(self):
        return mock.patch.dict(os.environ, self.environment)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        provider = self.server.provider
        length = int(self.headers["content-length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError("the client was killed as it sent this")
        body = json.loads(data)
        with provider._lock:
            provider.requests.append(body)
            provider.headers.append({name.lower(): value for name, value in self.headers.items()})
            provider.paths.append(self.path)
            number = len(provider.requests)
            provider.in_flight += 1
            provider.max_in_flight = max(provider.max_in_flight, provider.in_flight)
        try:
            time.sleep(_get_seconds(provider.latency, body))
            last_bytes = self.send_reply(provider, body, number)
        finally:
            with provider._lock:
                provider.in_flight -= 1
        self.wfile.write(last_bytes)

    def send_reply(self, provider, body, number):
        """Send all but the end, which goes once the request no longer counts as in flight."""
        names = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
        offered = next(filter(None, map(self.headers.get, names)), self.path)
        if provider.requires_key and KEY not in offered:
            return self.send_rejection(Rejection(401, f"invalid key: {offered}"))
        if "count_tokens" in self.path:
            return self.send_json(200, {"input_tokens": len(json.dumps(body)) // 4})
        reply = provider.reply(body)
        if isinstance(reply, Rejection):
            return self.send_rejection(reply)
        if isinstance(reply, Raw):
            send = self.send_events if isinstance(reply.body, list) else partial(self.send_json, 200)
            return send(reply.body)
        if not isinstance(reply, Reply):
            reply = Reply(json.dumps(reply) if isinstance(reply, dict) else reply)
        message = _build_message(reply, body, number) | reply.fields
        if not body.get("stream"):
            return self.send_json(200, message, reply.headers)
        events = list(_iter_events(message))[: reply.cut_after]
        if reply.error:
            events.append({"type": "error", "error": reply.error})
        return self.send_events(events, reply.headers, body)

    def send_events(self, events, headers=(), body=None):
        provider = self.server.provider
        self.send_head(200, {"content-type": "text/event-stream", "connection": "close", **dict(headers)})
        *frames, last = map(_encode_event, events)
        for frame in frames:
            self.wfile.write(frame)
            time.sleep(_get_seconds(provider.gap, body))
        return last

    def send_rejection(self, rejection):
        kind = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
        error = {"type": kind.get(rejection.status, "invalid_request_error"), "message": rejection.message}
        return self.send_json(rejection.status, {"type": "error", "error": error}, rejection.headers)

    def send_json(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_head(
            status, {"content-type": "application/json", "content-length": len(data), **dict(headers)}
        )
        return data

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


def _encode_event(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _get_seconds(setting, body):
    return setting(body) if callable(setting) else setting


def _build_message(reply, body, number):
    content = [{"type": "text", "text": reply.content}] if isinstance(reply.content, str) else reply.content
    content = [
        {"id": f"toolu_{number}_{index}", **block} if block["type"] == "tool_use" else block
        for index, block in enumerate(content)
    ]
    uses_tool = any(block["type"] == "tool_use" for block in content)
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if uses_tool else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": len(json.dumps(body)) // 4,
            "output_tokens": reply.output_tokens or len(json.dumps(content)) // 4,
        },
    }


def _iter_events(message):
    usage = message["usage"]
    opening = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty, kind, name, text = {"input": {}}, "input_json", "partial_json", json.dumps(block["input"])
        else:
            kind = name = block["type"]
            empty, text = {name: ""}, block[name]
        if "signature" in block:
            empty["signature"] = ""
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        deltas = [{"type": f"{kind}_delta", name: text[at : at + 8]} for at in range(0, len(text), 8)]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}
