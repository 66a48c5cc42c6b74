"""httpx2 clients that pass each request to `sim.llm.http` directly, without a simulated socket."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import httpx2

from sim.duration import SECOND_NS
from sim.exchange.registry import get_current_gateway, refuse_call
from sim.journal.context import current_cause
from sim.kernel.bridge import await_on_loop, block_on_loop
from sim.llm.gateway import ModelGateway
from sim.llm.http import parse_model_call
from sim.net.messages import HttpRequest


class AsyncGatewayClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        stream = _ResponseStream(request)
        with stream.adapt_to_client():
            return await await_on_loop(stream.loop, stream.read_response)


class GatewayClient(httpx2.Client):
    def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        stream = _ResponseStream(request)
        if not stream.loop.threads.is_worker_thread():
            refuse_call(
                "a synchronous Anthropic client was called on the event loop, where it would block every "
                "agent. Use AsyncAnthropic, or call it through `asyncio.to_thread`."
            )
        with stream.adapt_to_client():
            return block_on_loop(stream.read_response)


class _ResponseStream(httpx2.AsyncByteStream, httpx2.SyncByteStream):
    """Produces the response to `request`, and is the body of that response if it is a stream."""

    def __init__(self, request: httpx2.Request) -> None:
        gateway = get_current_gateway()
        assert isinstance(gateway, ModelGateway)
        http = HttpRequest(request.method, str(request.url), dict(request.headers.items()), request.read())
        if (call := parse_model_call(gateway, http)) is None:
            refuse_call(f"{request.method} {request.url.path} is not supported in a simulation.")
        self.loop = gateway.loop
        self._call = call
        self._request = request

    async def read_response(self) -> httpx2.Response:
        start_ns = self.loop.now_ns
        status, headers, body = await self._call.read_response()
        content: dict[str, Any] = {"content": body} if isinstance(body, bytes) else {"stream": self}
        response = httpx2.Response(status, headers=headers, request=self._request, **content)
        response.elapsed = timedelta(microseconds=(self.loop.now_ns - start_ns) // 1000)
        return response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunk = self._call.pop_first_chunk()
        while not self._call.is_complete:
            yield chunk
            with self.adapt_to_client():
                chunk = await await_on_loop(self.loop, self._call.__anext__)
        yield chunk

    def __iter__(self) -> Iterator[bytes]:
        chunk = self._call.pop_first_chunk()
        while not self._call.is_complete:
            yield chunk
            with self.adapt_to_client():
                chunk = block_on_loop(self._call.__anext__)
        yield chunk

    @contextmanager
    def adapt_to_client(self) -> Iterator[None]:
        """Give one read the client's timeout and exception types, and pass its cause to this thread."""
        timeout_s = self._request.extensions.get("timeout", {}).get("read")
        self._call.timeout_ns = None if timeout_s is None else round(timeout_s * SECOND_NS)
        try:
            yield
        except TimeoutError as error:
            raise httpx2.ReadTimeout(str(error), request=self._request) from None
        except ConnectionResetError as error:
            raise httpx2.RemoteProtocolError(str(error), request=self._request) from None
        finally:
            if self._call.cause is not None:
                current_cause.set(self._call.cause)
