"""Parses TOML, with errors that name invisible and look-alike characters."""

import re
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sim.config.characters import describe_character, is_invisible, to_ascii
from sim.config.keys import Table
from sim.errors import BadInput

MAX_NESTING = 64

_MAX_SUSPECT_COUNT = 16  # each one costs a parse
_QUOTED_WORD = re.compile(r"""(?=["']([^"' \n]+)["'])""")


def parse_toml(text: str, origin: Path | str) -> Table:
    """Return the table in `text`. Raise `BadInput`, naming the file or option `origin`, if it is invalid."""
    try:
        table = tomllib.loads(text)
        if is_too_deep(table):
            raise RecursionError
    except RecursionError:
        raise BadInput(f"{origin}: nested deeper than the limit of {MAX_NESTING}") from None
    except ValueError as error:
        if isinstance(error, tomllib.TOMLDecodeError) and (offset := _find_bad_character(error)) is not None:
            raise _make_character_error(origin, error.doc, offset, "not valid TOML, because of") from None
        advice = ". Remove the Markdown code fence." if text.lstrip().startswith("```") else ""
        raise BadInput(f"{origin}: not valid TOML: {error}{advice}") from None
    if not text.isascii():
        _check_quoted_words(text, table, origin)
    return table


def is_too_deep(table: Table) -> bool:
    """Return True if `table` has more than `MAX_NESTING` levels of tables and lists."""
    return any(islice(_iter_levels(table), MAX_NESTING, None))


def _iter_levels(table: Table) -> Iterator[list[Any]]:
    level: list[Any] = [table]
    while level:
        yield level
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [value for values in children for value in values if isinstance(value, dict | list)]


def _find_bad_character(error: tomllib.TOMLDecodeError) -> int | None:
    """Return the offset of the non-ASCII character that caused `error`, or None if there is none."""
    text, position = error.doc, error.pos
    if not text[position : position + 1].isascii():
        return position
    # The parser may stop elsewhere, as after a curly closing quote. Test whether a replacement gets it further.
    line_end = position + len(text[position:].partition("\n")[0])
    offsets = [match.start() for match in re.finditer(r"[^\x00-\x7f]", text[:line_end])]
    suspects = (offset for offset in reversed(offsets) if to_ascii(text[offset]) != text[offset])
    for offset in islice(suspects, _MAX_SUSPECT_COUNT):
        replacement = to_ascii(text[offset])
        try:
            tomllib.loads(text[:offset] + replacement + text[offset + 1 :])
        except (ValueError, RecursionError) as new_error:
            if getattr(new_error, "pos", 0) < position + max(len(replacement), 1):
                continue
        return offset
    return None


def _check_quoted_words(text: str, table: Table, origin: Path | str) -> None:
    """Reject a name or pattern with an invisible first or last character, since it would silently not match."""
    nodes = [node for level in _iter_levels(table) for node in level]
    items = (item for node in nodes for item in ([*node, *node.values()] if isinstance(node, dict) else node))
    strings = {item for item in items if isinstance(item, str)}
    for match in _QUOTED_WORD.finditer(text):
        for offset in (match.start(1), match.end(1) - 1):
            is_comment = text[text.rfind("\n", 0, offset) + 1 : offset].lstrip().startswith("#")
            if match[1] in strings and is_invisible(text[offset]) and not is_comment:
                raise _make_character_error(origin, text, offset, "a quoted word starts or ends with")


def _make_character_error(origin: Path | str, text: str, offset: int, reason: str) -> BadInput:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    location = f"{origin}:{line}:{column}" if isinstance(origin, Path) else origin
    return BadInput(f"{location}: {reason} the character {describe_character(text[offset])}")
