"""Loads a topology, and the user's other functions, from "file.py:function"."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from sim.config.files import format_suggestion, read_text
from sim.errors import BadInput

Function = Callable[..., Any]
_PACKAGE = Path(__file__).resolve().parents[1]
_STDLIB = Path(os.__file__).parent

_INSTALLATION_PREFIXES = (f"{_PACKAGE}/", f"{_STDLIB}/")


def is_user_module(module: object) -> bool:
    """Return True if `module` is from outside Python, the simulator and the installed libraries."""
    spec = vars(module).get("__spec__") if issubclass(type(module), ModuleType) else None
    return spec is not None and is_user_spec(spec)


def is_user_spec(spec: ModuleSpec) -> bool:
    """Return True if `spec` locates one of the user's modules or namespace packages."""
    path = spec.origin if spec.has_location else None
    if spec.origin is None:
        with suppress(KeyError):  # its parent package is no longer imported
            path = next(iter(spec.submodule_search_locations or ()), None)
    return path is not None and not _is_installed(path)


def has_user_module(name: str, directories: list[str]) -> bool:
    """Return True if `directories` hold a module or a package of the user's with the top-level `name`."""
    spec = PathFinder.find_spec(name, directories)
    return bool(spec and spec.has_location and is_user_spec(spec))


def _is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path or path.startswith(_INSTALLATION_PREFIXES)


def load_shipped_topology(name: str) -> Function:
    """Return the `main` of the shipped topology `name`. Raise `BadInput` if there is none."""
    known_names = [path.parent.name for path in (_PACKAGE / "topologies").glob("[!_]*/__init__.py")]
    if name not in known_names:
        raise BadInput(
            f'no topology `{name}` is shipped. {format_suggestion(name, known_names)} Yours is "file.py:function".'
        )
    main: Function = import_module(f"sim.topologies.{name}").main
    return main


def hash_code(path: Path) -> str:
    """Return the SHA-256 of the text at `path`, which does not depend on its line endings."""
    return sha256(read_text(path).encode()).hexdigest()


class UserModules:
    """Imports the user's files, and removes them from `sys.modules` on exit, for the runs that are not forked."""

    def __init__(self) -> None:
        self.files: list[Path] = []  # on exit: every file of the user's that was imported
        self._loaded: dict[Path, ModuleType] = {}
        self._directories: list[str] = []
        self._imported_before: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._directories:
            return
        for name in sorted(sys.modules.keys() - self._imported_before):
            path = Path(vars(sys.modules[name]).get("__file__") or "")
            if self._is_user_file(path):
                self.files.append(path)
                del sys.modules[name]
        for directory in self._directories:
            sys.path.remove(directory)

    def load_function(self, reference: str) -> Function:
        """Return the function that `reference` names as "file.py:function". Raise `BadInput` if there is none."""
        file, _, name = reference.rpartition(":")
        module = self._loaded.get(Path(file)) or self._import_file(Path(file))
        if not callable(function := getattr(module, name, None)):
            defined_names = [key for key, value in vars(module).items() if _is_defined_in(value, module)]
            raise BadInput(f"{file} has no function `{name}`. {format_suggestion(name, defined_names)}")
        return function  # type: ignore[no-any-return]

    def _import_file(self, path: Path) -> ModuleType:
        if not self._directories:
            self._imported_before = set(sys.modules)
        if str(path.parent) not in self._directories:
            self._directories.append(str(path.parent))
            sys.path.insert(0, str(path.parent))
        name = path.stem
        while existing_module := sys.modules.get(name):
            if name not in self._imported_before and getattr(existing_module, "__file__", None) == str(path):
                return existing_module  # another of the user's files has imported it in this run
            name += "_"
        spec = spec_from_file_location(name, path)
        assert spec
        module = self._loaded[path] = sys.modules[name] = module_from_spec(spec)
        exec(_compile_source(path, read_text(path)), vars(module))
        return module

    def _is_user_file(self, path: Path) -> bool:
        if path in self._loaded:
            return True
        if path.suffix != ".py" or _is_installed(str(path)):
            return False
        return any(path.is_relative_to(directory) for directory in self._directories)


@lru_cache(maxsize=64)
def _compile_source(path: Path, source: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def _is_defined_in(value: object, module: ModuleType) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__
