"""Finds, in a child, the libraries that its parent may import for later children."""

import decimal
import importlib._bootstrap
import logging
import os
import sys
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from importlib.machinery import ModuleSpec
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

from sim.runtime.code import is_user_spec
from sim.runtime.isolation.conditional import Variables
from sim.runtime.isolation.deferred_imports import is_deferred
from sim.runtime.variable_reads import observe_variable_reads


class Import(NamedTuple):
    variables: Variables  # those that it read, with their values at its start
    is_conditional: bool = False  # it, or an earlier import, read a variable that the program had set


type Imports = dict[str, Import]  # by module name


class ImportObserver:
    """Adds to `imports` each library whose preloading gives the module that a child would have imported.

    It must not import one of the user's modules, start a thread, or change state that a service does not inherit.
    Nor may it read one of `service_variables` or another variable that the program has set, except that with
    `allows_conditional`, the first library that does is accepted.
    """

    def __init__(self, imports: Imports, service_variables: Container[str], allows_conditional: bool) -> None:
        self._imports = imports
        self._service_variables = service_variables
        self._allows_conditional = allows_conditional
        self._is_conditional = False
        self._has_unsafe_import = False  # any later library might import the one that cannot be preloaded
        self._read_names: set[str] | None = None  # of the library import that is in progress
        self._environment: dict[bytes, bytes] = {}  # in which the parent would import the next library
        self._load = vars(importlib._bootstrap)["_load_unlocked"]

    @contextmanager
    def observe(self) -> Iterator[None]:
        """Observe the imports in this block."""
        self._environment = _copy_environment()
        vars(importlib._bootstrap)["_load_unlocked"] = self._load_module
        with observe_variable_reads(self._record_read):
            yield

    def start_conditional_imports(self) -> None:
        """Treat later imports as valid only with the current values of the variables."""
        self._is_conditional, self._environment = True, _copy_environment()

    def _record_read(self, name: str, value: str | None) -> None:
        if self._read_names is not None:
            self._read_names.add(name)

    def _load_module(self, spec: ModuleSpec) -> Any:
        if self._has_unsafe_import and not is_deferred(spec.name):
            return self._load(spec)
        if is_user_spec(spec):
            self._has_unsafe_import |= self._read_names is not None
            return self._load(spec)
        if self._read_names is not None:
            return self._load(spec)
        before, thread_count = _copy_environment(), threading.active_count()
        service_state, module_count = _describe_service_state(), len(sys.modules)
        names = self._read_names = set()
        try:
            module = self._load(spec)
        finally:
            self._read_names = None
        changed_names = {os.fsdecode(name) for name, _ in before.items() ^ self._environment.items()}
        exported_entries = _copy_environment().items() - before.items()
        self._environment |= exported_entries
        is_safe = not any(name in changed_names or name in self._service_variables for name in names)
        if self._is_conditional:
            is_safe &= not exported_entries  # a child would export them at its first conditional import
        elif self._allows_conditional and not is_safe:
            is_safe = True
            self.start_conditional_imports()
        is_safe &= (
            threading.active_count() <= thread_count
            and _describe_service_state() == service_state
            and not _has_thread_local_value(len(sys.modules) - module_count)
        )
        self._has_unsafe_import |= not is_safe
        if not self._has_unsafe_import or (is_safe and is_deferred(spec.name)):
            values = {name: before.get(os.fsencode(name)) for name in names}
            variables = {
                name: None if value is None else os.fsdecode(value) for name, value in values.items()
            }
            self._imports[spec.name] = Import(variables, self._is_conditional)
        return module


def _copy_environment() -> dict[bytes, bytes]:
    return dict(vars(os.environ)["_data"])  # decoding it takes longer than a small import


def _describe_service_state() -> object:
    """Return what a service's thread has its own copy of, and so would not inherit from an import in the parent."""
    context = copy_context()
    arithmetic = context.run(decimal.getcontext)  # which creates it on first use
    values = {variable: id(value) for variable, value in context.items() if value is not arithmetic}
    return logging.root.handlers[:], logging.root.level, values, arithmetic.prec, arithmetic.rounding


def _has_thread_local_value(module_count: int) -> bool:
    """Return True if one of the last `module_count` modules has a `threading.local` with a value for this thread."""
    modules = islice(reversed(sys.modules.values()), max(module_count, 0))
    return any(
        type(value) is threading.local and vars(value)
        for module in list(modules)
        if type(module) is ModuleType
        for value in vars(module).values()
    )
