"""Routes `socket`, `select`, `ssl` and asyncio to the network of the current run."""

import asyncio
import errno
import socket
from collections.abc import Callable
from functools import cache
from typing import Any

from sim.kernel import Patcher, get_current_loop
from sim.kernel.polling import descriptors, wrap_poller_factory
from sim.net.endpoint import Endpoint, RealSocket
from sim.net.native import NATIVE_PATCHES
from sim.net.streams import Stream, connect_streams, make_error
from sim.net.tls import patch_ssl, patch_truststore

_METHOD_NAMES = """
    getsockname getpeername getsockopt setsockopt bind listen _accept connect connect_ex shutdown recv recv_into
    recvfrom recvfrom_into recvmsg send sendall sendto sendmsg"""
_get_fd = RealSocket.fileno
_get_family, _get_type = RealSocket.family.__get__, RealSocket.type.__get__  # Without conversion to enums.


def _get_network() -> Any:
    return loop.network if (loop := get_current_loop()) else None


def _make_method(name: str, original: Callable[..., Any] | None = None) -> Callable[..., Any]:
    simulated = getattr(Endpoint, name)

    def call(sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
        if (endpoint := descriptors.get(_get_fd(sock))) is None:
            if _get_fd(sock) < 0 and _get_network():
                raise make_error(errno.EBADF)
            return (original or getattr(RealSocket, name))(sock, *args, **kwargs)
        return simulated(endpoint, sock, *args, **kwargs)

    return call


def _release(fd: int) -> None:
    if endpoint := descriptors.get(fd):
        endpoint.unregister(fd)


def _initialize(sock: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None) -> None:
    _original_initialize(sock, family, type, proto, fileno)
    if fileno is None:
        _release(fd := _get_fd(sock))  # `os.close` may have closed a simulated descriptor with this number.
        if network := _get_network():
            if not network.has_sockets:
                network.has_sockets = True
                network.loop.exit_stack.enter_context(_SOCKET_PATCHES)
            Endpoint(network, _get_family(sock), _get_type(sock)).register(fd)


def _close(sock: socket.socket, close: Callable[..., None] = RealSocket.close) -> None:
    _release(_get_fd(sock))
    close(sock)


def _finalize(sock: socket.socket) -> None:
    _release(_get_fd(sock))
    RealSocket.__del__(sock)


_convert_to_enum = cache(vars(socket)["_intenum_converter"])  # asyncio reads `family` and `type` repeatedly.
_original_initialize = socket.socket.__init__
_SOCKET_METHODS = {name: _make_method(name) for name in _METHOD_NAMES.split()} | {
    "__del__": _finalize,
    "_real_close": _close,
    "dup": _make_method("dup", socket.socket.dup),
    "_sendfile_use_sendfile": _make_method("sendfile", vars(socket.socket)["_sendfile_use_sendfile"]),
}


def _patch_socket_methods(patcher: Patcher, module: Any) -> None:
    # Patching the class, and not its name, covers earlier imports and subclasses.
    for name, method in _SOCKET_METHODS.items():
        patcher.set(module.socket, name, method)
    patcher.set(module, "_intenum_converter", _convert_to_enum)


# A run installs these when it creates its first socket, so that other runs do not pay for them.
_SOCKET_PATCHES = Patcher({"socket": _patch_socket_methods})


def _patch_socket(patcher: Patcher, module: Any) -> None:
    patcher.set(module.socket, "__init__", _initialize)


def _patch_selectors(patcher: Patcher, module: Any) -> None:
    patcher.redirect(module.select.poll, wrap_poller_factory)  # `PollSelector` calls it too.
    if hasattr(module, "EpollSelector"):
        patcher.replace(
            module.EpollSelector, "_selector_cls", lambda cls: staticmethod(wrap_poller_factory(cls))
        )
    else:
        patcher.set(module, "DefaultSelector", module.PollSelector)


def _wrap_make_self_pipe(original: Callable[[Any], None]) -> Callable[[Any], None]:
    # Other socket pairs stay real, for `os.read`. This one would cost a system call at every thread switch.
    def make_self_pipe(loop: Any) -> None:
        if (network := _get_network()) is None:
            return original(loop)
        loop._ssock, loop._csock = pair = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        host = network.get_current_host()
        for sock, stream in zip(pair, connect_streams(Stream(host, ""), Stream(host, "")), strict=True):
            sock.setblocking(False)
            descriptors[sock.fileno()].finish_connect(stream)
        loop._internal_fds += 1
        loop._add_reader(loop._ssock.fileno(), loop._read_from_self)
        return None

    return make_self_pipe


def _wrap_getaddrinfo(original: Callable[..., Any]) -> Callable[..., Any]:
    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: Any) -> Any:
        if _get_network():  # It does not block, so it needs no thread.
            return socket.getaddrinfo(host, port, **options)
        return await original(loop, host, port, **options)

    return getaddrinfo


def _patch_asyncio(patcher: Patcher, module: Any) -> None:
    patcher.replace(module.BaseSelectorEventLoop, "_make_self_pipe", _wrap_make_self_pipe)
    patcher.replace(asyncio.BaseEventLoop, "getaddrinfo", _wrap_getaddrinfo)


NETWORK_PATCHES = Patcher(
    {
        "socket": _patch_socket,
        "selectors": _patch_selectors,
        "asyncio.selector_events": _patch_asyncio,
        "ssl": patch_ssl,
        "truststore._api": patch_truststore,
        **NATIVE_PATCHES,
    }
)
