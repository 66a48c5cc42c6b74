"""Finds the texts in which two lists of recorded calls differ. A change that later turns repeat is listed once."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from sim.llm.providers.registry import find_provider
from sim.llm.turns import Part, parse_reply, parse_request
from sim.recording.call import Call
from sim.recording.directories import Directories
from sim.recording.redaction import redact_message
from sim.recording.request_diff import diff_text, format_outline
from sim.recording.similarity import UnpairedCalls
from sim.runtime.calls import get_tool_arguments, get_tool_result

_PROMPT_LABELS = frozendict(
    system="system prompt", developer="system prompt", user="prompt", assistant="reply"
)
_MARKED_WORDS = re.compile(r"\[-.*?-\]|\{\+.*?\+\}")


class _Section(NamedTuple):
    label: str
    text: str


@dataclass
class TextChange:
    """A text that is `old` in A and `new` in B, or None where it is absent. `lines` show the difference."""

    location: str  # the first call that has it
    label: str
    old: str | None
    new: str | None
    lines: list[str]
    call_count: int = 1


@dataclass
class CallComparison:
    """The changes in the calls of one run. Those that an earlier run had are counted there."""

    changes: list[TextChange] = field(default_factory=list)
    equal_count: int = 0
    changed_count: int = 0
    added_count: int = 0
    removed_count: int = 0
    metadata_count: int = 0  # calls that differ only in what is not shown, such as ids, headers and timing


class CallComparer:
    """Compares calls, and remembers the changes that it has listed."""

    def __init__(self) -> None:
        self._by_text: dict[tuple[_Section | None, _Section | None], TextChange] = {}
        self._by_words: dict[tuple[str, ...], TextChange] = {}

    def compare_calls(self, a: Sequence[Call], b: Sequence[Call]) -> CallComparison:
        """Return how the calls `b` differ from the calls `a`."""
        comparison = CallComparison()
        for number, old, new in _pair_calls(a, b):
            if old and new and old.key == new.key and _get_content(old) == _get_content(new):
                comparison.equal_count += 1
                continue
            call = new or old
            assert call
            location = (
                f"{call.agent}, {'call' if old and new else 'new call' if new else 'removed call'} {number}"
            )
            # A new turn repeats the conversation of the agent's previous call, which is no change.
            earlier = () if old and new else reversed((b if new else a)[: number - 1])
            previous = next(
                (each for each in earlier if (each.agent, each.endpoint) == (call.agent, call.endpoint)), None
            )
            changes = self.list_changes(location, old, new, previous)
            comparison.changes += [change for change in changes if change.call_count == 1]
            if old and new:
                comparison.changed_count += bool(changes)
                comparison.metadata_count += not changes
            else:
                comparison.added_count += not old
                comparison.removed_count += not new
        return comparison

    def list_changes(
        self, location: str, old: Call | None, new: Call | None, previous: Call | None = None
    ) -> list[TextChange]:
        """Return the changes from the call `old` to the call `new`. One that is new gets `location`.

        The parts of a prompt that the call `previous` has too are left out.
        """
        changes, known = {}, set(_list_sections(previous))
        for pair in _align_sections(_list_sections(old, known), _list_sections(new, known)):
            if pair not in self._by_text:
                self._by_text[pair] = self._build_change(location, *pair)
            changes[id(self._by_text[pair])] = self._by_text[pair]
        for change in changes.values():
            change.call_count += 1
        return list(changes.values())

    def _build_change(self, location: str, old: _Section | None, new: _Section | None) -> TextChange:
        section = new or old
        assert section
        old_text, new_text = (each and redact_message(each.text) for each in (old, new))  # for format 1
        lines = diff_text(old_text, new_text) or ["(only a credential differs)"]
        change = TextChange(location, section.label, old_text, new_text, lines, 0)
        # A template puts one edit into many prompts, each with other text around it.
        words = _MARKED_WORDS.findall("\n".join(change.lines))
        if section.label.endswith("prompt") and words and all(line.startswith("  ") for line in change.lines):
            return self._by_words.setdefault((section.label, *words), change)
        return change


def _get_content(call: Call) -> tuple[object, ...]:
    return call.revision or "", call.status, call.latency_ns, call.reply, call.chunks, call.request


def _pair_calls(a: Sequence[Call], b: Sequence[Call]) -> Iterator[tuple[int, Call | None, Call | None]]:
    """Yield the number of each call of `b`, its partner in `a` and itself. Then yield the rest of `a`."""
    old_calls, new_keys = {call.key: call for call in a}, {call.key for call in b}
    unpaired = UnpairedCalls(call for call in a if call.key not in new_keys)
    for number, call in enumerate(b, 1):
        partner = old_calls.get(call.key) or unpaired.pop_most_similar(
            call.agent, call.endpoint, call.request
        )
        yield number, partner, call
    for number, call in enumerate(a, 1):
        if call.key in unpaired.by_key:
            yield number, call, None


def _align_sections(
    old: list[_Section], new: list[_Section]
) -> Iterator[tuple[_Section | None, _Section | None]]:
    """Yield the pairs that differ. A section is paired only with one that has its label."""
    old_labels, new_labels = ([section.label for section in side] for side in (old, new))
    blocks = [(old, new)]
    if old_labels != new_labels:
        opcodes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        blocks = [(old[slice(*bounds[:2])], new[slice(*bounds[2:])]) for _, *bounds in opcodes]
    for block in blocks:
        by_label: dict[str, tuple[list[_Section], list[_Section]]] = defaultdict(lambda: ([], []))
        for side, sections in enumerate(block):
            for section in sections:
                by_label[section.label][side].append(section)
        for sides in by_label.values():
            yield from (pair for pair in zip_longest(*sides) if pair[0] != pair[1])


def _list_sections(call: Call | None, omitted: Container[_Section] = ()) -> list[_Section]:
    """A reply has the same sections as the turn that repeats it. Ids differ in every recording, so none has one."""
    if call is None:
        return []
    if call.directories:  # as in its request, so that another checkout is no change
        hider = Directories(call.directories).hider
        call = replace(
            call, reply=hider.replace(call.reply), chunks=call.chunks and hider.replace(call.chunks)
        )
    request = call.request
    if not find_provider(call.endpoint):
        name = _get_tool_name(call)
        status = f"HTTP {call.status}\n" if call.endpoint == "http" else ""
        return [
            _Section(f"{name}: arguments", _format_value(get_tool_arguments(call))),
            _Section(f"{name}: result", status + _format_value(get_tool_result(call))),
        ]
    turns, fields = parse_request(request)
    sections = [_Section(name, _format_value(fields[name])) for name in sorted(fields)]
    sections += [_Section("betas", " ".join(call.betas))] * bool(call.betas)
    for turn in turns:
        sections += _iter_part_sections(*turn)
    return [*(each for each in sections if each not in omitted), *_iter_part_sections(*parse_reply(call))]


def _iter_part_sections(role: str, parts: Iterable[Part]) -> Iterator[_Section]:
    for part in parts:
        match part.kind:
            case "tool_call":
                yield _Section("tool request", f"{part.name} {_format_value(part.content)}")
            case "tool_result":
                text = "\n".join(_format_value(each.content) for each in part.content)
                yield _Section("tool result", "(error) " * part.is_error + text)
            case "thinking":
                yield _Section("thinking", part.content)
            case _:
                yield _Section(_PROMPT_LABELS.get(role, role), _format_value(part.content))


def _get_tool_name(call: Call) -> str:
    match call.request:
        case {"function": name}:
            return f"function {name}"
        case {"method": "tools/call", "params": {"name": name}}:
            return f"MCP tool {name}"
        case {"method": method}:
            return f"{call.endpoint.upper()} {method}"
    return call.endpoint


def _format_value(value: Any) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return format_outline(text) if "\\n" in text else text  # a file inside JSON is compared by its lines
