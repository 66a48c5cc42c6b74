"""The status and the metadata of recorded model calls, in terms that are the same for every provider."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from sim.codec import Json
from sim.journal.events import CallFinished
from sim.llm.providers import find_provider
from sim.llm.providers.anthropic.messages import COUNT_TOKENS
from sim.llm.providers.base import GenerativeProvider
from sim.llm.providers.gemini.adapter import STREAM_GENERATE_CONTENT
from sim.llm.providers.gemini.fields import get_field
from sim.llm.providers.openai.embeddings import EMBEDDINGS
from sim.recording.call import Call

type FindCall = Callable[[str], Call | None]  # looks a call up by its key

_FINAL_STATUSES = ("end_turn", "stop_sequence")
_SUCCESS_STATUSES = (*_FINAL_STATUSES, "tool_use", "pause_turn", "counted", "embedded")
_FINISH_REASONS = dict.fromkeys(_FINAL_STATUSES, "stop") | {
    "tool_use": "tool_call",
    "max_tokens": "length",
    "refusal": "content_filter",
}
_OPERATIONS = {COUNT_TOKENS: "count_tokens", EMBEDDINGS: "embeddings"}
# The names that the GenAI conventions give to parameters, by their names in any format, in camel case.
_PARAMETERS = {
    "model": "model",
    "stream": "stream",
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    **dict.fromkeys(("maxTokens", "maxCompletionTokens", "maxOutputTokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stopSequences"), "stop_sequences"),
}


class RequestInfo(NamedTuple):
    operation: str
    parameters: dict[str, Any]  # under the names that the GenAI conventions give them
    output_type: Literal["json"] | None


class ReplyInfo(NamedTuple):
    id: str | None
    model: str | None
    stop_reason: str  # the provider's term
    finish_reason: str  # the GenAI conventions' term


def has_failed(finished: CallFinished) -> bool:
    """Return True if the call that `finished` ends failed, was refused or was truncated."""
    return finished.status not in _SUCCESS_STATUSES


def is_final_reply(finished: CallFinished) -> bool:
    """Return True if the reply in `finished` is complete, so that no tool loop or retry continues it."""
    return finished.status in _FINAL_STATUSES


def get_request_info(endpoint: str, request: Json) -> RequestInfo:
    """Return the operation, sampling parameters and output type of `request`, sent to `endpoint`."""
    config = get_field(request, "generationConfig")
    parameters = {
        name: value
        for field, name in _PARAMETERS.items()
        for fields in (request, config)
        if (value := get_field(fields, field)) is not None
    }
    if endpoint == STREAM_GENERATE_CONTENT:
        parameters["stream"] = True
    format_types = [
        get_field(request, *path, "type")
        for path in (("outputConfig", "format"), ("outputFormat",), ("responseFormat",), ("text", "format"))
    ]
    is_json = "json" in str([*format_types, get_field(config, "responseMimeType")])
    return RequestInfo(_OPERATIONS.get(endpoint, "chat"), parameters, "json" if is_json else None)


def get_reply_info(call: Call) -> ReplyInfo | None:
    """Return the metadata of the reply in `call`, or None if the model generated no message."""
    reply, provider = call.reply, find_provider(call.endpoint)
    if call.status != 200 or not isinstance(provider, GenerativeProvider):
        return None
    reason = provider.get_stop_reason(reply)
    match reply:
        case {"choices": [{"finish_reason": str(term)}, *_]} | {
            "candidates": [{"finishReason": str(term)}, *_]
        }:
            pass
        case _:
            term = reply.get("status") or reason
    reply_id, model = (
        reply.get("id") or reply.get("responseId"),
        reply.get("model") or reply.get("modelVersion"),
    )
    return ReplyInfo(reply_id, model, term, _FINISH_REASONS.get(reason, reason))
