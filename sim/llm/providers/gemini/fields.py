"""Reads a Gemini request, in which any field may be in camel case or in snake case."""

import re
from typing import Any

from sim.codec import Json


def get_field(value: Any, *path: str) -> Any:
    """Return the field of `value` at `path`, whose names are in camel case, or None if it is missing."""
    for name in path:
        value = _convert_names(value).get(name) if isinstance(value, dict) else None
    return value


def get_items(value: Any, *path: str) -> list[Any]:
    """Return the list in `value` at `path`. The API accepts one item in place of a list."""
    items = get_field(value, *path)
    return items if isinstance(items, list) else [] if items is None else [items]


def get_schema(owner: Any, json_field: str, openapi_field: str) -> Json | None:
    """Return the JSON Schema that `owner` has in `json_field`, or in OpenAPI form in `openapi_field`."""
    schema: Json | None = get_field(owner, json_field) or _convert_schema(get_field(owner, openapi_field))
    return schema


def _convert_names(value: Json) -> Json:
    return {re.sub(r"_(.)", lambda match: match[1].upper(), name): item for name, item in value.items()}


def _convert_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_convert_schema, schema)]
    if not isinstance(schema, dict):
        return schema
    converted_fields: Json = {}
    for keyword, value in _convert_names(schema).items():
        if keyword in ("properties", "defs", "$defs"):
            value = {name: _convert_schema(item) for name, item in value.items()}
        elif keyword in ("items", "anyOf"):
            value = _convert_schema(value)
        elif keyword == "type" and isinstance(value, str):
            value = value.lower()
        converted_fields["$ref" if keyword == "ref" else keyword] = value
    return converted_fields
