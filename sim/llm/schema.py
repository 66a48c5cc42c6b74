"""JSON Schemas: one that the API accepts for a reply type, and a placeholder value for any."""

import math
from functools import lru_cache
from typing import Any

import msgspec

from sim.codec import Json, is_pydantic
from sim.errors import BadInput

_COPIED_KEYWORDS = ("type", "enum", "const", "required")
_IGNORED_KEYWORDS = ("title", "default", "discriminator", "$defs")
_FORMAT_EXAMPLES = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT0S",
    "email": "placeholder@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_MAX_DEPTH = 32


@lru_cache(maxsize=256)  # bounded, since each run of a sweep defines the user's types again
def build_output_config(reply_type: Any) -> Json:
    """Return the request field that asks for a `reply_type`. Raise `BadInput` if the API cannot express it."""
    name = getattr(reply_type, "__name__", str(reply_type))
    try:
        root = reply_type.model_json_schema() if is_pydantic(reply_type) else msgspec.json.schema(reply_type)
        return {"format": {"type": "json_schema", "schema": _make_strict(root, root, name, ())}}
    except TypeError as error:
        raise BadInput(f"{name} cannot be a reply type: {error}") from None


def _resolve_reference(root: Json, reference: str) -> Json:
    for step in reference.split("/")[1:]:
        root = root[step]
    return root


def _make_strict(schema: Json, root: Json, key_path: str, ancestors: tuple[str, ...]) -> Json:
    """Structured output supports no recursion, `oneOf`, open objects or bounds, so bounds go in the description."""
    remaining_schema = {
        keyword: value for keyword, value in schema.items() if keyword not in _IGNORED_KEYWORDS
    }
    if reference := remaining_schema.pop("$ref", None):
        if reference in ancestors:
            raise TypeError(f"{key_path} contains itself. Use a flat list whose items name their parent.")
        return _make_strict(
            {**_resolve_reference(root, reference), **remaining_schema},
            root,
            key_path,
            (*ancestors, reference),
        )
    strict = {
        keyword: remaining_schema.pop(keyword) for keyword in _COPIED_KEYWORDS if keyword in remaining_schema
    }
    if choices := remaining_schema.pop("anyOf", None) or remaining_schema.pop("oneOf", None):
        strict["anyOf"] = [_make_strict(choice, root, key_path, ancestors) for choice in choices]
    elif not strict:
        raise TypeError(f"{key_path} may hold anything. Give it a type.")
    elif strict.get("type") == "object":
        if "properties" not in remaining_schema:
            raise TypeError(f"{key_path} is a dict, which would come back empty. Use a list of records.")
        fields = remaining_schema.pop("properties").items()
        strict["properties"] = {
            key: _make_strict(field, root, f"{key_path}.{key}", ancestors) for key, field in fields
        }
        strict["additionalProperties"] = False
        remaining_schema.pop("additionalProperties", None)
    elif strict.get("type") == "array":
        if "prefixItems" in remaining_schema:
            raise TypeError(f"{key_path} is a tuple of fixed length. Use a record or a list.")
        strict["items"] = _make_strict(remaining_schema.pop("items", {}), root, f"{key_path}[]", ancestors)
    elif remaining_schema.get("format") in _FORMAT_EXAMPLES:
        strict["format"] = remaining_schema.pop("format")
    # The indentation of a docstring must not reach the prompt.
    words = remaining_schema.pop("description", "").split()
    if words := [*words, *([msgspec.json.encode(remaining_schema).decode()] if remaining_schema else [])]:
        strict["description"] = " ".join(words)
    return strict


def build_placeholder(schema: Any, root: Json, depth: int = 0) -> Any:
    """Return the simplest value for `schema`, which is `depth` levels inside `root`. It ignores `pattern`."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    if "$ref" in schema:
        return build_placeholder(_resolve_reference(root, schema["$ref"]), root, depth + 1)
    schema = {**_parse_described_bounds(schema.get("description", "")), **schema}
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return build_placeholder({} if {"type": "null"} in choices else choices[0], root, depth + 1)
    schema_type = schema.get("type")
    match schema_type[0] if isinstance(schema_type, list) else schema_type:
        case "object":
            fields = schema.get("properties", {})
            return {
                key: build_placeholder(fields.get(key), root, depth + 1) for key in schema.get("required", ())
            }
        case "array":
            items = schema.get("prefixItems") or [schema.get("items")] * int(schema.get("minItems", 0))
            return [build_placeholder(item, root, depth + 1) for item in items]
        case "string":
            text = "placeholder".ljust(int(schema.get("minLength", 0)), "_")
            return _FORMAT_EXAMPLES.get(
                schema.get("format", ""), text[: int(schema.get("maxLength", len(text)))]
            )
        case "integer" | "number":
            return _choose_number(schema)
        case "boolean":
            return False
    return None


def _parse_described_bounds(description: str) -> dict[str, float]:
    """`_make_strict` and the SDK move bounds to the end of a description: `{minimum: 1, maximum: 5}`."""
    bounds = {}
    for pair in description.rpartition("{")[2].removesuffix("}").split(","):
        keyword, _, number = pair.partition(":")
        if number.strip().removeprefix("-").replace(".", "", 1).isdecimal():
            bounds[keyword.strip(' "')] = float(number)
    return bounds if description.endswith("}") else {}


def _choose_number(schema: Json) -> float:
    """Return the multiple nearest to zero that is in bounds, or else the middle of the bounds."""
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    nearest = round(min(max(0, low), high) / step)
    for value in (nearest * step, (nearest + 1) * step, (nearest - 1) * step):
        if low <= value <= high and value not in map(schema.get, ("exclusiveMinimum", "exclusiveMaximum")):
            return int(value) if value == int(value) else float(value)
    return float(low + high) / 2


def alter_value(value: Any, schema: Any, root: Json) -> Any:
    """Return `value` with one scalar changed within `schema`, a part of `root`. Return it as is if none can be."""
    schema = schema if isinstance(schema, dict) else {}
    if "$ref" in schema:
        return alter_value(value, _resolve_reference(root, schema["$ref"]), root)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        choices = [choice for choice in choices if choice != {"type": "null"}]
        return alter_value(value, choices[0], root) if len(choices) == 1 else value
    if "enum" in schema:
        return next((choice for choice in schema["enum"] if choice != value), value)
    if schema.keys() & {"const", "pattern", "format", "prefixItems", "uniqueItems"}:
        return value
    match value:
        case bool():
            return not value
        case int() | float():
            step = schema.get("multipleOf", 1)
            low = max(schema.get(name, -math.inf) for name in ("minimum", "exclusiveMinimum"))
            high = min(schema.get(name, math.inf) for name in ("maximum", "exclusiveMaximum"))
            exclusive_bounds = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
            neighbours = (each for each in (value + step, value - step) if each not in exclusive_bounds)
            return next((each for each in neighbours if low <= each <= high), value)
        case str() if value:
            return value[:-1] + ("1" if value[-1] == "0" else "0")
        case [first, *rest]:
            return [alter_value(first, schema.get("items"), root), *rest]
        case dict():
            for name, item in value.items():
                if (altered_item := alter_value(item, schema.get("properties", {}).get(name), root)) != item:
                    return value | {name: altered_item}
    return value
