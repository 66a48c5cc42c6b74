"""The state that a function's result may depend on besides its arguments: its object and its closure."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any


def get_captured_names(function: Any) -> list[str]:
    """Return the names of the closure variables of `function`, and `self` if it is a bound method."""
    return [*_get_cells(function), *["self"] * inspect.ismethod(function)]


def split_captured_state(
    function: Any, arguments: Mapping[str, Any], ignored: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the ordinary `arguments`, and the state of `function` by names such as `self.owner`.

    Both omit the names in `ignored`.
    """
    ordinary = {name: value for name, value in arguments.items() if name not in ignored}
    state: dict[str, Any] = {"self": function.__self__} if inspect.ismethod(function) else {}
    state |= {name: ordinary.pop(name) for name in ("self", "cls") if name in ordinary}
    for name, cell in _get_cells(function).items():
        with suppress(ValueError):  # not assigned yet
            state[name] = cell.cell_contents
    if "self" not in ignored and hasattr(state.get("self"), "__dict__") and not _is_code(state["self"]):
        owner = state.pop("self")
        state |= {f"self.{name}": value for name, value in vars(owner).items()} | {"self": type(owner)}
    return ordinary, {
        name: value.__name__ if _is_code(value) else value
        for name, value in state.items()
        if name not in ignored
    }


def _get_cells(function: Any) -> dict[str, Any]:
    inner_function = inspect.unwrap(function)
    cells = getattr(inner_function, "__closure__", None)
    return dict(zip(inner_function.__code__.co_freevars, cells, strict=True)) if cells else {}


def _is_code(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value)
