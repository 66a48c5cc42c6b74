"""Reads and modifies the text of the shared file."""

import re
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from sim.world.checker.formats import SHARED_FILE, parse_file
from sim.world.checker.ranges import RangeRule
from sim.world.checker.rule_input import Platform, parse_platform
from sim.world.checker.violation import RuleViolation
from sim.world.spec import WorldSpec

__all__ = ["Platform", "apply_changes", "read_platform", "shared_only"]

# Text that YAML reads back as the same text without quotes: a name, or a number with a unit.
_PLAIN_SCALAR = re.compile(
    r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z][\w.-]*|[0-9.]+(?:ms|[smhd]|/s)", re.ASCII
)


def read_platform(text: str) -> Platform:
    """Return the defaults and overrides in `text`. An invalid part is returned empty."""
    try:
        defaults, overrides = parse_platform(text)
    except RuleViolation:
        return Platform({}, {})
    return Platform(
        dict(defaults), {name: dict(values) for name, values in overrides.items() if isinstance(values, dict)}
    )


def apply_changes(
    text: str,
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
) -> str:
    """Return `text` with `defaults` and `overrides` set. Only its opening comment is kept.

    None unsets a default or removes an override. Raise `RuleViolation` if the file is or would be invalid.
    """
    parse_platform(text)
    platform = read_platform(text)
    merged_overrides = dict(platform.overrides)
    for service, changes in (overrides or {}).items():
        merged_changes = {**merged_overrides.get(service, {}), **changes}
        merged_overrides[service] = {key: value for key, value in merged_changes.items() if value is not None}
    data = parse_file(SHARED_FILE, text) | {
        "defaults": {**platform.defaults, **(defaults or {})},
        "overrides": {service: values for service, values in sorted(merged_overrides.items()) if values},
    }
    comment = takewhile(lambda line: line.startswith("#"), text.split("\n"))
    changed_text = "\n".join([*comment, *_format_lines(data, "")]) + "\n"
    parse_platform(changed_text)  # a key can be too long for YAML, or a value too large for the file
    return changed_text


def shared_only(spec: WorldSpec, keys: Collection[str]) -> WorldSpec:
    """Return a copy of `spec` in which only the shared file can fix a risk that depends on one of `keys`."""

    def restrict_rule(rule: Any) -> Any:
        return replace(rule, own=False) if isinstance(rule, RangeRule) and rule.shared in keys else rule

    return replace(
        spec, risks=tuple(replace(r, rules=tuple(map(restrict_rule, r.rules))) for r in spec.risks)
    )


def _format_lines(table: Mapping[str, Any], indent: str) -> list[str]:
    lines = []
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            lines += [f"{indent}{_format_scalar(key)}:", *_format_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{_format_scalar(key)}: {_format_scalar(value)}")
    return lines


def _format_scalar(value: Any) -> str:
    if isinstance(value, str) and _PLAIN_SCALAR.fullmatch(value):
        return value
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))  # YAML 1.1 reads 1e+16 as text
    # JSON is YAML, except for characters that YAML forbids or treats as line breaks.
    text = msgspec.json.encode(value).decode()
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)
