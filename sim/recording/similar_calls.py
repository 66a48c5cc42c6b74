"""Finds the recorded call whose reply can be assumed for a changed request to the same endpoint."""

import re
from collections.abc import Iterator
from typing import Any

from sim.codec import Json, encode_canonical, hash_bytes
from sim.recording.call import Call, KeyedRequest
from sim.recording.idempotency import split_idempotency_keys
lazy from sim.recording.cassette import Cassette

_MAX_CANDIDATE_COUNT = 2_000
_MIN_ECHO_LENGTH = 4  # shorter values, such as 1, occur in a reply by chance
# A UUID or another long hexadecimal id, an ISO 8601 time, a Unix time, or an attempt counter.
_VOLATILE_VALUE = re.compile(
    rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{16,}\b|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*"
    rb'|\b1\d{9}(\d{3})*(\.\d+)?\b|"(attempts?|retry|retries|retry_count)":\d+'
)


def compute_shape(body: Json) -> str:
    """Return a hash of the request `body` without its idempotency keys, times, random ids and attempt counters."""
    return hash_bytes(_VOLATILE_VALUE.sub(b"", encode_canonical(split_idempotency_keys(body)[0])))[:16]


def find_similar_call(cassette: Cassette, keyed_request: KeyedRequest, before: float) -> Call | None:
    """Return the call before line `before` of `cassette` that is most like `keyed_request`, at its endpoint.

    Return None if there is none, or if its reply repeats a value that has changed, and so cannot be the new reply.
    """
    body = keyed_request.request.stored_body
    target, shape, values = _get_target(body), compute_shape(body), set(_iter_values(body))

    def compute_similarity(call: Call) -> tuple[bool, int, int]:
        shared_count = len(values.intersection(_iter_values(call.request)))
        return compute_shape(call.request) == shape, shared_count, -call.line_number

    calls = cassette.iter_similar_calls(keyed_request, _MAX_CANDIDATE_COUNT)
    candidates = (call for call in calls if call.line_number < before and _get_target(call.request) == target)
    call = max(candidates, key=compute_similarity, default=None)
    if call is None or compute_shape(call.request) == shape:
        return call
    reply_text = "\n".join(value for _, value in _iter_values(call.reply))
    changed = {value for _, value in _iter_values(call.request)} - {value for _, value in values}
    return None if any(len(each) >= _MIN_ECHO_LENGTH and each in reply_text for each in changed) else call


def _get_target(body: Json) -> tuple[Any, ...]:
    names = (body.get(name) for name in ("method", "function", "module", "server"))
    return *names, body.get("url", "").partition("?")[0], body.get("params", {}).get("name")


def _iter_values(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string and number in `value` as text, after the name of its field."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_values(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_values(item, name)
    elif not isinstance(value, bool | None):
        yield name, str(value)
