"""Corrupts the JSON value of a successful tool call."""

from typing import Any

from sim.faults.kinds import EmptyReply, ToolFault

MAINTENANCE_PAGE = "<html><body>This service is temporarily unavailable.</body></html>"


def corrupt_value(fault: ToolFault, value: Any) -> Any:
    """Return `value` as `fault`, an empty or wrongly shaped reply, leaves it."""
    if isinstance(fault, EmptyReply):
        return type(value)() if isinstance(value, dict | list | str) else None
    if isinstance(value, dict):
        return dict.fromkeys(value)
    return {"items": value} if isinstance(value, list) else None
