"""Converts between a response and the events of a stream."""

from collections.abc import Iterator

from sim.codec import Json
from sim.llm.providers.base import split_text

# By the type of a part: its text field, and the prefixes of the events for the part and for its text.
_PART_TYPES = {
    "output_text": ("text", "content_part", "output_text"),
    "refusal": ("refusal", "content_part", "refusal"),
    "reasoning_text": ("text", "content_part", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_part", "reasoning_summary_text"),
}


def iter_events(reply: Json) -> Iterator[Json]:
    """Yield the events of a stream that carries `reply`."""
    start: Json = reply | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": start}), ("in_progress", {"response": start})]
    for index, item in enumerate(reply["output"]):
        events += [(name, {"output_index": index, **fields}) for name, fields in _iter_item_events(item)]
    events.append(("incomplete" if reply.get("status") == "incomplete" else "completed", {"response": reply}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _iter_item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: Json = {"arguments": "", "content": [], "summary": [], "status": "in_progress"}
    yield "output_item.added", {"item": {name: empty.get(name, value) for name, value in item.items()}}
    location = {"item_id": item.get("id")}
    if item["type"] == "function_call":
        yield from _iter_text_events("function_call_arguments", "arguments", item["arguments"], location)
    for list_name in ("summary", "content"):
        for index, part in enumerate(item.get(list_name) or ()):
            if part.get("type") in _PART_TYPES:
                field, part_prefix, text_prefix = _PART_TYPES[part["type"]]
                fields = location | {f"{list_name}_index": index}
                yield f"{part_prefix}.added", fields | {"part": part | {field: ""}}
                logprobs: Json = {"logprobs": []} if part["type"] == "output_text" else {}
                yield from _iter_text_events(text_prefix, field, part[field], fields | logprobs)
                yield f"{part_prefix}.done", fields | {"part": part}
    yield "output_item.done", {"item": item}


def _iter_text_events(prefix: str, field: str, text: str, fields: Json) -> Iterator[tuple[str, Json]]:
    for delta in split_text(text):
        yield f"{prefix}.delta", fields | {"delta": delta}
    yield f"{prefix}.done", fields | {field: text}


def assemble_stream(events: list[Json]) -> Json:
    """Return the last response in `events`. If it has no output, the completed items take its place."""
    reply: Json = next((event["response"] for event in reversed(events) if event.get("response")), {})
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    return reply | {"output": reply.get("output") or items}
