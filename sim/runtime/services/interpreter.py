"""The global state of an interpreter, of which each service has its own copy.

One thread runs at a time, so the state is exchanged whenever a thread of another service is about to run.
"""

import importlib._bootstrap
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from sim.kernel import Patcher, VirtualLoop, get_current_loop, suspend_simulation
from sim.runtime.code import is_user_module
from sim.runtime.services.identity import IDENTITY_PATCHES

_IGNORED_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_SYS_ATTRIBUTES = ("path", "argv", "stdin", "stdout", "stderr", "excepthook", "unraisablehook")

type _LoggerSettings = tuple[list[logging.Handler], int, bool]  # handlers, level, propagate


@dataclass
class InterpreterState:
    directory: str
    environment: dict[bytes, bytes]
    attributes: dict[tuple[object, str], Any]  # by owner and name
    entropy_scope: str = ""
    modules: dict[str, ModuleType] = field(default_factory=dict)  # `__main__` and the user's
    loggers: dict[logging.Logger, _LoggerSettings] = field(default_factory=dict)


class StateSwitcher:
    """Holds the state of the simulator as `host`, and exchanges it for those of the services on `loop`.

    `libraries` names modules that all services share. Each switch adds those that were imported since.
    """

    def __init__(self, loop: VirtualLoop, libraries: set[str]) -> None:
        self._loop = loop
        self._environment: dict[bytes, bytes] = vars(os.environ)["_data"]
        self._libraries = libraries
        # Those that a service has configured, with their settings before that.
        self._logger_defaults: dict[logging.Logger, _LoggerSettings] = {
            logging.root: ([], logging.WARNING, True)
        }
        keys: list[tuple[object, str]] = [
            *((sys, name) for name in _SYS_ATTRIBUTES),
            (threading, "excepthook"),
            (warnings, "filters"),
            # A service may block or crash while it holds one of these locks.
            (logging, "_lock"),
            (importlib._bootstrap, "_module_locks"),
            (loop.threads, "pools"),
            (loop.threads, "anyio_pool"),
        ]
        self.host = self._active = InterpreterState("", {}, dict.fromkeys(keys))

    @contextmanager
    def install(self) -> Iterator[None]:
        """Allow switches inside this block. No service shares the user's modules that the host has imported."""
        if main_module := sys.modules.get("__main__"):
            self.host.modules["__main__"] = main_module
        self._save(self.host)
        with Patcher({"logging": self._patch_logging, **IDENTITY_PATCHES}):
            try:
                yield
            finally:
                self.switch_to(self.host)

    def create_state(
        self, directory: str, variables: Mapping[str, str], search_path: list[str], entropy_scope: str
    ) -> InterpreterState:
        """Return the state of a new interpreter in `directory`, with `variables` added to the host's environment,
        `search_path` as `sys.path`, and the random streams of `entropy_scope`.
        """
        added = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        filters = [
            ("default", None, DeprecationWarning, "__main__", 0),
            *(("ignore", None, category, None, 0) for category in _IGNORED_WARNINGS),
        ]
        with suspend_simulation():
            attributes: dict[tuple[object, str], Any] = self.host.attributes | {
                (sys, "path"): search_path,
                (sys, "excepthook"): sys.__excepthook__,
                (sys, "unraisablehook"): sys.__unraisablehook__,
                (threading, "excepthook"): threading.__excepthook__,
                (warnings, "filters"): filters,
                (logging, "_lock"): threading.RLock(),
                (importlib._bootstrap, "_module_locks"): {},
                (self._loop.threads, "pools"): WeakKeyDictionary(),
                (self._loop.threads, "anyio_pool"): None,
            }
        modules = {"__main__": ModuleType("__main__")}
        return InterpreterState(directory, self.host.environment | added, attributes, entropy_scope, modules)

    def switch_to(self, state: InterpreterState) -> None:
        """Make `state` the state of this interpreter."""
        if state is self._active:
            return
        previous, self._active = self._active, state
        self._save(previous)
        with suspend_simulation():
            for name in previous.modules:
                del sys.modules[name]
            sys.modules.update(state.modules)
            if state.directory != previous.directory:
                os.chdir(state.directory)
            self._restore_environment(state.environment)
        for (owner, name), value in state.attributes.items():
            setattr(owner, name, value)
        self._loop.entropy.switch_scope(state.entropy_scope)
        self._restore_loggers(state)

    def _save(self, state: InterpreterState) -> None:
        with suspend_simulation():
            state.directory = os.getcwd()  # noqa: PTH109
        state.environment = self._environment.copy()
        state.attributes = {key: getattr(*key) for key in state.attributes}
        state.loggers = {each: (each.handlers, each.level, each.propagate) for each in self._logger_defaults}
        # New modules are at the end, so a switch does not visit the thousands that it has seen.
        names = list(takewhile(lambda name: name not in self._libraries, reversed(sys.modules)))[::-1]
        if libraries := [name for name in names if not _is_private(name)]:
            self._libraries.update(libraries)
            names = [name for name in names if name not in self._libraries]
        state.modules = {name: sys.modules[name] for name in (*state.modules, *names) if name in sys.modules}

    def _restore_environment(self, environment: dict[bytes, bytes]) -> None:
        # Unlike `-`, `^` does not hash the entries that are equal.
        if changed_entries := environment.items() ^ self._environment.items():
            for name, value in changed_entries:
                if name not in environment:
                    os.unsetenv(name)
                elif environment[name] == value:
                    os.putenv(name, value)
            self._environment.clear()
            self._environment.update(environment)

    def _restore_loggers(self, state: InterpreterState) -> None:
        has_new_level = False
        for logger, defaults in self._logger_defaults.items():
            handlers, level, logger.propagate = state.loggers.get(logger, defaults)
            has_new_level |= level != logger.level
            logger.handlers, logger.level = list(handlers), level
        if has_new_level:
            logging.root.manager._clear_cache()  # type: ignore[attr-defined]

    def _patch_logging(self, patcher: Patcher, module: Any) -> None:
        def wrap(original: Callable[[logging.Logger, Any], None]) -> Callable[[logging.Logger, Any], None]:
            def configure(logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
                if get_current_loop():  # what a library sets on import applies to every service
                    self._logger_defaults.setdefault(
                        logger, (list(logger.handlers), logger.level, logger.propagate)
                    )
                original(logger, *args, **kwargs)

            return configure

        patcher.replace(module.Logger, "addHandler", wrap)
        patcher.replace(module.Logger, "setLevel", wrap)


def _is_private(name: str) -> bool:
    return name == "__main__" or is_user_module(sys.modules[name])
