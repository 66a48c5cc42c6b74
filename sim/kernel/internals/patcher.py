"""Process-wide patches that are installed while at least one run is active, and undone after the last."""

import _thread
import importlib._bootstrap
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType
from typing import Any

from sim.kernel.context import suspend_simulation, thread_state
from sim.kernel.internals.memory import Redirect, set_on_builtin_type, update_builtin_type

type WrapperFactory = Callable[[Any], Any]
type Installer = Callable[[Patcher, Any], None]

_lock = _thread.RLock()
# Patchers share one import hook, so that they may exit in any order.
_listeners: list[Patcher] = []
_bootstrap: Any = importlib._bootstrap
_original_find_and_load = _bootstrap._find_and_load


class Patcher:
    """Applies each of `installers` to its module: on entry if the module is imported, or else on import.

    A `wrap` argument takes the original and returns its replacement, which must behave like the original in a
    thread outside any run.
    """

    def __init__(self, installers: Mapping[str, Installer]) -> None:
        self._installers = installers
        self._pending: list[tuple[str, Installer]] = []
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._redirects: dict[int, Redirect] = {}
        self._entry_count = 0
        self._lock = _lock

    def __enter__(self) -> None:
        with suspend_simulation(), self._lock:
            self._entry_count += 1
            if self._entry_count == 1:
                try:
                    self._pending = list(self._installers.items())
                    _add_import_listener(self)
                    self.on_exit(_remove_import_listener, self)
                    self._install()
                except BaseException:
                    self.__exit__()
                    raise

    def __exit__(self, *exc_info: object) -> None:
        with suspend_simulation(), self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._pending = []
                while self._undo:
                    function, args = self._undo.pop()
                    function(*args)

    def on_exit(self, function: Callable[..., object], *args: object) -> None:
        """Call `function(*args)` when the patches are undone."""
        self._undo.append((function, args))

    def set(self, owner: object, name: str, value: object) -> None:
        """Set the attribute `name` of `owner` to `value`. It may shadow a built-in or inherited name."""
        if name in (attributes := vars(owner)):
            self._undo.append((setattr, (owner, name, attributes[name])))
        else:
            self._undo.append((delattr, (owner, name)))
        setattr(owner, name, value)

    def set_class(self, instance: object, cls: type) -> None:
        """Change the class of `instance` to `cls`."""
        self._undo.append((setattr, (instance, "__class__", type(instance))))
        instance.__class__ = cls

    def replace(self, owner: object, name: str, wrap: WrapperFactory) -> None:
        """Replace the attribute `name` of `owner` with `wrap(original)`."""
        self.set(owner, name, wrap(getattr(owner, name)))

    def update_builtin_type(self, cls: type, methods: dict[str, Any]) -> None:
        """Replace the existing methods of the C type `cls` that `methods` names."""
        originals = vars(cls)
        self._undo.append((update_builtin_type, (cls, {name: originals[name] for name in methods})))
        update_builtin_type(cls, methods)

    def set_on_builtin_type(self, cls: type, name: str, value: object) -> None:
        """Replace the attribute `name` of the C type `cls` with `value`, and update its type slot."""
        self._undo.append((set_on_builtin_type, (cls, name, vars(cls)[name])))
        set_on_builtin_type(cls, name, value)

    def redirect(self, function: object, wrap: WrapperFactory) -> None:
        """Redirect the built-in `function` to `wrap(original)` under all its names, unless it is None or a
        mock.
        """
        if type(function) is BuiltinFunctionType:
            redirect = self._redirects.get(id(function))
            if redirect is None:
                redirect = self._redirects[id(function)] = Redirect(function, wrap)
            self._undo.append((redirect.disable, ()))
            redirect.enable()

    def _install(self) -> None:
        entries, self._pending = self._pending, []  # An installer may import, and so re-enter.
        for name, install in entries:
            module = sys.modules.get(name)
            if module is None or getattr(module.__spec__, "_initializing", False):
                self._pending.append((name, install))
            else:
                install(self, module)


def _add_import_listener(patcher: Patcher) -> None:
    global _original_find_and_load
    if not _listeners and _bootstrap._find_and_load is not _find_and_load:
        _original_find_and_load, _bootstrap._find_and_load = _bootstrap._find_and_load, _find_and_load
    _listeners.append(patcher)


def _remove_import_listener(patcher: Patcher) -> None:
    _listeners.remove(patcher)
    if not _listeners:
        _bootstrap._find_and_load = _original_find_and_load


def _find_and_load(name: str, *args: object, **kwargs: object) -> object:
    # Only the first run in a process executes an import, so the import must not affect that run.
    loop, was_offline = thread_state.loop or thread_state.importing_loop, thread_state.is_offline
    with suspend_simulation():
        thread_state.importing_loop, thread_state.is_offline = loop, True
        try:
            module = _original_find_and_load(name, *args, **kwargs)
        finally:
            thread_state.importing_loop, thread_state.is_offline = None, was_offline
        for patcher in list(_listeners):
            # The outermost import also finds a module that was added to `sys.modules` in another way.
            if name in patcher._installers or not was_offline:
                with _lock:
                    patcher._install()
    return module
