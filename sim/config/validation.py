"""Converts a table to typed settings, or raises an error with the location and the likely fix."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from sim.codec import from_plain
from sim.config.characters import format_character_hint
from sim.config.files import format_suggestion, read_text
from sim.errors import BadInput

KeyPath = Sequence[str | int]

_TYPE_DESCRIPTIONS = {
    "`object`": "a table",
    "`array`": "a list",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
}
_SECRET_KEY = re.compile(
    r"(?i)secret|passw|passphrase|credential|authorization|cookie|token(?!s)|keys?$"
    r"|(?<![a-z])(auth|bearer|jwt|pat|pass|pwd|dsn|headers|env)(?![a-z])"
)
_MAX_SHOWN_LENGTH = 60


def validate[T](data: object, expected_type: type[T], origin: Path | str, key_path: KeyPath = ()) -> T:
    """Return `data` as an `expected_type`. Raise `BadInput` naming `key_path` in the file or option `origin`."""
    try:
        return from_plain(data, expected_type)
    except msgspec.ValidationError as error:
        raise make_setting_error(origin, *_diagnose_error(data, expected_type, error, key_path)) from None


def make_setting_error(origin: Path | str, keys: KeyPath, message: str) -> BadInput:
    """Return an error with `message`, located at the path `keys` in the file or option `origin`."""
    dotted_path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    line = _find_line_number(origin, keys) if isinstance(origin, Path) else None
    location = [f"{origin}:{line}" if line else str(origin), *([dotted_path] if dotted_path else [])]
    return BadInput(": ".join([*location, message]))


def _find_line_number(path: Path, keys: KeyPath) -> int | None:
    """Search the text at `path` for each of `keys` in order, since tomllib keeps no positions."""
    text, offset, key_offset = read_text(path), 0, None
    for key, next_key in zip(keys, [*keys[1:], None], strict=False):
        if isinstance(key, str):
            key_pattern = re.compile(
                rf"""(?m)(?:^|[\[.{{,])[ \t]*["']?({re.escape(key)})["']?[ \t]*(\]\]|[=.\]])"""
            )
            matches = list(key_pattern.finditer(text, offset))
            if matches:
                in_array = isinstance(next_key, int) and matches[0][2] == "]]" and next_key < len(matches)
                key_offset = offset = matches[next_key if in_array else 0].end(1)  # type: ignore[index]
    return None if key_offset is None else text.count("\n", 0, key_offset) + 1


def _diagnose_error(
    data: Any, expected_type: Any, error: msgspec.ValidationError, keys: KeyPath
) -> tuple[KeyPath, str]:
    """Return the path and message of the innermost invalid value. The path in `error` omits a dict's keys."""
    choices = _get_union_members(expected_type, data)
    for key, value, value_type in _get_children(data, choices[0]):
        try:
            from_plain(value, value_type)
        except msgspec.ValidationError as inner_error:
            return _diagnose_error(value, value_type, inner_error, [*keys, key])
    message, _, path = str(error).partition(" - at `")
    if unknown_match := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        return [
            *keys,
            unknown_match[1],
        ], f"unknown key. {format_suggestion(unknown_match[1], get_field_types(choices[0]))}"
    if missing_match := re.fullmatch(r"Object missing required field `(.*)`", message):
        return keys, f"`{missing_match[1]}` is missing. Add it."
    if isinstance(data, dict) and (field := path.strip("$.`")) in data:  # the tag of a union
        keys, data = [*keys, field], data[field]
        if message.startswith("Invalid value"):
            suggestion = format_suggestion(str(data), [choice.__struct_config__.tag for choice in choices])
            return keys, f"{_format_value(data, keys)} is not a known {field}. {suggestion}"
    value_text = _format_value(data, keys)
    if isinstance(data, str) and _is_quoted_scalar(data, expected_type):
        return keys, f"expected a number or a boolean, but found the text {value_text}. Remove the quotes."
    literals = [value for choice in choices if get_origin(choice) is Literal for value in get_args(choice)]
    if literals and (isinstance(data, str) or len(choices) == 1):
        return keys, f"{value_text} is not one of the choices. {format_suggestion(str(data), literals)}"
    if message.startswith("Expected"):
        message = message.partition(", got")[0].replace(" | null", "").replace("Expected", "expected")
        for type_name, description in _TYPE_DESCRIPTIONS.items():
            message = message.replace(type_name, description)
        message += f", but found {value_text}"
    else:  # from a type's own validator, which may quote its input
        message = re.sub(r" \[type=\w+, input_value=.*", "", message).replace(repr(data), value_text)
    hint = format_character_hint(data) if isinstance(data, str) else ""
    return keys, f"{message}. {hint}" if hint else message


def _is_quoted_scalar(text: str, expected_type: Any) -> bool:
    try:
        return isinstance(msgspec.json.decode(text, type=expected_type), int | float)
    except msgspec.DecodeError, TypeError:
        return False


def _format_value(value: Any, keys: KeyPath) -> str:
    """Return `value` for an error message, or only its type if it could contain a credential."""
    if isinstance(value, dict | list | tuple):
        return "a table" if isinstance(value, dict) else "a list"
    if any(_SECRET_KEY.search(str(key)) for key in keys):
        return "a value that is not shown"
    # Never truncate: the redaction of known secrets matches only whole values.
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"a value of {len(str(value))} characters"


def _get_union_members(expected_type: Any, data: Any) -> list[Any]:
    """Return the members of the union `expected_type` that `data` could be intended as."""
    if get_origin(expected_type) is Annotated:
        return _get_union_members(get_args(expected_type)[0], data)
    if get_origin(expected_type) not in (Union, UnionType):
        return [expected_type]
    members = [member for member in get_args(expected_type) if member is not NoneType]
    if not isinstance(data, dict):
        return [m for m in members if isinstance(data, list) and get_origin(m) in (list, tuple)] or members
    tables = [m for m in members if hasattr(m, "__struct_config__") or get_origin(m) is dict] or members
    tagged_tables = [
        (table, table.__struct_config__) for table in tables if hasattr(table, "__struct_config__")
    ]
    return [table for table, config in tagged_tables if data.get(config.tag_field) == config.tag] or tables


def get_field_types(expected_type: Any) -> dict[str, Any]:
    """Return the field types of the struct or dataclass `expected_type` by name, or {} for another type."""
    if isinstance(expected_type, type) and issubclass(expected_type, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(expected_type)}
    return (
        get_type_hints(expected_type, include_extras=True)
        if hasattr(expected_type, "__dataclass_fields__")
        else {}
    )


def _get_children(data: Any, expected_type: Any) -> list[tuple[str | int, Any, Any]]:
    """Return the key, value and expected type of each item in `data`."""
    origin, arguments = get_origin(expected_type), get_args(expected_type)
    if isinstance(data, dict):
        fields = dict.fromkeys(data, arguments[1]) if origin is dict else get_field_types(expected_type)
        return [(key, value, fields[key]) for key, value in data.items() if key in fields]
    if isinstance(data, list) and origin in (list, tuple):
        is_homogeneous = origin is list or arguments[-1] is ...
        return list(
            zip(
                range(len(data)),
                data,
                [arguments[0]] * len(data) if is_homogeneous else arguments,
                strict=False,
            )
        )
    return []
