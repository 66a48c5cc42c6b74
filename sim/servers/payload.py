"""Converts between the bytes that clients send and the JSON bodies that the journal and the faults use."""

import struct
from collections.abc import Mapping

import msgspec

from sim import codec
from sim.bus.message import decode_json

_CORRELATION_KEYS = ("correlation_id", "correlation-id", "x-correlation-id", "correlationid")

# Redis has no headers, so FastStream puts them in a frame: this signature, the offsets of the headers and of
# the body, and then a count and the strings, each with a 16-bit length.
_FRAME_SIGNATURE = b"\x89BIN\r\n\x1a\n\x00\x01"


def decode_text(raw: bytes) -> str:
    """Return `raw` as text, with escapes for bytes that are not UTF-8."""
    return raw.decode(errors="backslashreplace")


class Payload:
    """The body `raw` of a message with `headers`. `data` is its JSON, or else a JSON string of its text."""

    def __init__(self, raw: bytes, headers: Mapping[str, str] | None = None) -> None:
        self.raw = raw
        self._offset, frame_headers = _parse_frame(raw)
        try:
            self.body = decode_json(raw[self._offset :])
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            self.body = decode_text(raw[self._offset :])
        self.data = codec.encode(self.body)
        sources = (headers or {}, frame_headers, self.body if isinstance(self.body, dict) else {})
        values = (
            value for source in sources for key, value in source.items() if key.lower() in _CORRELATION_KEYS
        )
        self.correlation = next((str(value) for value in values if value), None)

    def encode(self, data: bytes) -> bytes:
        """Return the bytes to deliver for the body `data`: the original ones, unless a fault changed it."""
        if data == self.data:
            return self.raw
        return self.raw[: self._offset] + (b"" if data == b"null" else data)


def _parse_frame(raw: bytes) -> tuple[int, dict[str, str]]:
    """Return the offset of the body in `raw`, and the headers before it."""
    if not raw.startswith(_FRAME_SIGNATURE):
        return 0, {}
    try:
        offset, body_offset = struct.unpack_from(">II", raw, len(_FRAME_SIGNATURE))
        offset += 2
        strings = []
        while offset < body_offset:
            end = offset + 2 + struct.unpack_from(">H", raw, offset)[0]
            strings.append(decode_text(raw[offset + 2 : end]))
            offset = end
    except struct.error:
        return 0, {}
    return body_offset, dict(zip(strings[::2], strings[1::2], strict=False))
