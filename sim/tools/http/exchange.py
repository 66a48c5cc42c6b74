"""The exchange of a plain HTTP request."""

from collections.abc import AsyncIterator, Callable, Sequence
from itertools import islice
from urllib.parse import urlsplit

from sim.codec import Json
from sim.exchange.exchange import Origin
from sim.exchange.gateway import Gateway
from sim.exchange.pending_call import Failure, PendingCall, ReplyPart
from sim.faults.kinds import ToolFault
from sim.journal.context import current_cause
from sim.kernel import suspend_simulation
from sim.net.messages import HttpRequest, HttpResponse
from sim.recording.call import Call, Chunk, Request
from sim.recording.redaction import REDACTED
from sim.tools.exchange import ToolExchange
from sim.tools.http.faults import build_error_reply, corrupt_reply
from sim.tools.http.request import READ_METHODS, describe_request
from sim.tools.http.response import (
    COMPRESSION_BITS,
    compress_pieces,
    create_error,
    decode_body,
    get_header,
    redact_reply,
)
from sim.tools.outcome import is_transient_status
lazy from sim.tools.http.live import LiveHttpCall

HTTP = "http"  # the endpoint of these calls in a cassette
_WRITE_ID_LENGTH = 6
_MAX_WRITE_COUNT = 128  # a read is identified by this many of the latest distinct writes to its host


async def handle_http_request(
    gateway: Gateway, request: HttpRequest, admit: Callable[[], None]
) -> HttpResponse:
    """Return the response to `request`, through `gateway`. Raise `OSError` for a connection error.

    `admit()` is called before a real request, and may end the run.
    """
    return await _HttpExchange(gateway, request).read_response(admit)


class _HttpExchange(ToolExchange):
    def __init__(self, gateway: Gateway, http: HttpRequest) -> None:
        request = Request(HTTP, describe_request(http), redactor=gateway.redactor)
        gateway.redactor.redact(http.headers)  # so that a reply which echoes a credential is redacted
        for cookie in http.headers.get("cookie", "").split(";"):
            gateway.redactor.add_secret(cookie.partition("=")[2].strip('" '))
        url = urlsplit(request.stored_body["url"])
        is_read = http.method in READ_METHODS
        name = f"{http.method} {url.netloc}{url.path}"
        super().__init__(gateway, request, name, "read" if is_read else "effect", protocol="http")
        self._http = http
        self._live_call: LiveHttpCall | None = None
        self._recorded_call: Call | None = None
        # The response to a read depends on the writes that its host has received, in any order.
        write_ids = self._write_ids = gateway.writes_by_host.setdefault(url.netloc, {})
        if is_read:
            self.keyed.revision = " ".join(sorted(islice(reversed(write_ids), _MAX_WRITE_COUNT)))

    async def read_response(self, admit: Callable[[], None]) -> HttpResponse:
        answer = self.resolve_or_abort(self.keyed.revision)
        if self.kind == "effect" and (answer is Origin.LIVE or (isinstance(answer, Call) and answer.key)):
            write = (
                Request(HTTP, answer.request)
                if self.is_assumed and isinstance(answer, Call)
                else self.request
            )
            self._write_ids[write.compute_identity()[:_WRITE_ID_LENGTH]] = None
        if answer is Origin.LIVE:
            admit()
            with suspend_simulation():
                client = self.gateway.source.get_live_thread().get_http_client(self._http.tls_context)
                self._live_call = LiveHttpCall(self._http, client, self._store_call)
            self.set_live_sender(self._live_call.send)
        else:
            assert isinstance(answer, Call)
            self._recorded_call = answer
        pending = self.start()
        part = await self._read_part(pending)
        head = part if isinstance(part, dict) and "headers" in part else self._get_head(part)
        if "headers" not in head:
            raise create_error(head)
        headers = [(name, value) for name, value in head["headers"]]
        encoding = get_header(head, "content-encoding").lower()
        body = self._iter_body(pending, part)
        if encoding in COMPRESSION_BITS and self._http.method != "HEAD" and head["status"] not in (204, 304):
            body = compress_pieces(body, encoding)
        return HttpResponse(head["status"], headers, body)

    def _get_head(self, part: ReplyPart) -> Json:
        call = part if isinstance(part, Call) else self._recorded_call
        assert call
        return call.visible_reply | {"status": call.status}

    async def _iter_body(self, pending: PendingCall, part: ReplyPart) -> AsyncIterator[bytes]:
        content = decode_body(self._recorded_call.visible_reply) if self._recorded_call else b""
        offset = 0
        try:
            while isinstance(part, dict):
                if piece := part.get("piece", content[offset : offset + part["length"]]):
                    yield piece
                offset += part["length"]
                part = await self._read_part(pending)
            assert isinstance(part, Call)
            if piece := decode_body(part.visible_reply)[offset:]:
                yield piece
            if "error" in part.reply:
                raise create_error(part.reply)
        finally:
            self._mark_abandoned()

    async def _read_part(self, pending: PendingCall) -> ReplyPart:
        try:
            part = await pending.read_part()
        except BaseException:
            self._mark_abandoned()
            raise
        if isinstance(part, Failure):
            raise ConnectionResetError(part.name)
        if isinstance(part, Call):
            current_cause.set(self.end_index)
        return part

    def _mark_abandoned(self) -> None:
        if self._live_call:
            self._live_call.is_abandoned = True

    def _store_call(self, reply: Json, status: int, latency_ns: int, chunks: list[Chunk] | None) -> Call:
        """A chunk holds only its length, so that the body is stored once and is redacted as a whole."""
        lengths = chunks and [(gap_ns, {"length": event.get("length", 0)}) for gap_ns, event in chunks]
        stored_reply = redact_reply(reply, self.gateway.redactor)
        call = self.keyed.build_call(
            stored_reply, latency_ns, status=status, chunks=lengths, original_reply=reply
        )
        return self.store_or_abort(call, durable=True)

    def get_idempotency_key(self) -> str:
        if self._http.method in ("PUT", "DELETE"):
            return self._http.method
        # A request id in a header only traces one attempt.
        keys = [value for name, value in self._http.headers.items() if "idempoten" in name or "dedup" in name]
        return " ".join(keys) or super().get_idempotency_key()

    def build_error_reply(self, fault: ToolFault) -> tuple[int, Json] | None:
        return build_error_reply(fault)

    def corrupt_reply(self, fault: ToolFault, reply: Json) -> Json | None:
        return corrupt_reply(fault, reply)

    def sends_placeholder(self) -> bool:
        texts = [self._http.url.replace("%5Bkey%5D", REDACTED), *self._http.headers.values()]
        return super().sends_placeholder() or any(REDACTED in text for text in texts)

    def select_occurrence(self, calls: Sequence[Call]) -> Call | None:
        """A read gets a response that was recorded after the most of this run's writes, and after no others."""
        write_ids = set(self.keyed.revision.split())
        counts = [
            len(ids) if (ids := set((call.revision or "").split())) <= write_ids else -1 for call in calls
        ]
        highest = max([0, *counts])
        return super().select_occurrence(
            [call for call, count in zip(calls, counts, strict=True) if count == highest]
        )

    def is_transient(self, call: Call) -> bool:
        is_left_early = call.reply.get("error") == "TimeoutError" and "headers" in call.reply
        return ("error" in call.reply and not is_left_early) or is_transient_status(call.status)

    def get_status(self, call: Call) -> str:
        return call.reply.get("error") or str(call.status)
