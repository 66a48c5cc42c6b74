"""Encodes the attributes of an exception that are not JSON values: HTTP messages, and typed data."""

import io
import sys
from typing import Any

import msgspec

from sim.codec import Json, decode, to_json

_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def is_json_lossless(value: object, value_type: Any = Any) -> bool:
    """Return True if encoding `value` as JSON and decoding it as `value_type` gives an equal value."""
    try:
        return bool(decode(to_json(value), value_type) == value)
    except TypeError, ValueError, RecursionError, msgspec.MsgspecError:
        return False


def find_loaded_class(module_name: str, qualified_name: str) -> type | None:
    """Return the class `qualified_name` in the module `module_name`, if that is already imported."""
    found_object: object = sys.modules.get(module_name)
    for part in qualified_name.split("."):
        found_object = getattr(found_object, "__dict__", {}).get(part)
    return found_object if isinstance(found_object, type) else None


def encode_object(value: Any) -> Json | None:
    """Return `value` as JSON that `decode_object` reads, or None if its type is not supported."""
    value_type = type(value)
    package = value_type.__module__.partition(".")[0]
    fields: Json
    match package, value_type.__name__:
        case "httpx" | "httpx2" | "requests", "Response":
            fields = {
                "status_code": value.status_code,
                "url": str(value.url),
                "headers": _list_headers(value.headers),
            }
            fields |= {"body": _encode_body(value, "content"), "request": encode_object(value.request)}
            fields["reason"] = getattr(value, "reason", None)
        case "httpx" | "httpx2" | "requests", "Request" | "PreparedRequest":
            fields = {"method": value.method, "url": str(value.url), "headers": _list_headers(value.headers)}
            fields["body"] = _encode_body(value, "body" if package == "requests" else "content")
        case ("http", "HTTPMessage") | ("multidict", "CIMultiDictProxy"):
            fields = {"headers": _list_headers(value)}
        case "http", "HTTPResponse":
            if not hasattr(value, "recorded_body"):  # urllib's error holds it under two names
                value.recorded_body = value.read()
            fields = {"body": _encode_body(value, "recorded_body")}
        case "builtins", "bytes":
            fields = {"body": _encode_bytes(value)}
        case _ if is_json_lossless(value, value_type):
            fields = {"value": msgspec.json.decode(to_json(value))}
        case _:
            return None
    return {"class": [value_type.__module__, value_type.__qualname__], **fields}


def decode_object(encoded: Json) -> Any:
    """Return the value that `encode_object` returned `encoded` for."""
    value_type: Any = find_loaded_class(*encoded["class"])
    package = encoded["class"][0].partition(".")[0]
    headers = [tuple(header) for header in encoded.get("headers", ())]
    body = _decode_bytes(encoded.get("body", ""))
    request = decode_object(encoded["request"]) if encoded.get("request") else None
    match package, value_type.__name__:
        case "httpx" | "httpx2", "Response":
            return value_type(encoded["status_code"], headers=headers, content=body, request=request)
        case "httpx" | "httpx2", "Request":
            return value_type(encoded["method"], encoded["url"], headers=headers, content=body)
        case "requests", "Response":
            response = value_type()
            response.headers.update(headers)
            response.encoding = sys.modules["requests.utils"].get_encoding_from_headers(response.headers)
            vars(response).update({name: encoded[name] for name in ("status_code", "url", "reason")})
            response.raw, response.request = io.BytesIO(body), request
            return response
        case "requests", "PreparedRequest":
            prepared_request = value_type()
            prepared_request.prepare(encoded["method"], encoded["url"], dict(headers), data=body)
            return prepared_request
        case "http", "HTTPMessage":
            message = value_type()
            for name, value in headers:
                message[name] = value
            return message
        case "multidict", "CIMultiDictProxy":
            return value_type(sys.modules["multidict"].CIMultiDict(headers))
        case "http", "HTTPResponse":
            return io.BytesIO(body)
        case "builtins", "bytes":
            return body
    return decode(msgspec.json.encode(encoded["value"]), value_type)


def _list_headers(headers: Any) -> list[list[str]]:
    return [[name, value] for name, value in headers.items() if name.lower() not in _ENCODING_HEADERS]


def _encode_body(message: Any, attribute: str) -> str | list[int]:
    try:
        body = getattr(message, attribute) or b""
    except RuntimeError:  # a streamed body that was not read
        return ""
    return body if isinstance(body, str) else _encode_bytes(body) if isinstance(body, bytes) else ""


def _encode_bytes(data: bytes) -> str | list[int]:
    """Text stays text, so that credentials in it can be redacted."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _decode_bytes(encoded_bytes: str | list[int]) -> bytes:
    return encoded_bytes.encode() if isinstance(encoded_bytes, str) else bytes(encoded_bytes)
