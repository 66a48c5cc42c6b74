"""Builds schemas and regular expressions in the parent: on first use, they can take most of a short run.

A child records the calls that missed a library's own cache, and its parent repeats them. The caches hold functions
of types and patterns only, so a later child gets what it would have built.
"""

import gc
import io
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from sim.kernel import Patcher
from sim.runtime.code import is_user_module
from sim.runtime.library_caches import build_model_schema
from sim.runtime.tested_versions import is_tested_library

# By module, the `lru_cache` functions whose result depends only on their arguments.
CACHED_FUNCTIONS = {
    "anthropic._models": ("TypeAdapter",),
    "openai._models": ("TypeAdapter", "_tagged_adapter", "_tagged_variants"),
    "openai._utils._transform": ("get_type_hints", "_plain_typeddict_union"),
}
_TESTED_PYDANTIC_VERSION = "2."
# These bound the parent's work if each run creates new arguments.
_MAX_CALL_COUNT = 10_000
_MAX_HEAP_SCAN_COUNT = 16


class _Call(NamedTuple):
    module_name: str
    function_name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


_missed_calls: list[_Call] = []  # in a child
_pending: list[bytes] = []
_seen: set[bytes] = set()
_heap_scan_count = 0


@contextmanager
def observe_caches(pickles: list[bytes]) -> Iterator[None]:
    """In a child, add to `pickles` the calls in this block that miss a cache, for `add_calls`."""
    _missed_calls.clear()
    patterns = vars(re)["_cache"]  # by type, pattern and flags
    known_patterns = set(patterns)
    installers = dict.fromkeys(CACHED_FUNCTIONS, _patch_functions)
    with Patcher({**installers, "pydantic._internal._model_construction": _patch_pydantic}):
        yield
    _missed_calls.extend(
        _Call("re", "compile", key[1:], {}) for key in list(patterns) if key not in known_patterns
    )
    for call in _missed_calls:
        with suppress(Exception):  # such as a class that is local to a function
            _Pickler(file := io.BytesIO()).dump(call)
            pickles.append(file.getvalue())


def add_calls(pickles: Iterable[bytes]) -> None:
    """Have the next `fill_caches` repeat the calls in `pickles`."""
    if len(_seen) < _MAX_CALL_COUNT:
        _pending.extend(each for each in pickles if each not in _seen)


def fill_caches() -> None:
    """Repeat the pending calls. One that needs a module or an object that this process lacks is left to children."""
    objects: dict[int, object] = {}
    while _pending:
        data = _pending.pop(0)
        # A call that warns must warn in each run, so it fails here and is not cached.
        with suppress(Exception), warnings.catch_warnings(action="error"):
            call: _Call = _Unpickler(data, objects).load()
            _seen.add(data)
            getattr(sys.modules[call.module_name], call.function_name)(*call.arguments, **call.keywords)


def _is_marker(value: object) -> bool:
    """An SDK annotates its unions with these. They compare by identity, so a copy would be another cache key."""
    return type(value).__name__ in ("PropertyInfo", "UnionDiscriminator")


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return id(value) if _is_marker(value) else None  # fork preserves addresses


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: dict[int, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = objects

    def find_class(self, module_name: str, name: str) -> Any:
        if is_user_module(sys.modules[module_name]):  # only `preload_libraries` decides what to import
            raise pickle.UnpicklingError(f"{module_name} is one of the user's modules")
        return super().find_class(module_name, name)

    def persistent_load(self, address: int) -> object:
        global _heap_scan_count
        if not self._objects and _heap_scan_count < _MAX_HEAP_SCAN_COUNT:
            _heap_scan_count += 1
            self._objects |= {id(value): value for value in gc.get_objects() if _is_marker(value)}
        return self._objects[address]


def _patch_functions(patcher: Patcher, module: Any) -> None:
    def wrap(name: str, cached: Any) -> Callable[..., Any]:
        def call_and_record(*arguments: Any, **keywords: Any) -> Any:
            miss_count = cached.cache_info().misses
            result = cached(*arguments, **keywords)
            if cached.cache_info().misses != miss_count:
                _missed_calls.append(_Call(module.__name__, name, arguments, keywords))
            return result

        return call_and_record

    for name in CACHED_FUNCTIONS[module.__name__] if is_tested_library(module.__spec__) else ():
        if hasattr(vars(module).get(name), "cache_info"):
            patcher.replace(module, name, partial(wrap, name))


def _patch_pydantic(patcher: Patcher, module: Any) -> None:
    def wrap(original: Callable[..., bool]) -> Callable[..., bool]:
        def complete_model_class(model: Any, *arguments: Any, **keywords: Any) -> bool:
            is_complete = original(model, *arguments, **keywords)
            if is_complete and model.model_config.get("defer_build"):
                _missed_calls.append(
                    _Call(build_model_schema.__module__, build_model_schema.__name__, (model,), {})
                )
            return is_complete

        return complete_model_class

    if sys.modules["pydantic.version"].VERSION.startswith(_TESTED_PYDANTIC_VERSION):
        patcher.replace(module, "complete_model_class", wrap)
