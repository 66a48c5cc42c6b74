"""HTTP requests and responses, independent of any client library."""

import ipaddress
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit
lazy import ssl

# These describe one connection or one encoding of the body, or they identify a session.
_UNRECORDED_HEADERS = frozenset(
    "connection content-encoding content-length date keep-alive server set-cookie transfer-encoding".split()  # noqa: SIM905
)
_CONNECTION_HEADERS = frozenset(("accept-encoding", "connection", "content-length", "transfer-encoding"))


class HttpRequest(NamedTuple):
    """It contains credentials, so it is only ever sent, and never stored."""

    method: str
    url: str
    headers: dict[str, str]  # by lower-case name
    content: bytes
    tls_context: ssl.SSLContext | None = None  # the client's verification settings, if they are known

    @property
    def is_loopback(self) -> bool:
        """Whether the host is this machine."""
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def forwarded_headers(self) -> dict[str, str]:
        """The headers to send on a new connection."""
        return {name: value for name, value in self.headers.items() if name not in _CONNECTION_HEADERS}


class HttpResponse(NamedTuple):
    """An `OSError` from an iterator in `body` means that the connection broke there."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes | AsyncIterator[bytes]


class ExternalHandler(Protocol):
    """Answers for every external host. Both methods run on the run's loop, in the caller's context."""

    async def connect(self, host: str, port: int) -> None:
        """Accept a connection to `host` and `port`, or raise the `OSError` that the client should see."""

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        """Return the response to `request`. An `OSError` resets the connection."""


def select_recorded_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the response `headers` that are replayed, by lower-case name."""
    return {name.lower(): value for name, value in headers if name.lower() not in _UNRECORDED_HEADERS}
