"""Converts between a Gemini reply and the chunks of a stream, each of which has the form of a reply."""

from collections.abc import Iterable, Iterator

from sim.codec import Json
from sim.llm.providers.base import END_EVENT, split_text
from sim.llm.providers.gemini.fields import get_items


def iter_events(reply: Json) -> Iterator[Json]:
    """Yield the chunks that carry `reply`. The last chunk of a candidate has its finish reason and the usage."""
    header = {name: value for name, value in reply.items() if name in ("modelVersion", "responseId")}
    for index, candidate in enumerate(reply.get("candidates") or ()):
        pieces = [piece for part in get_items(candidate, "content", "parts") for piece in _split_part(part)]
        contents = [{"content": {"role": "model", "parts": [piece]}} for piece in pieces] or [{}]
        for content in contents[:-1]:
            yield header | {"candidates": [{"index": index, **content}]}
        yield reply | {"candidates": [candidate | contents[-1]]}
    if not reply.get("candidates"):
        yield reply
    yield END_EVENT


def _split_part(part: Json) -> list[Json]:
    return [part | {"text": text} for text in split_text(part.get("text") or "")] or [part]


def assemble_stream(chunks: Iterable[Json]) -> Json:
    """Return the reply that `chunks` carried."""
    reply: Json = {}
    candidates: dict[int, Json] = {}
    for chunk in chunks:
        reply |= chunk
        for delta in chunk.get("candidates") or ():
            candidate = candidates.setdefault(delta.get("index", 0), {})
            parts = get_items(candidate, "content", "parts")
            for part in get_items(delta, "content", "parts"):
                if parts and "text" in part and parts[-1] | {"text": ""} == part | {"text": ""}:
                    part = part | {"text": parts.pop().get("text", "") + part["text"]}
                parts.append(part)
            candidate |= delta | {"content": {"role": "model", "parts": parts}}
    return reply | {"candidates": [*candidates.values()]}
