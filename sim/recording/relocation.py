"""Gives a reply that was recorded in another checkout the paths of this one."""

from bisect import bisect_right
from copy import deepcopy
from itertools import accumulate

from msgspec.structs import replace

from sim.codec import Json
from sim.recording.call import Call, Chunk
from sim.recording.directories import TextReplacer
from sim.recording.stream_redaction import group_text_fields


def relocate_call(call: Call, relocator: TextReplacer) -> Call:
    """Return `call` as its caller receives it after `relocator`. Its `reply`, which the journal hashes, stays."""
    reply = relocator.replace(call.visible_reply)
    if call.endpoint == "http" and "body" in reply:
        _adjust_content_length(reply, len(reply["body"].encode()) - len(call.visible_reply["body"].encode()))
    chunks = call.chunks and _relocate_chunks(call.chunks, relocator)
    return replace(call, original_reply=reply, chunks=chunks)


def _adjust_content_length(reply: Json, change: int) -> None:
    for header in reply.get("headers", ()):
        if header[0].lower() == "content-length":
            header[1] = str(int(header[1]) + change)


def _relocate_chunks(chunks: list[Chunk], relocator: TextReplacer) -> list[Chunk]:
    """A path may be split over several events. Its replacement goes where it began."""
    chunks = deepcopy(chunks)
    for locations in group_text_fields(chunks):
        parts = [container[key] for container, key in locations]
        offsets = list(accumulate(map(len, parts), initial=0))
        for match in reversed(list(relocator.pattern.finditer("".join(parts)))):
            first_index = bisect_right(offsets, match.start()) - 1
            for index in range(first_index, bisect_right(offsets, match.end() - 1)):
                start, end = (max(0, offset - offsets[index]) for offset in match.span())
                path = relocator.replacements[match[0]] if index == first_index else ""
                parts[index] = parts[index][:start] + path + parts[index][end:]
        for (container, key), part in zip(locations, parts, strict=True):
            container[key] = part
    return chunks
