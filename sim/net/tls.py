"""TLS without encryption: a fixed handshake that identifies the client's context, then plain bytes."""

import ssl
from collections.abc import Buffer, Callable
from typing import Any
from weakref import ref

from sim.kernel import Patcher, get_current_loop
from sim.kernel.polling import descriptors
from sim.net.certificates import patch_certificates
from sim.net.dns import parse_address

# A client follows it with a serial number. The first byte is that of a real handshake record.
HELLO = b"\x16sim-tls"
CLIENT_HELLO_SIZE = len(HELLO) + 8
# Precedes the message of a real handshake's error, which is known only after the client has sent its request.
ALERT = b"\x15sim-tls-alert"
_CIPHER = ("TLS_AES_256_GCM_SHA384", "TLSv1.3", 256)


class _Session:
    """Replaces `_ssl._SSLSocket`, the object behind `ssl.SSLSocket` and `ssl.SSLObject`."""

    alert_error_type = ssl.SSLError
    session = None
    session_reused = False

    def __init__(
        self, network: Any, context: ssl.SSLContext, server_side: bool, hostname: str | None
    ) -> None:
        self.context, self.server_side, self.server_hostname = context, server_side, hostname
        self._network = network
        self._peer_hello = b""
        self._has_started = self._is_established = False

    def _receive(self, size: int) -> bytes:
        raise NotImplementedError

    def write(self, data: Buffer) -> int:
        raise NotImplementedError

    def do_handshake(self) -> None:
        if self._is_established:
            return
        if not self.server_side and not self._has_started:
            self._has_started = True
            self._network.tls_contexts[serial := next(self._network.tls_serials)] = self.context
            self.write(HELLO + serial.to_bytes(8))
        size = CLIENT_HELLO_SIZE if self.server_side else len(HELLO)
        while len(self._peer_hello) < size:
            if not (data := self._receive(size - len(self._peer_hello))):
                raise ssl.SSLEOFError(ssl.SSL_ERROR_EOF, "EOF occurred in violation of protocol")
            self._peer_hello += data
            if not HELLO.startswith(self._peer_hello[: len(HELLO)]):
                raise ssl.SSLError(ssl.SSL_ERROR_SSL, "[SSL: WRONG_VERSION_NUMBER] wrong version number")
        self._is_established = True
        if self.server_side:
            self._network.tls_contexts.pop(int.from_bytes(self._peer_hello[len(HELLO) :]), None)
            self.write(HELLO)

    def read(self, size: int, buffer: Any = None) -> bytes | int:
        self.do_handshake()
        if buffer is None:
            return self._receive_data(size)
        with memoryview(buffer).cast("B") as view:
            data = self._receive_data(size if 0 < size <= len(view) else len(view))
            view[: len(data)] = data
        return len(data)

    def _receive_data(self, size: int) -> bytes:
        if (data := self._receive(size)).startswith(ALERT):
            raise self.alert_error_type(ssl.SSL_ERROR_SSL, data.removeprefix(ALERT).decode(errors="replace"))
        return data

    def getpeercert(self, binary_form: bool = False) -> Any:
        if binary_form or not (name := self.server_hostname):
            return None
        kind = "IP Address" if parse_address(name) else "DNS"
        return {"subject": ((("commonName", name),),), "subjectAltName": ((kind, name),)}

    def version(self) -> str | None:
        return _CIPHER[1] if self._is_established else None

    def cipher(self) -> tuple[str, str, int]:
        return _CIPHER

    def pending(self) -> int:
        return 0

    def _get_nothing(self, *args: object) -> Any:
        return None

    # With no protocol from ALPN, clients use HTTP/1.1.
    selected_alpn_protocol = compression = shared_ciphers = get_channel_binding = group = _get_nothing
    get_unverified_chain = get_verified_chain = client_sigalg = server_sigalg = _get_nothing
    uses_ktls_for_send = shutdown = _get_nothing


class _SocketSession(_Session):
    def __init__(self, sock: Any, *args: Any) -> None:
        self._endpoint = descriptors[sock.fileno()]
        self._get_socket = ref(sock)
        super().__init__(self._endpoint.network, *args)

    def _receive(self, size: int) -> bytes:
        try:
            return self._endpoint.recv(self._get_socket(), size)  # type: ignore[no-any-return]
        except BlockingIOError:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete") from None
        except TimeoutError:
            raise TimeoutError("The read operation timed out") from None

    def write(self, data: Buffer) -> int:
        if not self._has_started and not self._is_established:
            self.do_handshake()
        try:
            return self._endpoint.send(self._get_socket(), data)  # type: ignore[no-any-return]
        except BlockingIOError:
            raise ssl.SSLWantWriteError(ssl.SSL_ERROR_WANT_WRITE, "The operation did not complete") from None

    def shutdown(self, *args: object) -> Any:
        return self._get_socket()


class _BioSession(_Session):
    alert_error_type = (
        ssl.SSLSyscallError
    )  # anyio passes others from a read to httpx, which does not wrap them

    def __init__(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *args: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        super().__init__(*args)

    def _receive(self, size: int) -> bytes:
        if not self._incoming.pending and not self._incoming.eof:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete")
        return self._incoming.read(size)

    def write(self, data: Buffer) -> int:
        return self._outgoing.write(data)


def _wrap_wrap_socket(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrap_socket(context: Any, sock: Any, server_side: bool, server_hostname: Any, **options: Any) -> Any:
        if sock.fileno() in descriptors:
            return _SocketSession(sock, context, server_side, server_hostname)
        return original(context, sock, server_side, server_hostname, **options)

    return wrap_socket


def _wrap_wrap_bio(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrap_bio(context: Any, incoming: Any, outgoing: Any, **options: Any) -> Any:
        if (loop := get_current_loop()) and loop.network:
            server_side, hostname = options["server_side"], options["server_hostname"]
            return _BioSession(incoming, outgoing, loop.network, context, server_side, hostname)
        return original(context, incoming, outgoing, **options)

    return wrap_bio


def patch_ssl(patcher: Patcher, module: Any) -> None:
    """Patch `module.SSLContext` with `patcher`, so that simulated connections skip TLS."""
    patcher.replace(module.SSLContext, "_wrap_socket", _wrap_wrap_socket)
    patcher.replace(module.SSLContext, "_wrap_bio", _wrap_wrap_bio)
    patch_certificates(patcher, module)


def patch_truststore(patcher: Patcher, module: Any) -> None:
    """Patch the truststore `module` with `patcher`: on macOS it would reject the missing certificate chain."""

    def wrap(original: Callable[..., None]) -> Callable[..., None]:
        return lambda *args, **kwargs: None if get_current_loop() else original(*args, **kwargs)

    if hasattr(module, "_verify_peercerts"):
        patcher.replace(module, "_verify_peercerts", wrap)
