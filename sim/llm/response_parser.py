"""Decodes the body of a live response: JSON, or server-sent events."""

import json
from collections.abc import AsyncIterator

import httpx2
import msgspec

from sim.codec import Json
from sim.llm.providers.base import END_EVENT, PING_EVENT, GenerativeProvider


async def iter_events(provider: GenerativeProvider, response: httpx2.Response) -> AsyncIterator[Json]:
    """Yield the events of `provider` in `response`. A comment becomes a ping, since it resets a read timeout."""
    name, data = "", b""
    async for line in _iter_lines(response):
        field, _, value = line.partition(b":")
        if field == b"event":
            name = value.strip().decode()
        elif field == b"data":
            data += value + b"\n"
        elif line.startswith(b":"):
            yield PING_EVENT
        elif data.strip() == b"[DONE]":
            yield END_EVENT
        elif not line and (name or data):
            yield provider.decode_event(name, decode_json(data) if data.strip() else {})
            name, data = "", b""


async def _iter_lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """`aiter_lines` also splits at U+2028, which JSON text may contain."""
    buffer = b""
    async for chunk in response.aiter_bytes():
        *lines, buffer = (buffer + chunk).split(b"\n")
        for line in lines:
            yield line.rstrip(b"\r")


def decode_json(data: bytes) -> Json:
    """Return the JSON object in `data`, or raise `ValueError`.

    A reply that ends inside a character is billed too, so half a surrogate pair becomes `?`.
    """
    text = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=Json)
