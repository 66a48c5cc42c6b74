"""Builds arguments that a tool's input schema accepts."""

import re
import string
from contextlib import suppress
from re import _parser  # type: ignore[attr-defined]  # the standard library has no public parser
from typing import Any

from sim.codec import Json
from sim.llm.schema import build_placeholder

_CHARACTERS = "a1A" + string.printable
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


def build_arguments(schema: Json) -> Any:
    """Return the simplest arguments for `schema`. Unlike a placeholder, its strings match their patterns."""
    schema = _replace_patterns(schema)
    return build_placeholder(schema, schema) or {}


def _replace_patterns(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_replace_patterns, schema)]
    if not isinstance(schema, dict):
        return schema
    if isinstance(pattern := schema.get("pattern"), str) and "enum" not in schema:
        with suppress(re.error):  # Python cannot parse every ECMAScript pattern
            min_length = int(schema.get("minLength", 0))
            texts = (_build_match(_parser.parse(pattern), count) for count in range(1, min_length + 2))
            for text in (build_placeholder(schema, schema), *texts):
                if isinstance(text, str) and len(text) >= min_length and re.search(pattern, text):
                    return {"const": text}
    return {keyword: _replace_patterns(value) for keyword, value in schema.items()}


def _build_match(nodes: Any, repeat_count: int) -> str:
    """Return a text for the parsed `nodes`, with each repetition as near to `repeat_count` as it allows."""
    text = ""
    for operator, value in nodes:
        match operator.name:
            case "LITERAL":
                text += chr(value)
            case "ANY" | "NOT_LITERAL":
                text += "b" if value == ord("a") else "a"
            case "IN" | "CATEGORY":
                members = value if operator.name == "IN" else [(operator, value)]
                is_negated = members[0][0].name == "NEGATE"
                text += next((each for each in _CHARACTERS if _is_member(each, members) != is_negated), "")
            case "BRANCH":
                text += _build_match(value[1][0], repeat_count)
            case "SUBPATTERN":
                text += _build_match(value[-1], repeat_count)
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _build_match(value[2], repeat_count) * min(max(value[0], repeat_count), value[1])
    return text


def _is_member(character: str, members: Any) -> bool:
    for operator, value in members:
        match operator.name:
            case "LITERAL" if ord(character) == value:
                return True
            case "RANGE" if value[0] <= ord(character) <= value[1]:
                return True
            case "CATEGORY" if category := _CATEGORIES.get(value.name.rpartition("_")[2]):
                if bool(re.match(category, character)) != ("NOT" in value.name):
                    return True
    return False
