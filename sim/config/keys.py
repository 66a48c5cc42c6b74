"""Conversion between nested tables and dotted keys, such as `bus.lease`."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

Table = dict[str, Any]


def flatten(table: Mapping[str, Any], leaf_keys: Container[str] = (), prefix: str = "") -> Table:
    """Return the values in `table` by dotted key, each key starting with `prefix`.

    A nested table whose dotted key is in `leaf_keys` is kept as one value. Any other empty table is omitted.
    """
    flat: Table = {}
    for name, value in table.items():
        key = prefix + name
        is_nested = isinstance(value, dict) and key not in leaf_keys
        flat |= flatten(value, leaf_keys, f"{key}.") if is_nested else {key: value}
    return flat


def nest(keys: Sequence[str], value: Any) -> Table:
    """Return the nested table that has `value` at the non-empty path `keys`."""
    return {keys[0]: nest(keys[1:], value) if len(keys) > 1 else value}


def get_nested(table: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value at the path `keys` in `table`, or None if there is none."""
    value: Any = table
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def merge(base: Table, overrides: Table) -> Table:
    """Return `base` with `overrides` applied recursively, modifying neither.

    Only a plain `dict` is merged: an override of a subclass of `dict` replaces the value in `base`.
    """
    merged_table = dict(base)
    for key, value in overrides.items():
        is_mergeable = type(value) is dict and isinstance(base.get(key), dict)
        merged_table[key] = type(base[key])(merge(base[key], value)) if is_mergeable else value
    return merged_table
