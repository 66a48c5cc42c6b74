"""Redacts a stream, in which a credential may be split over several events."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import accumulate
from typing import Any

from sim.recording.call import Chunk
from sim.recording.redaction import REDACTED, Redactor


def redact_chunks(chunks: list[Chunk], redactor: Redactor) -> list[Chunk]:
    """Return `chunks` without the credentials that `redactor` finds, with the same events and timing."""
    chunks = deepcopy(chunks)
    for locations in group_text_fields(chunks):
        parts = [container[key] for container, key in locations]
        text = "".join(parts)
        if (redacted_text := redactor.redact(text)) != text:
            for (container, key), part in zip(
                locations, _split_like(redacted_text, text, parts), strict=True
            ):
                container[key] = part
    return [(gap_ns, redactor.redact(event)) for gap_ns, event in chunks]


def group_text_fields(chunks: list[Chunk]) -> list[list[tuple[Any, Any]]]:
    """Return the container and key of each text in `chunks`, grouped by its path in its event."""
    fields: dict[tuple[str, ...], list[tuple[Any, Any]]] = defaultdict(list)
    for _, event in chunks:
        for path, container, key in _iter_text_fields(event, ()):
            fields[path].append((container, key))
    return list(fields.values())


def _iter_text_fields(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            yield (*path, str(key)), value, key
        elif isinstance(item, dict | list):
            yield from _iter_text_fields(item, (*path, str(key)))


def _split_like(redacted_text: str, text: str, parts: list[str]) -> list[str]:
    """Split `redacted_text` where `text` is split into `parts`. A placeholder goes where its credential began."""
    offsets: list[int] = []  # in `redacted`, of each character of `text`
    redacted_offset = 0
    for index, kept_text in enumerate(redacted_text.split(REDACTED)):
        start = 0
        if index:
            start = text.find(kept_text, len(offsets) + 1) if kept_text else len(text)
            offsets.append(redacted_offset)
            redacted_offset += len(REDACTED)
        offsets += [redacted_offset] * (start - len(offsets))
        offsets += range(redacted_offset, redacted_offset + len(kept_text))
        redacted_offset += len(kept_text)
    offsets = [*offsets[: len(text)], len(redacted_text)]
    bounds = [offsets[min(end, len(offsets) - 1)] for end in accumulate(map(len, parts), initial=0)]
    return [redacted_text[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007
