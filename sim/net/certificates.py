"""Defers loading the default CA certificates, which takes about 20 ms, until a real connection needs them."""

import os
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

from sim.kernel import Patcher, get_current_loop, is_in_run

_CERTIFI_SUFFIX = f"{os.sep}certifi{os.sep}cacert.pem"
_STORE_READERS = ("_wrap_socket", "_wrap_bio", "get_ca_certs", "cert_store_stats")
_load_locations = ssl.SSLContext.load_verify_locations


def _defer_load(context: ssl.SSLContext, cafile: str | None, capath: str | None) -> None:
    # These are instance attributes, so they still work if `context` outlives the run's patches.
    attributes = vars(context)
    attributes.setdefault("_deferred_locations", {})[cafile, capath] = None
    for name in _STORE_READERS:
        attributes[name] = partial(_call_with_store, ref(context), name)


def _call_with_store(reference: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    context = reference()
    if not (name.startswith("_wrap") and get_current_loop()):
        locations = context._deferred_locations
        for location in list(locations):
            _load_locations(context, *location)
            locations.pop(location, None)  # Only now, because another thread may be about to connect.
    return getattr(type(context), name)(context, *args, **kwargs)


def _wrap_load_locations(original: Callable[..., None]) -> Callable[..., None]:
    def load_verify_locations(
        context: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        # Any other file is loaded at once, so that the program sees its errors.
        if is_in_run() and cadata is None and isinstance(cafile, str):
            defaults = ssl.get_default_verify_paths()
            is_default_file = cafile.endswith(_CERTIFI_SUFFIX) or cafile == defaults.cafile
            if is_default_file and capath in (None, defaults.capath):
                return _defer_load(context, cafile, capath)
        return original(context, cafile, capath, cadata)

    return load_verify_locations


def _wrap_set_default_paths(original: Callable[..., None]) -> Callable[..., None]:
    def set_default_verify_paths(context: ssl.SSLContext) -> None:
        if is_in_run() and (paths := ssl.get_default_verify_paths()).cafile:
            return _defer_load(context, paths.cafile, paths.capath)
        return original(context)

    return set_default_verify_paths


def patch_certificates(patcher: Patcher, module: Any) -> None:
    """Patch `module.SSLContext` with `patcher`, so that a run's contexts load default certificates lazily."""
    patcher.replace(module.SSLContext, "load_verify_locations", _wrap_load_locations)
    patcher.replace(module.SSLContext, "set_default_verify_paths", _wrap_set_default_paths)
