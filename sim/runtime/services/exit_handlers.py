"""An `atexit` whose handlers belong to the current service."""

import atexit
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sim.kernel import get_current_loop
from sim.runtime.services.streams import get_service_name

handlers_by_service: dict[str, list[partial[Any]]] = defaultdict(list)
_ORIGINALS: dict[str, Any] = {"register": atexit.register, "unregister": atexit.unregister}


@contextmanager
def install_exit_proxies() -> Iterator[None]:
    """Collect the exit handlers of services in `handlers_by_service`, inside this block.

    One that a library registers on import is dropped: a run must not depend on whether it was preloaded.
    """
    vars(atexit).update(register=_register_handler, unregister=_unregister_handler)
    try:
        yield
    finally:
        vars(atexit).update(_ORIGINALS)


def _register_handler[F: Callable[..., Any]](function: F, /, *args: Any, **kwargs: Any) -> F:
    package = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
    if get_current_loop():
        handlers_by_service[get_service_name()].append(partial(function, *args, **kwargs))
    elif package in sys.stdlib_module_names or atexit.register is not _register_handler:
        _ORIGINALS["register"](function, *args, **kwargs)
    return function


def _unregister_handler(function: Callable[..., Any], /) -> None:
    handlers = handlers_by_service[get_service_name()]
    handlers[:] = [handler for handler in handlers if handler.func != function]
    _ORIGINALS["unregister"](function)
