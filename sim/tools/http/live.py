"""Sends one HTTP request to its real host, and passes the response to the run as it arrives."""

import asyncio
import ssl
import sys
import time
from collections.abc import Callable

import httpx2

from sim.codec import Json
from sim.errors import GaveOut
from sim.exchange.live import LiveFeed
from sim.net.messages import HttpRequest
from sim.recording.call import Call, Chunk
from sim.tools.http.response import COMPRESSION_BITS, encode_body, select_headers

_MAX_BODY_BYTES = 256 * 2**20
_BATCH_S = 0.05  # a body of known length that arrives within this time is stored as one piece
_TIMEOUT = httpx2.Timeout(600, connect=10)
# After the client has closed its connection, a late response is still recorded for this long.
_RESPONSE_GRACE_S = 10.0
_STREAM_GRACE_S = 0.2

type StoreCall = Callable[
    [Json, int, int, list[Chunk] | None], Call
]  # takes a reply, status, latency and chunks


def _find_tls_error(error: BaseException | None) -> ssl.SSLError | None:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, ssl.SSLError) else None


class LiveHttpCall:
    """Sends `request` with `client`, and stores its outcome with `store_call`."""

    def __init__(self, request: HttpRequest, client: httpx2.AsyncClient, store_call: StoreCall) -> None:
        self.is_abandoned = False
        self._request = request
        self._client = client
        self._store_call = store_call
        self._head: Json = {}  # the status and headers, once they have arrived
        self._tls_error = ""
        self._is_sized = True
        self._content = bytearray()
        self._delivered_length = 0

    async def send(self, feed: LiveFeed) -> None:
        """Fill `feed` with the response. Raise `GaveOut` if its body exceeds the size limit."""
        if feed.is_cancelled:
            return
        reader = asyncio.create_task(self._read_response(feed))
        deadline = None
        while not (await asyncio.wait([reader], timeout=_BATCH_S))[0]:
            self._flush(feed)
            if self.is_abandoned or feed.is_cancelled:
                deadline = deadline or time.monotonic()
                if time.monotonic() - deadline > (_RESPONSE_GRACE_S if self._is_sized else _STREAM_GRACE_S):
                    reader.cancel()
        error_name = "TimeoutError" if reader.cancelled() else reader.result()
        reply = {"headers": self._head["headers"], **encode_body(bytes(self._content))} if self._head else {}
        reply |= {"error": error_name} if error_name else {}
        reply |= {"tls_error": self._tls_error} if self._tls_error else {}
        status = self._head.get("status", 200)
        feed.complete(
            lambda latency_ns, chunks: self._store_call(reply, status, latency_ns, chunks),
            {} if feed.chunks else None,
        )

    async def _read_response(self, feed: LiveFeed) -> str | None:
        request = self._request
        accepted = [name for name in COMPRESSION_BITS if name in request.headers.get("accept-encoding", "")]
        headers = request.forwarded_headers | {"accept-encoding": ", ".join(accepted) or "identity"}
        try:
            # A `Request` made directly has none of the client's default headers or cookies.
            outgoing = httpx2.Request(
                request.method,
                request.url,
                headers=[(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
                content=request.content,
                extensions={"timeout": _TIMEOUT.as_dict()},
            )
            response = await self._client.send(outgoing, stream=True)
            try:
                await self._read_body(feed, response)
            finally:
                await response.aclose()
        except httpx2.TimeoutException:
            return "TimeoutError"
        except httpx2.ConnectError as error:
            if cause := _find_tls_error(error):
                self._tls_error = str(cause)
                # Some clients discard the message.
                print(f"sim: TLS with {outgoing.url.host} failed: {cause}", file=sys.__stderr__)
                return type(cause).__name__
            return "ConnectionRefusedError"
        except httpx2.HTTPError:
            return "ConnectionResetError"
        return None

    async def _read_body(self, feed: LiveFeed, response: httpx2.Response) -> None:
        is_compressed = response.headers.get("content-encoding", "").lower() in COMPRESSION_BITS
        headers = select_headers(
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw
        )
        self._is_sized = "content-length" in response.headers
        if is_compressed and self._request.method != "HEAD":
            headers = [header for header in headers if header[0].lower() != "content-length"]
        self._head = {"status": response.status_code, "headers": headers}
        async for piece in response.aiter_bytes() if is_compressed else response.aiter_raw():
            self._content += piece
            if len(self._content) > _MAX_BODY_BYTES:
                raise GaveOut(
                    f"the response from {response.url.host} exceeds the limit of {_MAX_BODY_BYTES >> 20} MiB."
                )
            if not self._is_sized:
                self._flush(feed)

    def _flush(self, feed: LiveFeed) -> None:
        if self._head and (not feed.chunks or len(self._content) > self._delivered_length):
            piece = bytes(self._content[self._delivered_length :])
            feed.add_event({"length": len(piece), "piece": piece, **self._head})
            self._delivered_length = len(self._content)
