"""The server side of a connection to an external host: HTTP/1.1 framing around the handler."""

import asyncio
import os
import re
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn
from urllib.parse import urlsplit

import h11

from sim.journal.context import current_cause
from sim.kernel import Aborted
from sim.kernel.context import is_external
from sim.net.dns import get_host_name
from sim.net.endpoint import Endpoint
from sim.net.messages import HttpRequest, HttpResponse
from sim.net.refusals import refuse_protocol
from sim.net.streams import Stream
from sim.net.tls import ALERT, CLIENT_HELLO_SIZE, HELLO

_MAX_HEADER_SIZE = 1 << 20
_SILENCE_TIMEOUT_S = 10.0
_SERVER_FIRST = "a protocol in which the server speaks first"
# FTP, SSH, SMTP, POP3, IMAP, MySQL and NATS. Their clients may time out before `_SILENCE_TIMEOUT_S`.
_SERVER_FIRST_PORTS = {21, 22, 25, 110, 143, 465, 587, 993, 995, 3306, 4222}
_REQUEST_START = re.compile(rb"[A-Za-z-]+( [^\s\0]*( [HTP/1.0]*\r?)?)?\Z|[A-Za-z-]+ \S+ HTTP/1\.[01]\r?\n")
_PROXY_VARIABLES = "http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY".split()  # noqa: SIM905
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}
_HOP_HEADERS = {"proxy-authorization", "proxy-connection", "expect"}
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class ExternalConnection:
    """Serves `stream`, whose client is `endpoint`, with the handler of `network`.

    Input is parsed inside the client's `send`, so the handler's task copies the context of the sender.
    """

    def __init__(self, network: Any, stream: Stream, endpoint: Endpoint) -> None:
        self._network, self._stream, self._endpoint = network, stream, endpoint
        self._loop = network.loop
        self._host, self._port = get_host_name(stream.address[0]), stream.address[1]
        self._parser = h11.Connection(h11.SERVER, _MAX_HEADER_SIZE)
        self._tls_context: Any = None
        self._head: Any = None
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._task: asyncio.Task[None] | None = None
        self._is_busy = False
        self._silence_timer: asyncio.TimerHandle | None = None
        network.external_connections[self] = None
        stream.on_change = self._read_input
        endpoint.cancel_connect = self.close
        if self._port in _SERVER_FIRST_PORTS:
            self._refuse(_SERVER_FIRST)
        self._start_task(self._accept)

    def close(self, *, reset: bool = False) -> None:
        """Cancel the handler and close the connection, with a reset if `reset` is true."""
        self._network.external_connections.pop(self, None)
        self._cancel_silence_check()
        if self._task and not self._loop.is_closed():
            self._task.cancel()
        self._stream.close(reset=reset)

    def _start_task(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            try:
                await function()
            except OSError, asyncio.CancelledError:
                self._task = None
                self.close(reset=True)
            except Aborted:
                pass
            except Exception as error:
                self._loop.fail(error)
            else:
                self._task, self._is_busy = None, False
                # Input that arrived meanwhile: a pipelined request, or the end of the stream.
                if self._stream.buffer or self._stream.has_eof or self._parser.trailing_data[0]:
                    self._loop.call_soon(self._read_input)

        def start() -> None:
            if not self._stream.is_closed:
                # Not `create_task`: it would belong to the caller's agent, and take a default task name.
                name = f"connection to {self._host}:{self._port}"
                self._task = asyncio.Task(run(), loop=self._loop, name=name)

        self._is_busy = True
        context = copy_context()
        context.run(is_external.set, True)
        self._loop.call_soon_threadsafe(start, context=context)

    async def _accept(self) -> None:
        try:
            if not _is_proxy(self._host, self._port):
                await self._network.handler.connect(self._host, self._port)
        except OSError as error:
            self._endpoint.finish_connect(error)
            raise
        self._endpoint.finish_connect(self._stream.peer)
        self._endpoint.before_blocking_read = partial(self._refuse, _SERVER_FIRST)
        self._silence_timer = self._loop.call_later(_SILENCE_TIMEOUT_S, self._check_silence)

    def _check_silence(self) -> None:
        if self._endpoint.watchers:  # The client has sent nothing, and waits for input.
            self._refuse(_SERVER_FIRST)

    def _cancel_silence_check(self) -> None:
        self._endpoint.before_blocking_read = None
        if self._silence_timer:
            self._silence_timer.cancel()
            self._silence_timer = None

    def _refuse(self, protocol: str) -> NoReturn:
        refuse_protocol(self._loop, protocol, (self._host, self._port))

    # Requests

    def _read_input(self) -> None:
        stream, parser = self._stream, self._parser
        if stream.is_closed:
            return
        if not self._is_busy:
            if parser.their_state is h11.IDLE and stream.buffer.startswith(HELLO):
                serial = int.from_bytes(stream.read(CLIENT_HELLO_SIZE)[len(HELLO) :])
                self._tls_context = self._network.tls_contexts.pop(serial)
                stream.write(HELLO)
            if stream.buffer:
                self._cancel_silence_check()
                parser.receive_data(stream.read(len(stream.buffer)))
            try:
                self._parse_request()
            except h11.RemoteProtocolError as error:
                self._refuse(f"invalid HTTP ({error})")
        # After `shutdown(SHUT_WR)`, a client still reads its response.
        if stream.peer.is_closed or (stream.has_eof and not self._is_busy):
            self.close()

    def _parse_request(self) -> None:
        parser = self._parser
        data = parser.trailing_data[0] if parser.their_state is h11.IDLE else b""
        if data and not _REQUEST_START.match(data):
            self._refuse("a protocol other than HTTP")
        while (event := parser.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
            if type(event) is h11.Request:
                self._head, self._headers = event, _merge_headers(event)
                if self._headers.get("upgrade", "h2c").lower() != "h2c":
                    self._refuse("a WebSocket or other protocol upgrade")
                if parser.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
            elif type(event) is h11.Data:
                self._body += event.data
            elif self._head.method == b"CONNECT":
                return self._start_task(self._open_tunnel)
            else:
                return self._start_task(partial(self._respond, self._build_request(), get_current_task()))
        return None

    def _build_request(self) -> HttpRequest:
        headers, url = self._headers, self._head.target.decode("latin-1")
        if not url.startswith(("http://", "https://")):  # A request to a proxy has the whole URL.
            scheme = "https" if self._tls_context else "http"
            url = f"{scheme}://{self._get_authority(headers.get('host', ''))}{url if url != '*' else ''}"
        context = self._tls_context if url.startswith("https") else None
        return HttpRequest(self._head.method.decode(), url, headers, self._body.take_bytes(), context)

    def _get_authority(self, host_header: str) -> str:
        """Return `host_header`, which has the program's spelling, unless it names another server."""
        default_port, resolve = 443 if self._tls_context else 80, self._network.resolver.gethostbyname
        host = f"[{self._host}]" if ":" in self._host else self._host
        authority = host if self._port == default_port else f"{host}:{self._port}"
        if host_header == authority:
            return authority
        with suppress(ValueError):
            parts = urlsplit(f"//{host_header}")
            if (resolve(parts.hostname or ""), parts.port or default_port) == (
                resolve(self._host),
                self._port,
            ):
                return host_header
        return authority

    async def _open_tunnel(self) -> None:
        target = urlsplit(f"//{self._head.target.decode()}")
        self._host, self._port = target.hostname or "", target.port or 443
        await self._network.handler.connect(self._host, self._port)
        self._send(h11.Response(status_code=200, headers=[], reason="Connection established"))
        self._parser, self._tls_context = h11.Connection(h11.SERVER, _MAX_HEADER_SIZE), None

    # Responses

    async def _respond(self, request: HttpRequest, sender: asyncio.Task[Any] | None) -> None:
        last_cause = current_cause.get()

        def send(*events: Any) -> None:
            nonlocal last_cause
            if (cause := current_cause.get()) != last_cause:
                last_cause, self._stream.peer.on_read = cause, partial(set_reader_cause, sender, cause)
            self._send(*events)

        try:
            response: HttpResponse = await self._network.handler.handle_request(request)
            body = response.body
            has_body = request.method != "HEAD" and response.status not in (204, 304)
            head = _build_head(response, request.method)
            if isinstance(body, bytes):
                send(head, *([h11.Data(body)] if has_body else []), h11.EndOfMessage())
            else:
                try:
                    send(head)
                    async for piece in body:
                        if piece and has_body:
                            send(h11.Data(piece))
                finally:
                    if close_body := getattr(body, "aclose", None):
                        await close_body()
                send(h11.EndOfMessage())
        except h11.LocalProtocolError as error:  # The body does not have the declared length.
            raise ConnectionResetError from error
        except ssl.SSLError as error:
            if not self._tls_context:
                raise
            send()
            self._stream.write(ALERT + str(error).encode())
        except OSError:
            send()
            raise
        if self._parser.our_state is h11.DONE:
            self._parser.start_next_cycle()
        else:
            self._task = None
            self.close()

    def _send(self, *events: Any) -> None:
        self._stream.write(b"".join([self._parser.send(event) or b"" for event in events]))


def _merge_headers(head: h11.Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in head.headers.raw_items():
        name, value = raw_name.decode().lower(), raw_value.decode("latin-1")
        if name in headers:
            value = headers[name] + ("; " if name == "cookie" else ", ") + value
        if name not in _HOP_HEADERS:
            headers[name] = value
    return headers


def _build_head(response: HttpResponse, method: str) -> h11.Response:
    # Without a length, h11 chooses chunks, or for HTTP/1.0 the end of the connection.
    headers = [(name, value) for name, value in response.headers if name.lower() not in _FRAMING_HEADERS]
    length = next((value for name, value in response.headers if name.lower() == "content-length"), None)
    if isinstance(response.body, bytes) and (length is None or method != "HEAD"):
        length = str(len(response.body))
    if length is not None and response.status not in (204, 304):
        headers.append(("content-length", length))
    return h11.Response(
        status_code=response.status,
        headers=[(name.encode(), _encode_header(value)) for name, value in headers],
        reason=_REASONS.get(response.status, ""),
    )


def _encode_header(value: str) -> bytes:
    try:
        return value.encode("latin-1").strip()
    except UnicodeEncodeError:
        return value.encode().strip()


def _is_proxy(host: str, port: int) -> bool:
    """A proxy from the environment is not part of the program, so the handler does not see it."""
    for url in filter(None, map(os.environ.get, _PROXY_VARIABLES)):
        with suppress(ValueError):
            parts = urlsplit(url if "//" in url else f"//{url}")
            proxy_host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
            if (proxy_host, parts.port or (443 if parts.scheme == "https" else 80)) == (host, port):
                return True
    return False


def get_current_task() -> asyncio.Task[Any] | None:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def set_reader_cause(sender: asyncio.Task[Any] | None, cause: int | None) -> None:
    """Set `current_cause` for the reader of a response. A transport reads on behalf of the task `sender`."""
    if sender is None or sender is get_current_task():
        current_cause.set(cause)
    else:
        with suppress(RuntimeError):  # The context is in use by a blocked thread.
            sender.get_context().run(current_cause.set, cause)
