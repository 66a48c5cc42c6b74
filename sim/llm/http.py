"""Answers a program's HTTP request to a model, whichever client sent it."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from sim.duration import SECOND_NS
from sim.exchange.pending_call import TIMED_OUT, Failure, PendingCall, ReplyPart
from sim.exchange.registry import refuse_call
from sim.journal.context import current_cause
from sim.llm.exchange import ModelExchange
from sim.llm.gateway import ModelGateway
from sim.llm.providers.base import RAW_BODY, GenerativeProvider, Provider
from sim.llm.providers.registry import PROVIDERS
from sim.llm.reply_faults import ENDED_EARLY
from sim.net.messages import HttpRequest, HttpResponse
from sim.recording.call import Call, Request

_CLOSE_DELAY_S = 60
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


async def handle_model_request(gateway: ModelGateway, request: HttpRequest) -> HttpResponse | None:
    """Return the response of `gateway` to `request`, or None if no adapter recognizes it as a model call.

    Raise `ConnectionResetError`, here or from the body, if the connection breaks or the provider times out.
    """
    call = parse_model_call(gateway, request)
    try:
        return await call.read_response() if call else None
    except TimeoutError:  # this comes with the SDKs' default timeout, which must fire first
        await asyncio.sleep(_CLOSE_DELAY_S)
        raise ConnectionResetError from None


def parse_model_call(gateway: ModelGateway, http: HttpRequest) -> HttpModelCall | None:
    """Return the call that `http` makes through `gateway`, or None. End the run if `http` is invalid."""
    if http.method == "POST":
        # A key that is in no environment variable becomes known here, before a prompt or a reply repeats it.
        for name in _KEY_HEADERS:
            if name in http.headers:
                gateway.redactor.add_secret(http.headers[name])
        if "key=" in http.url:
            gateway.redactor.redact(http.url)
        for provider in PROVIDERS:
            try:
                if request := provider.parse_request(http, gateway.request_redactor):
                    return HttpModelCall(gateway, provider, request, http)
            except ValueError as error:
                refuse_call(str(error))
    return None


class HttpModelCall(AsyncIterator[bytes]):
    """One attempt to send `http`, which `provider` has parsed as `request`, through `gateway`.

    It is also the body of a streamed response. A generator would be closed by the garbage collector.
    """

    _exchange: ModelExchange
    _pending: PendingCall

    def __init__(
        self, gateway: ModelGateway, provider: Provider, request: Request, http: HttpRequest
    ) -> None:
        self.timeout_ns: int | None = None  # of each read, if the client has no timer of its own
        self.cause: int | None = None  # the index of the `CallFinished` event, once the caller has read it
        self.is_complete = False
        self._first_chunk = b""
        self._gateway = gateway
        self._provider = provider
        self._request = request
        self._http = http

    async def read_response(self) -> HttpResponse:
        """Send the request, and return its response when the first part arrives.

        Raise `TimeoutError` after `timeout_ns`, and `ConnectionResetError` if the connection breaks.
        """
        self._exchange = ModelExchange(self._gateway, self._provider, self._request, http=self._http)
        self._pending = self._exchange.start()
        part = await self._read_part()
        headers = {"content-type": "application/json", **self._pending.feed.headers}
        if isinstance(part, Failure):
            if part.retry_after_ns:
                headers["retry-after"] = f"{part.retry_after_ns / SECOND_NS:g}"
            return HttpResponse(part.http_status, [*headers.items()], msgspec.json.encode(part.body))
        if isinstance(part, Call) and not (self._provider.is_stream(self._request) and part.status == 200):
            reply = part.visible_reply
            content = reply[RAW_BODY].encode() if RAW_BODY in reply else msgspec.json.encode(reply)
            return HttpResponse(part.status, [*headers.items()], content)
        headers["content-type"] = "text/event-stream"
        self._first_chunk = self._encode_part(part)
        return HttpResponse(200, [*headers.items()], self)

    def pop_first_chunk(self) -> bytes:
        """Return the events that arrived with the headers, or no bytes if they were already returned."""
        chunk, self._first_chunk = self._first_chunk, b""
        return chunk

    async def __anext__(self) -> bytes:
        if self.is_complete and not self._first_chunk:
            raise StopAsyncIteration
        return self.pop_first_chunk() or self._encode_part(await self._read_part())

    async def _read_part(self) -> ReplyPart:
        part = await self._pending.read_part(self.timeout_ns)
        self._gateway.get_caller()
        self.is_complete = not isinstance(part, (dict, list))
        if self.is_complete and self._exchange.end_index is not None:
            self.cause = self._exchange.end_index
            current_cause.set(self.cause)
        if part is TIMED_OUT:
            raise TimeoutError("timed out")
        if isinstance(part, Failure) and not part.http_status and part is not ENDED_EARLY:
            raise ConnectionResetError("peer closed connection without sending complete message body")
        return part

    def _encode_part(self, part: ReplyPart) -> bytes:
        provider = self._provider
        assert isinstance(provider, GenerativeProvider)
        if isinstance(part, dict):
            return provider.encode_event(part)
        if isinstance(part, list):
            return b"".join(map(provider.encode_event, part))
        if isinstance(part, Failure):  # the stream ends early
            return b""
        # A stream that a fault corrupted has no chunks, and all its events come at its end.
        events = (
            [provider.get_last_event(part)]
            if part.chunks
            else provider.iter_events(self._request, part.visible_reply)
        )
        return b"".join(map(provider.encode_event, events))
