"""Formats requests and replies as readable text, and finds the words in which two texts differ."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

import msgspec

from sim.text import escape_controls

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT_WORD_COUNT = 12
_MAX_CHANGE_COUNT = 8
_MAX_CHANGE_LENGTH = 300
_MAX_COMPARED_WORD_COUNT = 3_000
_MAX_LINE_COUNT = 24
_MIN_EDIT_SIMILARITY = (
    0.4  # below this share of common words, marked words are harder to read than both texts
)
_TEXT_FIELDS = ("system", "messages", "content")


def format_body(body: dict[str, Any], format_text: Callable[[str], str] = str) -> str:
    """Return one line for each field of `body`, followed by its turns, each passed through `format_text`."""
    lines = [f"{name}: {_format_value(body[name])}" for name in sorted(body) if name not in _TEXT_FIELDS]
    for name in _TEXT_FIELDS:
        if name in body:
            turns = body[name] if name == "messages" and isinstance(body[name], list) else [body[name]]
            for turn in turns:
                lines.extend(map(format_text, _iter_turn_lines(name, turn)))
    return escape_controls("\n".join(lines))


def format_outline(text: str) -> str:
    """Return `text` as indented lines if it is a JSON object, and otherwise unchanged."""
    try:
        return "\n".join(_iter_outline_lines(msgspec.json.decode(text, type=dict), ""))
    except msgspec.DecodeError, RecursionError:
        return text


def _iter_outline_lines(container: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    for name, value in container.items() if isinstance(container, dict) else enumerate(container, 1):
        if isinstance(value, dict | list) and value:
            yield f"{indent}{name}:"
            yield from _iter_outline_lines(value, indent + "  ")
        elif isinstance(value, str) and "\n" in value:
            yield f"{indent}{name}:"
            yield from (f"{indent}  | {line}" for line in value.removesuffix("\n").split("\n"))
        else:
            yield f"{indent}{name}: {_format_value(value)}"


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def _iter_turn_lines(role: str, turn: object) -> Iterator[str]:
    match turn:
        case {"role": turn_role, "content": content, **other_fields} if not other_fields:
            role, turn = turn_role, content
    yield f"[{role}]"
    for part in turn if isinstance(turn, list) else [turn]:
        match part:
            case {"type": "text", "text": text, **other_fields} if not other_fields:
                yield _format_value(text)
            case _:
                yield _format_value(part)


def diff_words(old: str, new: str) -> list[str]:
    """Return one line for each change from `old` to `new`, as `context [-removed-]{+added+} context`."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    prefix_length = _count_common_prefix(old_words, new_words)
    suffix_length = _count_common_prefix(old_words[prefix_length:][::-1], new_words[prefix_length:][::-1])
    left, right = (
        words[prefix_length : len(words) - suffix_length][:_MAX_COMPARED_WORD_COUNT]
        for words in (old_words, new_words)
    )
    changes: list[list[int]] = []
    for operation, *bounds in SequenceMatcher(None, left, right).get_opcodes():
        old_start, old_end, new_start, new_end = (prefix_length + bound for bound in bounds)
        if operation == "equal":
            continue
        if changes and old_start - changes[-1][1] <= 1:  # only a space separates the two changes
            changes[-1][1::2] = old_end, new_end
        else:
            changes.append([old_start, old_end, new_start, new_end])
    lines = [
        "".join(old_words[max(0, old_start - _CONTEXT_WORD_COUNT) : old_start])[-_MAX_CHANGE_LENGTH:]
        + _mark_words("[-{}-]", old_words[old_start:old_end])
        + _mark_words("{{+{}+}}", new_words[new_start:new_end])
        + "".join(old_words[old_end : old_end + _CONTEXT_WORD_COUNT])[:_MAX_CHANGE_LENGTH]
        for old_start, old_end, new_start, new_end in changes[:_MAX_CHANGE_COUNT]
    ]
    changed_length = max(len(old_words), len(new_words)) - prefix_length - suffix_length
    has_more = len(changes) > _MAX_CHANGE_COUNT or changed_length > _MAX_COMPARED_WORD_COUNT
    return [line.replace("\n", "\\n") for line in lines] + ["and more"] * has_more


def diff_text(old: str | None, new: str | None) -> list[str]:
    """Return a few lines that show how `new` differs from `old`. None is a text that is absent.

    An edit is an indented line as in `diff_words`. Text that was rewritten has lines with "- " and "+ ".
    """
    old_lines, new_lines = (text.split("\n") if text is not None else [] for text in (old, new))
    lines = []
    for operation, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old_lines, new_lines
    ).get_opcodes():
        left, right = old_lines[old_start:old_end], new_lines[new_start:new_end]
        if operation == "equal":
            continue
        left_text, right_text = "\n".join(left), "\n".join(right)
        words = ([word for word in _WORD.findall(text) if word.strip()] for text in (left_text, right_text))
        similarity = SequenceMatcher(None, next(words), next(words)).quick_ratio()
        if left and right and similarity >= _MIN_EDIT_SIMILARITY:
            lines += [f"  {line}" for line in diff_words(left_text, right_text)]
        else:
            lines += [*_quote_lines("-", left), *_quote_lines("+", right)]
    if (hidden_count := len(lines) - _MAX_LINE_COUNT) > 1:
        return [*lines[:_MAX_LINE_COUNT], f"... {hidden_count:,} more lines"]
    return lines


def _quote_lines(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines[:_MAX_CHANGE_COUNT]:
        yield f"{sign} {line[:_MAX_CHANGE_LENGTH]}{'...' * (len(line) > _MAX_CHANGE_LENGTH)}"
    if len(lines) > _MAX_CHANGE_COUNT:
        yield f"{sign} ... {len(lines) - _MAX_CHANGE_COUNT:,} more lines"


def _count_common_prefix(left_items: list[str], right_items: list[str]) -> int:
    pairs = enumerate(zip(left_items, right_items, strict=False))
    return next(
        (index for index, (one, other) in pairs if one != other), min(len(left_items), len(right_items))
    )


def _mark_words(template: str, words: list[str]) -> str:
    text = "".join(words)
    return (
        template.format(text[:_MAX_CHANGE_LENGTH] + "..." * (len(text) > _MAX_CHANGE_LENGTH)) if text else ""
    )
