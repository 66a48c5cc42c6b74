"""The error for a call that a cassette does not hold, with its most likely cause."""

import re
from functools import cached_property
from typing import Any

from sim.codec import Json
from sim.errors import RunFailed
from sim.recording.call import OUTSIDE, Call, KeyedRequest
from sim.recording.redaction import redact_message
from sim.text import escape_controls
lazy from sim.recording.cassette import Cassette
lazy from sim.recording.request_diff import diff_words, format_body
lazy from sim.recording.similarity import compute_jaccard_index

_MAX_COMPARED_CALL_COUNT = 2_000
_find_words = re.compile(r"\w+").findall


class CassetteMiss(RunFailed):
    """Nothing can answer `keyed`, with or without a `cassette`. `advice` ends the message.

    The most similar recorded request is found only when the message is read, since a sweep has many misses.
    """

    def __init__(self, keyed: KeyedRequest, cassette: Cassette | None, advice: str) -> None:
        super().__init__()
        self.agent = keyed.agent
        self.key = keyed.key
        self.request = keyed.request.stored_body
        self.keyed_request = keyed
        self._cassette = cassette
        self.advice = advice

    def __str__(self) -> str:
        return self._message

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"agent": self.agent, "key": self.key, "request": self.request, "_message": self._message}
        return Exception.__new__, (CassetteMiss,), state

    @cached_property
    def _message(self) -> str:
        subject = f"{self.agent}'s {_describe_request(self.keyed_request.request.endpoint, self.request)}"
        if self._cassette is None:
            lines = [f"nothing answers {subject}. {self.advice}"]
        else:
            cause = self._describe_cause(self._cassette)
            lines = [f"{self._cassette.path} has no answer to {subject}.", *cause, self.advice]
        return escape_controls(redact_message("\n".join(lines)))

    def _describe_cause(self, cassette: Cassette) -> list[str]:
        keyed_request = self.keyed_request
        text = _format_request(self.request, keyed_request.request.betas)
        words = set(_find_words(text))

        def compute_similarity(call: Call) -> tuple[float, ...]:
            recorded_text = _format_request(call.request, call.betas)
            recorded_words = set(_find_words(recorded_text))
            jaccard_index = compute_jaccard_index(words, recorded_words)
            matches = (
                call.agent == keyed_request.agent,
                call.draw == keyed_request.draw,
                call.repeat == keyed_request.repeat,
            )
            return recorded_text == text, jaccard_index, *matches, call.repeat

        candidates = cassette.iter_similar_calls(keyed_request, _MAX_COMPARED_CALL_COUNT)
        nearest = max(candidates, key=compute_similarity, default=None)
        if nearest is None:
            return ["It holds no call of this kind."]
        if changes := diff_words(_format_request(nearest.request, nearest.betas), text):
            heading = f"The nearest is {nearest.key[:12]}, by {nearest.agent}: [-recorded-]{{+asked now+}}"
            return [heading, *(f"  {change}" for change in changes)]
        return [f"It holds the same request, but {_describe_key_difference(nearest, keyed_request)}."]


def _describe_request(endpoint: str, body: Json) -> str:
    match body:
        case {"function": name} if endpoint == OUTSIDE:
            return f"call to {name}"
        case {"method": "tools/call", "params": {"name": name}}:
            return f"call to the MCP tool {name}"
        case {"method": method, "url": url}:
            return f"request {method} {url}"
        case {"method": method, "server": _}:
            return f"MCP request {method}"
    return "request"


def _format_request(body: Json, betas: tuple[str, ...]) -> str:
    return format_body({**body, "betas": betas} if betas else body)


def _describe_key_difference(call: Call, keyed_request: KeyedRequest) -> str:
    if call.agent != keyed_request.agent:
        return f"from {call.agent}"
    if call.draw != keyed_request.draw:
        return f"for draw {call.draw}, not {keyed_request.draw}. Use the --seed and --draws of the recording"
    if call.repeat != keyed_request.repeat:
        return f"this is time {keyed_request.repeat + 1} that {keyed_request.agent} sends it in one run"
    if call.key == keyed_request.key:
        if "url" in call.request:
            return "after other writes to its host"
        return "the order of a schema's properties, or the reply of the responder, has changed"
    return "the [scripted] settings, or the form of its content blocks, have changed"
