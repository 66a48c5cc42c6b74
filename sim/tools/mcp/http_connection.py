"""The connection to a real server of the streamable HTTP transport."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

import httpx2
import msgspec

from sim.codec import Json
from sim.net.messages import HttpRequest, select_recorded_headers
from sim.tools.mcp.connection import Connection, LiveRequest, Outgoing
from sim.tools.mcp.messages import is_self_contained, parse_message

_SESSION_HEADER = "mcp-session-id"
_TIMEOUT = httpx2.Timeout(None, connect=30)  # the program's own timeouts run in virtual time
_CONTROL_TIMEOUT_S = 5.0
_TRANSIENT_STATUSES = (401, 403, 408, 429)


class HttpConnection(Connection):
    """The envelope of a message is the client's `HttpRequest`."""

    def __init__(self) -> None:
        super().__init__()
        self._session_id: str | None = None
        self._last_envelope: HttpRequest
        self._listener: asyncio.Task[None] | None = None

    async def send(self, outgoing: Outgoing, request: LiveRequest | None = None) -> None:
        self._last_envelope = outgoing.envelope
        reply: Json = {"failure": "the response ended without a reply", "is_transient": True}
        try:
            async with self._open_stream("POST", msgspec.json.encode(outgoing.message)) as response:
                if outgoing.message.get("method") == "initialize":
                    self._session_id = response.headers.get(_SESSION_HEADER)
                if request and _is_event_stream(response):
                    await self._read_events(response, request)
                elif request:
                    reply = _build_reply(response, await response.aread())
        except httpx2.HTTPError as error:
            reply["failure"] = type(error).__name__
        if request:
            self.set_reply(request, reply)
        elif outgoing.message.get("method") == "notifications/initialized" and self._session_id:
            is_open = asyncio.Event()
            self._listener = asyncio.create_task(self._listen(is_open))
            with suppress(TimeoutError):  # a server drops what it sends before the stream is open
                await asyncio.wait_for(is_open.wait(), _CONTROL_TIMEOUT_S)

    async def cancel(self, outgoing: Outgoing) -> None:
        if not is_self_contained(outgoing.message):  # which closing the response cancels
            await super().cancel(outgoing)

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
        if self._session_id:
            with suppress(httpx2.HTTPError, TimeoutError):
                async with asyncio.timeout(_CONTROL_TIMEOUT_S), self._open_stream("DELETE"):
                    self._session_id = None

    def _open_stream(self, method: str, content: bytes = b"") -> AbstractAsyncContextManager[httpx2.Response]:
        envelope = self._last_envelope
        headers = {
            name: value for name, value in envelope.forwarded_headers.items() if name != _SESSION_HEADER
        }
        if self._session_id:
            headers[_SESSION_HEADER] = self._session_id
        client = self.live_thread.get_http_client(envelope.tls_context)
        return client.stream(method, envelope.url, headers=headers, content=content, timeout=_TIMEOUT)

    async def _listen(self, is_open: asyncio.Event) -> None:
        with suppress(httpx2.HTTPError):
            async with self._open_stream("GET") as response:
                is_open.set()
                if _is_event_stream(response):
                    await self._read_events(response, None)
        is_open.set()

    async def _read_events(self, response: httpx2.Response, request: LiveRequest | None) -> None:
        async for event in httpx2.EventSource(response, max_event_size=None):
            if message := parse_message(event.data.encode()):
                self.receive_message(message, request)
            if request and request.reply.done():
                return


def _is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")


def _build_reply(response: httpx2.Response, body: bytes) -> Json:
    status = response.status_code
    is_transient = status >= 500 or status in _TRANSIENT_STATUSES
    message = parse_message(body) or {}
    reply: Json = {name: message[name] for name in ("result", "error") if name in message}
    if reply and not is_transient:
        return reply if status == 200 else reply | {"status": status}
    headers = select_recorded_headers(response.headers.items())
    headers.pop(_SESSION_HEADER, None)
    return {
        "http": {"status": status, "headers": headers, "body": response.text},
        "is_transient": is_transient,
    }
