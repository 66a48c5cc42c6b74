"""Reports each read of an environment variable."""

import os
from collections.abc import Callable
from typing import Any

from sim.kernel import Patcher


def observe_variable_reads(on_read: Callable[[str, str | None], None]) -> Patcher:
    """Return a context in which a read calls `on_read(name, value)`. The value of a missing variable is None."""

    def wrap_read(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def read_variable(environment: Any, name: Any) -> Any:
            try:
                value = original(environment, name)
            except KeyError:
                on_read(os.fsdecode(name), None)
                raise
            on_read(os.fsdecode(name), os.fsdecode(value))
            return value

        return read_variable

    return Patcher({"os": lambda patcher, module: patcher.replace(module._Environ, "__getitem__", wrap_read)})
