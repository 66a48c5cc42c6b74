"""Defers the import of an SDK's generated types and resources: thousands of modules, of which a program uses few.

These modules only define classes, so the time of their import is not observable. Every other module of the SDK
that its `__init__` imports is loaded as usual. The mechanism is Python's own: `__lazy_modules__`, from PEP 810.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import LazyImportType, ModuleType
from typing import Any

from sim.kernel import Patcher
from sim.runtime.tested_versions import is_tested_library

DEFERRED_SDKS = ("anthropic", "openai", "langsmith")
DEFERRED_MODULES = ("types", "resources", "_error_classes")


def is_deferred(name: str) -> bool:
    """Return True if the module `name` is one of the generated types, resources or error tables of an SDK."""
    sdk, package, *_ = f"{name}.".split(".", 2)
    return sdk in DEFERRED_SDKS and package in DEFERRED_MODULES


class _DeferredModules:
    __contains__ = staticmethod(is_deferred)


def _wrap_module_from_spec(original: Callable[[ModuleSpec], ModuleType]) -> Callable[..., ModuleType]:
    def module_from_spec(spec: ModuleSpec) -> ModuleType:
        module = original(spec)
        if spec.name.partition(".")[0] in DEFERRED_SDKS and is_tested_library(spec):
            if "." in spec.name:  # the SDK's `__init__` changes the `__module__` of what it exports
                vars(module)["__lazy_modules__"] = _DeferredModules()
            if spec.submodule_search_locations:
                vars(module)["__getattr__"] = partial(_import_submodule, module)
                vars(module)["__dir__"] = partial(_list_attributes, module)
        return module

    return module_from_spec


def _import_submodule(package: ModuleType, name: str) -> ModuleType:
    """After a stock import, a submodule is an attribute of its package because another module has imported it."""
    if name.isidentifier() and PathFinder.find_spec(name, package.__path__):
        with suppress(ImportError):
            return import_module(f"{package.__name__}.{name}")
    raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}", name=name, obj=package)


def _list_attributes(package: ModuleType) -> list[str]:
    resolve_deferred_imports(package.__name__.partition(".")[0])
    return [name for name, value in vars(package).items() if not _is_added(name, value)]


def _is_added(name: str, value: object) -> bool:
    return type(value) is _DeferredModules or (name in ("__getattr__", "__dir__") and type(value) is partial)


def resolve_deferred_imports(sdk: str) -> None:
    """Import all that a stock import of the package `sdk` would have."""
    while deferred := [
        (module, name)
        for module_name, module in list(sys.modules.items())
        if module_name.partition(".")[0] == sdk
        for name, value in vars(module).items()
        if type(value) is LazyImportType
    ]:
        for module, name in deferred:
            getattr(module, name)


def _patch_importlib(patcher: Patcher, module: Any) -> None:
    patcher.replace(module, "module_from_spec", _wrap_module_from_spec)


DEFERRED_IMPORTS = Patcher({"importlib._bootstrap": _patch_importlib})
