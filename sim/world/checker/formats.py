"""Parses a service's files, in the format that their names imply."""

import json
import re
import tomllib
from functools import lru_cache
from typing import Any, Literal

from sim.config.toml import is_too_deep
from sim.world.checker.dependencies import parse_requirements
from sim.world.checker.violation import MAX_DEPTH, RuleViolation, quote_text
lazy from sim.world.checker.python import Module
lazy from sim.world.checker.yaml_tree import parse_yaml

SHARED_FILE = "platform.yaml"
MAX_CHARACTERS = 256 * 1024
MAX_SHARED_CHARACTERS = 2 * 1024 * 1024  # it may hold an override for each of thousands of services

Format = Literal["YAML", "JSON", "TOML", "Python", "requirements", "text"]
DATA_FORMATS: tuple[Format, ...] = ("YAML", "JSON", "TOML")
_FORMAT_BY_SUFFIX: dict[str, Format] = {
    "yaml": "YAML",
    "yml": "YAML",
    "json": "JSON",
    "toml": "TOML",
    "py": "Python",
}


def get_format(path: str) -> Format:
    """Return the format that the file name in `path` implies."""
    name = path.rpartition("/")[2].lower()
    if name.startswith("requirements") and name.endswith((".txt", ".in")):
        return "requirements"
    return _FORMAT_BY_SUFFIX.get(name.rpartition(".")[2], "text")


def parse_file(path: str, text: str) -> Any:
    """Return `text` parsed as the file `path`, cached, so do not modify it. Raise `RuleViolation` if invalid."""
    limit = MAX_SHARED_CHARACTERS if path == SHARED_FILE else MAX_CHARACTERS
    if len(text) > limit:
        raise RuleViolation(f"{path} is longer than the limit of {limit:,} characters")
    content, message = _parse_cached(get_format(path), text)
    if message:
        raise RuleViolation(f"{path} {message}")
    return content


def get_value(data: Any, key: str) -> Any:
    """Return the value in `data` at the dotted `key`, such as `ports.0.number`, or None. Names may have dots."""
    parts = key.split(".")
    while parts:
        if isinstance(data, list) and parts[0].isdecimal() and int(parts[0]) < len(data):
            data, parts = data[int(parts[0])], parts[1:]
            continue
        lengths = range(1, len(parts) + 1) if isinstance(data, dict) else ()
        length = next((n for n in lengths if ".".join(parts[:n]) in data), None)
        if length is None:
            return None
        data, parts = data[".".join(parts[:length])], parts[length:]
    return data


@lru_cache(maxsize=512)
def _parse_cached(file_format: Format, text: str) -> tuple[Any, str]:
    try:
        if "\0" in text:
            raise RuleViolation("holds a NUL byte")
        return _PARSERS[file_format](re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))), ""
    except RuleViolation as violation:
        return None, str(violation)
    except ValueError, SyntaxError, RecursionError, MemoryError:
        # One message for all, because which limit a parser reaches first depends on Python's version.
        return None, f"is not valid {file_format}"


def _parse_json(text: str) -> Any:
    def reject_constant(constant: str) -> None:
        raise ValueError(constant)

    # Nesting is counted first, since the parser's own limit depends on Python's version.
    depth = 0
    for bracket in re.findall(r'"(?:[^"\\]|\\.)*"?|([][{}])', text):
        depth += (bracket in ("[", "{")) - (bracket in ("]", "}"))
        if depth > MAX_DEPTH:
            raise RecursionError
    return json.loads(text, object_pairs_hook=_build_unique_dict, parse_constant=reject_constant)


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise RuleViolation(f"has the key `{quote_text(key)}` twice")
        table[key] = value
    return table


def _parse_toml(text: str) -> Any:
    # tomllib takes quadratic time over a key of very many parts.
    if any(line.partition("=")[0].count(".") > 16 * MAX_DEPTH for line in re.split("[\n{,]", text)):
        raise RecursionError
    if is_too_deep(table := tomllib.loads(text)):
        raise RecursionError
    return table


# The lambdas defer the lazy imports until a file needs them.
_PARSERS: dict[Format, Any] = {
    "YAML": lambda text: parse_yaml(text),
    "JSON": _parse_json,
    "TOML": _parse_toml,
    "Python": lambda text: Module(text),
    "requirements": parse_requirements,
    "text": str,
}
