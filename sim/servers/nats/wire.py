"""Messages, header blocks and timestamps as NATS encodes them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sim.duration import SECOND_NS
from sim.servers.payload import decode_text


class Packet(NamedTuple):
    subject: str
    reply: str = ""
    header_block: bytes = b""
    body: bytes = b""


def is_protocol_subject(subject: str) -> bool:
    """Return True for an inbox, or a `subject` of the server or of a bucket. No fault or event covers these."""
    return subject.startswith(("$", "_INBOX"))


def parse_headers(block: bytes) -> dict[str, str]:
    """Return the headers in `block`, without its status line."""
    lines = (line.partition(":") for line in decode_text(block).split("\r\n")[1:] if line)
    return {name.strip(): value.strip() for name, _, value in lines}


def add_headers(block: bytes, headers: Mapping[str, object]) -> bytes:
    """Return the header `block`, which may be empty, with `headers` appended."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return (block[:-2] or b"NATS/1.0\r\n") + lines.encode() + b"\r\n"


def create_status(subject: str, status: str, headers: Mapping[str, object] | None = None) -> Packet:
    """Return an empty message on `subject` with `status`, such as "404 No Messages", and `headers`."""
    return Packet(subject, header_block=add_headers(f"NATS/1.0 {status}\r\n\r\n".encode(), headers or {}))


def format_time(time_ns: int) -> str:
    """Return the Unix time `time_ns` in RFC 3339 format."""
    seconds, fraction_ns = divmod(time_ns, SECOND_NS)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction_ns:09}Z"
