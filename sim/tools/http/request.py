"""Converts an HTTP request to the JSON that identifies it in a cassette."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import msgspec

from sim.codec import Json, hash_bytes
from sim.net.messages import HttpRequest

READ_METHODS = ("GET", "HEAD", "OPTIONS")

# These describe the client, the connection or one attempt, or they hold a credential.
_IGNORED_HEADER = re.compile(
    r"^(host|user-agent|accept-encoding|connection|content-length|content-type|transfer-encoding|expect|te"
    r"|keep-alive|baggage|priority|x-stainless-.*|x-amz-(content-sha256|user-agent)|amz-sdk-.*|x-b3-.*|b3|proxy-.*)$"
    r"|(^|-)(date|time|timestamp|nonce|signature|digest|md5|attempt|retry|retries|authorization|cookie|token|secret)(-|$)"
    r"|trace|idempoten|(request|correlation|span|invocation|session)-?id|(api|subscription)-?key|csrf|xsrf|api-client"
)
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_FIELD_NAME = re.compile(rb'; name="([^"]*)"(?:; filename="([^"]*)")?')


def describe_request(request: HttpRequest) -> Json:
    """Return the parts of `request` that determine its response, with the query in a canonical order."""
    url = urlsplit(request.url)
    query = "&".join(sorted(url.query.split("&"), key=lambda parameter: parameter.partition("=")[0]))
    default_port = ":443" if url.scheme == "https" else ":80"
    body: Json = {
        "method": request.method,
        "url": url._replace(netloc=url.netloc.removesuffix(default_port), query=query).geturl(),
    }
    headers = {
        name: value for name, value in sorted(request.headers.items()) if not _IGNORED_HEADER.search(name)
    }
    if headers.get("accept") == "*/*":  # the default of most clients, and equal to no header
        del headers["accept"]
    if headers:
        body["headers"] = headers
    if request.content:
        body |= _describe_content(request.content, request.headers.get("content-type", ""))
    return body


def _describe_content(content: bytes, content_type: str) -> Json:
    """Structured content is parsed, so that credentials are found by name and formatting does not matter."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        if "json" in content_type:
            return {"json": msgspec.json.decode(content)}
        if "x-www-form-urlencoded" in content_type and not content.startswith((b"{", b"[")):
            pairs = parse_qsl(content.decode(), keep_blank_values=True, strict_parsing=True, errors="strict")
            return {"form_params": [list(pair) for pair in pairs]}
    if content_type.startswith("multipart/") and (boundary := _BOUNDARY.search(content_type)):
        return {"parts": [_describe_part(part) for part in content.split(f"--{boundary[1]}".encode())[1:-1]]}
    return {"body": _describe_bytes(content)}


def _describe_part(part: bytes) -> Json:
    head, _, content = part.partition(b"\r\n\r\n")
    match = _FIELD_NAME.search(head)
    name, filename = (text.decode(errors="replace") for text in (match.groups(b"") if match else (head, b"")))
    return {name: _describe_bytes(content.removesuffix(b"\r\n"))} | (
        {"filename": filename} if filename else {}
    )


def _describe_bytes(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return f"{len(content)} bytes with the hash {hash_bytes(content)}"
