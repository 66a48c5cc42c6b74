"""Caches around the steps of an SDK call that give the same result in every run."""

import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from sim.codec import hash_bytes
from sim.kernel import Patcher
from sim.result_cache import find_result, store_result
from sim.runtime.tested_versions import is_tested_library

_SEEN = b""  # the result for a reply that has occurred, but has no stored model


def _cache_models(construct_type: Callable[..., object]) -> Callable[..., object]:
    """A reply's model is stored when it is built a second time, so that a reply that never recurs costs little."""

    def construct_or_copy(*, type_: object, value: object) -> object:
        if not _is_sdk_model(type_):
            return construct_type(type_=type_, value=value)
        key = hash_bytes(pickle.dumps((type_, value)))
        if data := find_result(key):
            return pickle.loads(data)
        model = construct_type(type_=type_, value=value)
        store_result(key, _SEEN if data is None else _dump_model(model))
        return model

    return construct_or_copy


def _is_sdk_model(response_type: object) -> bool:
    """The user's classes, also as type arguments, may have validators with side effects."""
    return (
        isinstance(response_type, type)
        and response_type.__module__.startswith(("anthropic.types.", "openai.types."))
        and response_type.__qualname__.isidentifier()
    )


def _dump_model(model: object) -> bytes:
    with suppress(pickle.PicklingError):
        _ModelPickler(file := io.BytesIO()).dump(model)
        return file.getvalue()
    return _SEEN


class _ModelPickler(pickle.Pickler):
    """Also preserves the order of `model_fields_set`, and whether the SDK has built the schema of the class."""

    def reducer_override(self, value: Any) -> Any:
        if (is_built := getattr(type(value), "__pydantic_complete__", None)) is None:
            return NotImplemented
        state = value.__getstate__()
        fields_set = state.pop("__pydantic_fields_set__")
        names = [name for name, _ in value if name in fields_set]
        if list(set(names)) != list(fields_set):
            raise pickle.PicklingError("`model_fields_set` was not built in the order of the fields")
        return _restore_model, (type(value), is_built, state, names)


def build_model_schema(model_class: Any) -> None:
    """Build the schema of a pydantic `model_class` that defers it, as its first use would."""
    model_class.model_rebuild(raise_errors=False, _parent_namespace_depth=0)


def _restore_model(cls: Any, is_built: bool, state: dict[str, Any], names: list[str]) -> object:
    if is_built and not cls.__pydantic_complete__:
        build_model_schema(cls)
    model = cls.__new__(cls)
    model.__setstate__(state | {"__pydantic_fields_set__": set(names)})
    return model


def _skip_unused_span(sdk: Any, start_span: Callable[..., object]) -> Callable[..., object]:
    """The SDK computes the attributes of a span, and then discards it if there is no provider and no parent."""
    trace, tracing = sdk.trace, sys.modules["anthropic._tracing"]

    def start_span_if_used(tracer: object, *args: object, **options: object) -> object:
        is_unused = (
            type(tracer) is trace.ProxyTracer
            and type(trace.get_tracer_provider()) is trace.ProxyTracerProvider
            and trace.get_current_span() is trace.INVALID_SPAN
            and not tracing.trace_headers(trace.INVALID_SPAN)
        )
        return None if is_unused else start_span(tracer, *args, **options)

    return start_span_if_used


def _patch_sdk(patcher: Patcher, module: Any) -> None:
    if is_tested_library(module.__spec__):
        patcher.replace(module, "construct_type", _cache_models)
        if hasattr(module, "start_api_call_span"):
            patcher.replace(module, "start_api_call_span", partial(_skip_unused_span, module))


def _patch_url_parser(patcher: Patcher, module: Any) -> None:
    if is_tested_library(module.__spec__):
        patcher.replace(module, "_parse_url", lru_cache(typed=True))  # its result is immutable


LIBRARY_CACHES = Patcher(
    {
        "anthropic._base_client": _patch_sdk,
        "openai._base_client": _patch_sdk,
        "httpx2._urlparse": _patch_url_parser,
    }
)
