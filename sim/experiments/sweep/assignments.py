"""Formats settings as the `KEY=VALUE` arguments of `--set`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def format_assignment(key: str, value: object) -> str:
    """Return the argument that sets the dotted `key` to `value`."""
    return f"{key}={format_toml(value)}"


def format_fault_assignment(fault: str, key: str, value: object) -> str:
    """Return the argument that sets `key` of the fault named `fault` to `value`."""
    if _BARE_KEY.fullmatch(fault):
        return format_assignment(f"faults.{fault}.{key}", value)
    return format_assignment("faults", {fault: {key: value}})  # a dot or `=` in its name would split the key


def format_toml(value: object) -> str:
    """Return `value` as an inline TOML value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{format_toml(key)} = {format_toml(each)}" for key, each in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", r"\u007f")


def format_value(value: object) -> str:
    """Return `value` for display: a string unquoted, and anything else as TOML."""
    return value if isinstance(value, str) else format_toml(value)


def make_relative(name: str) -> str:
    """Return the path `name` relative to the working directory if it is inside, and otherwise unchanged."""
    path, working_directory = Path(name), Path.cwd()
    return path.relative_to(working_directory).as_posix() if path.is_relative_to(working_directory) else name
