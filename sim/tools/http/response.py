"""Converts an HTTP response to and from the JSON that a cassette stores.

A reply has `headers`, and `body` or `base64` after decompression. `error` names a connection error that ended it.
"""

import builtins
import re
import ssl
import zlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterable

from sim.codec import Json
from sim.recording.redaction import REDACTED, Redactor

COMPRESSION_BITS = frozendict(gzip=zlib.MAX_WBITS | 16, deflate=zlib.MAX_WBITS)
_CONNECTION_HEADERS = ("connection", "keep-alive", "transfer-encoding")
_COOKIE_VALUE = re.compile(r"(?<==)[^;]+")


def select_headers(headers: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return the `headers` that do not describe one connection."""
    return [[name, value] for name, value in headers if name.lower() not in _CONNECTION_HEADERS]


def get_header(reply: Json, name: str) -> str:
    """Return the value of the header with the lower-case `name` in `reply`, or ""."""
    return next((value for key, value in reply.get("headers", ()) if key.lower() == name), "")


def encode_body(content: bytes) -> Json:
    """Return the field of a reply that holds `content`."""
    try:
        return {"body": content.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(content).decode()}


def decode_body(reply: Json) -> bytes:
    """Return the content of `reply`."""
    return b64decode(reply["base64"]) if "base64" in reply else reply.get("body", "").encode()


def redact_reply(reply: Json, redactor: Redactor) -> Json:
    """Return `reply` without the credentials that `redactor` finds, and without the values of cookies."""
    headers = []
    for name, value in reply.get("headers", ()):
        if name.lower() == "set-cookie":
            headers.append(
                [name, _COOKIE_VALUE.sub(lambda cookie: redactor.add_secret(cookie[0]), value, count=1)]
            )
        else:
            headers.append([name, redactor.redact({name: value})[name]])

    original = decode_body(reply)
    if "body" in reply:  # with a `?`, a form body is redacted as a query string
        content = redactor.redact("?" + reply["body"])[1:].encode()
    else:
        content = redactor.redact_values(original.decode("latin-1")).encode("latin-1")
    if REDACTED.encode() in content and content != original:
        change = len(content) - len(original)
        headers = [
            [name, str(int(value) + change) if name.lower() == "content-length" else value]
            for name, value in headers
        ]
    return reply | {"headers": headers} | encode_body(content) if "headers" in reply else reply


def create_error(reply: Json) -> OSError:
    """Return the connection error that ended `reply`."""
    if "tls_error" in reply:
        return ssl.SSLError(ssl.SSL_ERROR_SSL, reply["tls_error"])
    error_type = getattr(builtins, reply["error"], None)
    is_os_error = isinstance(error_type, type) and issubclass(error_type, OSError)
    error: OSError = (error_type if is_os_error else ConnectionResetError)(
        "the recorded connection failed here"
    )  # type: ignore[misc]
    return error


async def compress_pieces(pieces: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    """Yield `pieces` in the content `encoding`, each of which a client can decompress when it arrives."""
    compressor = zlib.compressobj(wbits=COMPRESSION_BITS[encoding])
    async for piece in pieces:
        yield compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)
    yield compressor.flush()
