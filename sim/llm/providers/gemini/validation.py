"""The rules for a conversation that `generateContent` enforces with a 400."""

from collections.abc import Iterator
from itertools import groupby

from sim.codec import Json
from sim.llm.providers.gemini.fields import get_field, get_items


def iter_request_errors(body: Json) -> Iterator[str]:
    """Yield a message for each rule that the request `body` violates."""
    contents = get_items(body, "contents")
    if not contents:
        yield "contents is not specified"
    for index, content in enumerate(contents):
        if content.get("role") in ("assistant", "system"):
            yield f"contents[{index}].role: Please use a valid role: user, model."
        if not get_items(content, "parts"):
            yield f"contents[{index}].parts: contents.parts must not be empty."
    call_count = 0
    # The history of a streamed reply has one content for each chunk.
    for index, (is_model, turn) in enumerate(groupby(contents, lambda each: each.get("role") == "model")):
        parts = [part for content in turn for part in get_items(content, "parts")]
        response_count = sum(get_field(part, "functionResponse") is not None for part in parts)
        is_first = index == 0 and not get_field(body, "cachedContent")
        if response_count and not call_count and (index or is_first):
            yield "Please ensure that function response turn comes immediately after a function call turn."
        if call_count and response_count != call_count:
            yield (
                "Please ensure that the number of function response parts is equal to the number of "
                "function call parts of the function call turn."
            )
        call_count = is_model * sum(get_field(part, "functionCall") is not None for part in parts)
        if call_count and is_first:
            yield (
                "Please ensure that function call turn comes immediately after a user turn "
                "or after a function response turn."
            )
    if call_count:
        yield "Please ensure that a function response turn comes immediately after the last function call turn."
