"""Stores each large value once, under its hash. A conversation or a long text stores only what it adds."""

import re
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from sim.codec import Json, hash_bytes
from sim.recording.cassette.lines import SharedLine

_PREFIX = "$shared:"
_MIN_TEXT_LENGTH = 120
_MIN_VALUE_BYTES = 400
_MIN_SPLIT_LENGTH = 4096
_LINES_PER_SEGMENT = 8  # on average
_MAX_LINE_LENGTH = 256  # a longer line counts as several, or a text without line breaks would share nothing
_CONVERSATION_FIELDS = ("messages", "input", "contents")
_REFERENCE = re.compile(rb'(?<!\\)"\$shared:(\w*)"(?!\s*:)')

_encode = msgspec.json.Encoder().encode


def compute_shared_id(line: SharedLine) -> str:
    """Return the id that the content of `line` hashes to."""
    return hash_bytes(_encode((line.after, line.value)) + b"text" * line.as_text + b"joined" * line.joined)[
        :20
    ]


def find_references(packed: bytes) -> list[str]:
    """Return the ids of the shared values that the JSON in `packed` refers to."""
    return [found.decode() for found in _REFERENCE.findall(packed)]


def find_dependencies(line: SharedLine) -> list[str]:
    """Return the ids of the shared values that are needed to unpack `line`."""
    inner_ids = [] if isinstance(line.value, str) or line.joined else find_references(_encode(line.value))
    return inner_ids if line.after is None else [line.after, *inner_ids]


class Packer:
    """Replaces large values with references, and collects in `lines` those whose id is not in `stored_ids`."""

    def __init__(self, stored_ids: Container[str]) -> None:
        self.lines: dict[str, SharedLine] = {}
        self._stored_ids = stored_ids

    def pack_request(self, body: Json) -> msgspec.Raw:
        """Return the JSON of `body`, with references in place of its large values."""
        packed_body = {
            name: self._share_chain([self.pack(turn)] for turn in value)
            if name in _CONVERSATION_FIELDS and isinstance(value, list) and len(value) > 1
            else self.pack(value)
            for name, value in body.items()
        }
        return msgspec.Raw(_encode(packed_body))

    def pack(self, value: Any) -> Any:
        """Return `value` with references in place of its large parts."""
        if isinstance(value, str):
            if len(value) >= _MIN_VALUE_BYTES and (fields := _parse_exactly(value)):
                return _PREFIX + self._share(
                    {name: self.pack(item) for name, item in fields.items()}, as_text=True
                )
            if len(value) >= _MIN_SPLIT_LENGTH:
                return self._share_chain(([segment] for segment in _split_text(value)), joined=True)
            # Shared text is never read as a reference, so text that looks like one is shared too.
            is_large = len(value) >= _MIN_TEXT_LENGTH or value.startswith(_PREFIX)
        elif isinstance(value, dict):
            value = {name: self.pack(item) for name, item in value.items()}
            is_large = len(_encode(value)) >= _MIN_VALUE_BYTES
        elif isinstance(value, list):
            value = [self.pack(item) for item in value]
            is_large = len(_encode(value)) >= _MIN_VALUE_BYTES
        else:
            is_large = False
        return _PREFIX + self._share(value) if is_large else value

    def _share_chain(self, links: Iterable[list[Any]], joined: bool = False) -> str:
        last_id = None
        for link in links:
            last_id = self._share(link, after=last_id, joined=joined)
        return f"{_PREFIX}{last_id}"

    def _share(self, value: object, **fields: Any) -> str:
        line = SharedLine(id="", value=value, **fields)
        line.id = compute_shared_id(line)
        if line.id not in self._stored_ids:
            self.lines[line.id] = line
        return line.id


def _split_text(text: str) -> Iterator[str]:
    """The boundaries depend on the content alone, so texts with a common prefix have common segments."""
    segment: list[str] = []
    lines = (
        line[offset : offset + _MAX_LINE_LENGTH]
        for line in text.splitlines(keepends=True)
        for offset in range(0, len(line), _MAX_LINE_LENGTH)
    )
    for index, line in enumerate(lines):
        segment.append(line)
        if zlib.crc32(line.encode(errors="replace"), index) % _LINES_PER_SEGMENT == 0:
            yield "".join(segment)
            segment.clear()
    if segment:
        yield "".join(segment)


def _parse_exactly(text: str) -> Json | None:
    """Return the JSON object in `text`, if encoding that object gives `text` again."""
    with suppress(msgspec.DecodeError, RecursionError):
        fields = msgspec.json.decode(text, type=Json)
        if _encode(fields).decode() == text:
            return fields
    return None


def unpack(value: Any, read_shared: Callable[[str], SharedLine]) -> Any:
    """Return `value` with each reference replaced. `read_shared` returns the line for an id."""
    if isinstance(value, dict):
        return {name: unpack(item, read_shared) for name, item in value.items()}
    if isinstance(value, list):
        return [unpack(item, read_shared) for item in value]
    if not (isinstance(value, str) and value.startswith(_PREFIX)):
        return value
    chain = [line := read_shared(value.removeprefix(_PREFIX))]
    while chain[-1].after is not None:
        chain.append(read_shared(chain[-1].after))
    if line.joined or len(chain) > 1:
        items = [item for link in reversed(chain) for item in link.value]
        return "".join(items) if line.joined else unpack(items, read_shared)
    unpacked_value = line.value if isinstance(line.value, str) else unpack(line.value, read_shared)
    return _encode(unpacked_value).decode() if line.as_text else unpacked_value
