"""Imports in the parent the libraries that its children need, so that each run does not import them again."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module

from sim.net.backstop import block_real_network
from sim.runtime.code import has_user_module, is_user_module
from sim.runtime.isolation.conditional import ConditionalModules, override_environment
from sim.runtime.isolation.deferred_imports import is_deferred
from sim.runtime.isolation.import_observer import ImportObserver, Imports
from sim.runtime.services.exit_handlers import install_exit_proxies
from sim.runtime.services.streams import install_stream_proxies
from sim.workers import worker

service_variables: set[str] = set()  # the names in the `env` of every service that this process may run
_pending: Imports = {}
_preloaded: Imports = {}
_conditional_names: set[str] = set()
_conditional_modules = ConditionalModules()
_host_modules: list[str] = []  # the user's
_library_modules: set[str] = set()
_exported_variables: dict[str, str] = {}  # set by the imports that are not conditional


def add_imports(imports: Imports) -> None:
    """Have the next `preload_libraries` import `imports`."""
    for name, each in imports.items():
        if each.is_conditional:
            is_needed = name not in _conditional_names
        else:  # after a conditional import, it would be hidden with that one
            is_needed = name not in _preloaded and not _conditional_names
        if is_needed:
            _pending[name] = each


def get_known_imports() -> Imports:
    """Return what this process has found it can preload, for `add_imports` in a worker with the same environment."""
    return _preloaded | _pending


def preload_libraries(is_network_blocked: bool) -> None:
    """Import the pending libraries. One that fails is left for a child to import, and to report.

    With `is_network_blocked`, native code cannot connect during an import, as it cannot in a child.
    """

    def import_offline() -> None:
        block_real_network()  # for this thread only
        _import_pending_libraries()

    if not _pending:
        return
    with _disable_gc(), install_stream_proxies(), install_exit_proxies():
        if is_network_blocked:
            (thread := threading.Thread(target=import_offline, daemon=True)).start()
            thread.join()
        else:
            _import_pending_libraries()


def _import_pending_libraries() -> None:
    imports = _pending.copy()
    _pending.clear()
    with override_environment({}, _exported_variables):
        for name, each in imports.items():
            if not each.is_conditional:
                _preloaded[name] = each
                _import_library(name)
        for name, each in imports.items():
            if each.is_conditional:
                _conditional_names.add(name)
                with _conditional_modules.use_variables(each.variables):
                    _import_library(name)


def _import_library(name: str) -> None:
    if not is_deferred(name) or name.partition(".")[0] in sys.modules:  # the SDK itself may be unsafe
        with suppress(Exception, SystemExit):
            import_module(name)


def scan_host_modules() -> list[str]:
    """Return the user's modules in the parent, such as a test's. A child would copy a page for each name it read."""
    _classify_modules(len(sys.modules), id(sys.modules[next(reversed(sys.modules))]))
    return _host_modules


@lru_cache(maxsize=1)
def _classify_modules(module_count: int, last_module_id: int) -> None:
    _conditional_modules.update_names()
    _host_modules[:] = [name for name, module in list(sys.modules.items()) if is_user_module(module)]
    _library_modules.clear()
    _library_modules.update(sys.modules.keys() - {"__main__", *_host_modules, *_conditional_modules.names})


def unload_stale_modules(variables: Iterable[str], directories: list[str]) -> set[str]:
    """In a child, unload the user's modules, and each preloaded library that read one of `variables` or that
    `directories` shadow. Return the names of the parent's other modules.
    """
    for name in _host_modules:
        sys.modules.pop(name, None)
    stale = {name.partition(".")[0] for name, each in _preloaded.items() if each.variables.keys() & variables}
    for name in {name.partition(".")[0] for name in _preloaded} - sys.stdlib_module_names - {"sim"}:
        if name in stale or has_user_module(name, directories):
            for module_name in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[module_name]
                _library_modules.discard(module_name)
    return _library_modules


@contextmanager
def observe_imports(imports: Imports, on_mismatch: Callable[[], None]) -> Iterator[None]:
    """In a child, add to `imports` those in this block that its parent may preload.

    Call `on_mismatch()` if the parent has imported a library with other variables than the program's.
    """
    for name, value in _exported_variables.items():  # as the imports of this child would have
        os.environ.setdefault(name, value)
    observer = ImportObserver(imports, service_variables, allows_conditional=worker.can_be_replaced)
    _conditional_modules.hide(observer.start_conditional_imports, on_mismatch)
    with observer.observe():
        yield


@contextmanager
def _disable_gc() -> Iterator[None]:
    """An import creates many objects and almost no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # these two calls move every object to the oldest generation, without a traversal
        gc.unfreeze()
        if was_enabled:
            gc.enable()
