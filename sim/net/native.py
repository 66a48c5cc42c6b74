"""Libraries that open sockets in native code, where the simulation cannot intercept them."""

import asyncio
import errno
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from sim.kernel import Patcher, get_current_loop
from sim.kernel.context import thread_state
from sim.kernel.internals.patcher import Installer
from sim.net.refusals import refuse

_HTTP_METHODS = "request get head options delete post put patch"
_GRPC_CALL = "__call__ with_call future"
_GRPC_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")

# By module, then by class ("" for the module itself), the functions that may connect.
_ENTRY_POINTS: dict[str, dict[str, str]] = {
    "grpc._channel": {
        **{f"_{kind}MultiCallable": _GRPC_CALL for kind in (*_GRPC_KINDS, "SingleThreadedUnaryStream")},
        "Channel": "subscribe",
    },
    # In `grpc.aio`, the constructors start a thread that blocks in native code.
    "grpc.aio._channel": {
        **{f"{kind}MultiCallable": "__call__" for kind in _GRPC_KINDS},
        "Channel": "__init__ get_state",
    },
    "grpc._server": {"_Server": "start"},
    "grpc.aio._server": {"Server": "__init__"},
    "psycopg.pq": {"PGconn": "connect connect_start ping"},
    "psycopg2": {"": "_connect"},
    "confluent_kafka.cimpl": {
        "Producer": "__init__ produce",
        "Consumer": "__init__ poll consume",
        "ShareConsumer": "__init__",
        "_AdminClientImpl": "__init__",
    },
    "pycurl": {"Curl": "perform perform_rb perform_rs", "CurlMulti": "add_handle"},
    "curl_cffi": {"Curl": "perform", "AsyncCurl": "add_handle"},
    "primp": dict.fromkeys(("", "Client", "AsyncClient"), _HTTP_METHODS),
    "pyqwest._pyqwest": {
        **dict.fromkeys(("Client", "SyncClient"), f"{_HTTP_METHODS} execute stream"),
        "HTTPTransport": "execute",
        "SyncHTTPTransport": "execute_sync",
    },
    "pycares": {"Channel": "getaddrinfo gethostbyaddr gethostbyname getnameinfo query search"},
    "zmq.sugar.socket": {"Socket": "connect bind"},
    "uvloop.loop": {"Loop": "run_forever run_until_complete"},
}


def _guard(library: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if loop := get_current_loop():
            refuse(
                loop, f"The run used {library}, which opens sockets in native code that cannot be simulated"
            )
        if thread_state.is_offline:
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"{library} cannot connect during an import")
        return original(*args, **kwargs)

    return call


class _GuardedMethod:
    """Guards a method or class method of any type."""

    def __init__(self, library: str, original: Any) -> None:
        self._library, self._original = library, original

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return _guard(self._library, self._original.__get__(instance, owner))


def _guard_module(module_name: str, patcher: Patcher, module: Any) -> None:
    library = module_name.partition(".")[0]
    for class_name, names in _ENTRY_POINTS[module_name].items():
        owner: Any = getattr(module, class_name, None) if class_name else module
        for name in names.split() if owner else ():
            if (original := vars(owner).get(name)) is None:
                continue  # The names cover several releases.
            if class_name:
                patcher.set_on_builtin_type(owner, name, _GuardedMethod(library, original))
            else:
                patcher.redirect(original, partial(_guard, library))


def _replace_uvloop(patcher: Patcher, module: Any) -> None:
    patcher.set(module, "Loop", asyncio.SelectorEventLoop)  # `run` and `new_event_loop` look it up.


def _replace_zuvloop(patcher: Patcher, module: Any) -> None:
    patcher.set(module, "new_event_loop", asyncio.SelectorEventLoop)  # uvicorn prefers it to uvloop.


def _replace_aiodns(patcher: Patcher, connector: Any) -> None:
    resolver = sys.modules["aiohttp.resolver"]
    patcher.set(
        connector, "DefaultResolver", resolver.ThreadedResolver
    )  # It is aiodns, if that is installed.


NATIVE_PATCHES: dict[str, Installer] = {
    **{name: partial(_guard_module, name) for name in _ENTRY_POINTS},
    "uvloop": _replace_uvloop,
    "zuvloop": _replace_zuvloop,
    "aiohttp.connector": _replace_aiodns,
}
