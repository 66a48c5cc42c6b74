"""Libraries that read a variable which the program sets before it imports them, as with `load_dotenv`.

A worker imports them with the values that a run had. Each child hides them all until the program imports one. From
then on, each variable that they read must have that value. If not, the worker exits, and a new one repeats the run.
"""

import importlib._bootstrap
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sim.kernel import is_in_run
from sim.runtime.code import has_user_module

type Variables = dict[str, str | None]  # None if it is unset


class ConditionalModules:
    """The modules that this process has imported since its first `use_variables`."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._unconditional_names: set[str] | None = None
        self._required_variables: Variables = {}
        self._exported_variables: dict[str, str] = {}  # set by these imports

    @contextmanager
    def use_variables(self, variables: Variables) -> Iterator[None]:
        """Give the imports in this block `variables`, which a child must then have too."""
        if self._unconditional_names is None:
            self._unconditional_names = set(sys.modules)
        for name in variables.keys() - self._exported_variables:
            self._required_variables.setdefault(name, variables[name])
        with override_environment(
            self._required_variables | self._exported_variables, self._exported_variables
        ):
            yield

    def update_names(self) -> None:
        """Set `names`. Python's and the simulator's own modules depend on no variable of a program."""
        if (unconditional_names := self._unconditional_names) is not None:
            shared_packages = {"sim", *sys.stdlib_module_names}
            new_names = (name for name in sys.modules if name not in unconditional_names)
            self.names = [name for name in new_names if name.partition(".")[0] not in shared_packages]

    def hide(self, on_import: Callable[[], None], on_mismatch: Callable[[], None]) -> None:
        """In a child, remove the modules until one is imported, and then call `on_import()`.

        Call `on_mismatch()` if the program might have got other modules by importing them itself.
        """
        modules = {name: sys.modules.pop(name) for name in self.names}
        attributes = [
            (vars(sys.modules[package]), attribute, vars(sys.modules[package]).pop(attribute))
            for package, _, attribute in (name.rpartition(".") for name in modules)
            if attribute in getattr(sys.modules.get(package), "__dict__", ())
        ]
        bootstrap = vars(importlib._bootstrap)
        find_and_load = bootstrap["_find_and_load_unlocked"]

        def restore_or_load(name: str, *args: Any, **kwargs: Any) -> Any:
            if name not in modules:
                return find_and_load(name, *args, **kwargs)
            bootstrap["_find_and_load_unlocked"] = find_and_load
            has_values = all(os.environ.get(key) == value for key, value in self._required_variables.items())
            if not has_values or _is_shadowed(modules):
                on_mismatch()
            sys.modules.update(modules)
            for namespace, attribute, value in attributes:
                namespace[attribute] = value
            os.environ.update(self._exported_variables)
            self._observe_writes(on_mismatch)  # the program may not have imported every module yet
            on_import()
            return modules[name]

        if modules:
            bootstrap["_find_and_load_unlocked"] = restore_or_load

    def _observe_writes(self, on_mismatch: Callable[[], None]) -> None:
        values = self._required_variables | self._exported_variables

        def wrap(write: Callable[..., None]) -> Callable[..., None]:
            def write_variable(environment: Any, key: Any, *value: Any) -> None:
                write(environment, key, *value)
                if (
                    is_in_run()
                    and (name := os.fsdecode(key)) in values
                    and os.environ.get(name) != values[name]
                ):
                    on_mismatch()

            return write_variable

        for method in ("__setitem__", "__delitem__"):
            setattr(type(os.environ), method, wrap(getattr(type(os.environ), method)))


def _is_shadowed(module_names: Iterable[str]) -> bool:
    """Another variant of a sweep may have its own module with the name of a library."""
    directories = [path for path in sys.path if not path.startswith((sys.prefix, sys.base_prefix))]
    return any(has_user_module(name, directories) for name in module_names if "." not in name)


@contextmanager
def override_environment(variables: Mapping[str, str | None], exported: dict[str, str]) -> Iterator[None]:
    """Set `variables` inside this block. Undo what the block itself sets, and add that to `exported`."""
    original = dict(os.environ)
    environment = {name: value for name, value in {**original, **variables}.items() if value is not None}
    _set_environment(environment)
    try:
        yield
    finally:
        exported.update(os.environ.items() - environment.items())
        _set_environment(original)


def _set_environment(environment: Mapping[str, str]) -> None:
    for name in os.environ.keys() - environment:
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())
