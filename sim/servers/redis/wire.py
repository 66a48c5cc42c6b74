"""RESP2 and RESP3."""

from itertools import chain
from typing import Any

from fakeredis._helpers import PushMessage, SimpleError, SimpleString


def parse_command(buffer: bytearray) -> list[bytes] | None:
    """Remove the first command from `buffer` and return its fields, or return None if it is incomplete.

    Raise `ValueError` if it is malformed.
    """
    offset = buffer.find(b"\n") + 1
    if not offset:
        return None
    if not buffer.startswith(b"*"):
        return buffer.take_bytes(offset).split()
    bounds = []
    for _ in range(_parse_length(buffer[1:offset], "multibulk")):
        start = buffer.find(b"\n", offset) + 1
        if not start:
            return None
        if not buffer.startswith(b"$", offset):
            raise ValueError(f"expected '$', got {chr(buffer[offset])!r}")
        end = start + _parse_length(buffer[offset + 1 : start], "bulk")
        bounds.append((start, end))
        offset = end + 2
    if len(buffer) < offset:
        return None
    command = buffer.take_bytes(offset)
    return [command[start:end] for start, end in bounds]


def _parse_length(line: bytearray, kind: str) -> int:
    if not line.rstrip().isdigit():
        raise ValueError(f"invalid {kind} length")
    return int(line)


def encode_reply(reply: Any, version: int) -> bytes:
    """Return fakeredis's `reply` in RESP `version`. Raise `TypeError` if it has no encoding."""
    match reply:
        case bytes():
            return b"$%d\r\n%b\r\n" % (len(reply), reply)
        case str():
            return encode_reply(reply.encode(), version)
        case SimpleString():
            return b"+%b\r\n" % reply.value
        case SimpleError():
            return b"-%b\r\n" % " ".join(reply.value.splitlines()).encode()
        case None:
            return b"_\r\n" if version == 3 else b"$-1\r\n"
        case bool() if version == 3:
            return b"#t\r\n" if reply else b"#f\r\n"
        case int():
            return b":%d\r\n" % reply
        case float():
            return b",%a\r\n" % reply if version == 3 else encode_reply(b"%.17g" % reply, version)
        case dict():
            items = chain.from_iterable(reply.items())
            prefix = b"%%%d" % len(reply) if version == 3 else b"*%d" % (2 * len(reply))
        case list() | tuple():
            items = chain(reply)
            prefix = b"%b%d" % (b">" if isinstance(reply, PushMessage) else b"*", len(reply))
        case _:
            raise TypeError(f"a {type(reply).__name__} has no RESP encoding")
    return prefix + b"\r\n" + b"".join(encode_reply(item, version) for item in items)
