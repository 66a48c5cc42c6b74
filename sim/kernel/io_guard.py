"""Refuses sockets, processes and subinterpreters in a run. `sim.net` simulates sockets above this guard."""

import errno
import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from traceback import walk_stack
from typing import Any, NamedTuple, NoReturn

from sim.kernel.context import Loop, suspend_simulation, thread_state
from sim.kernel.diagnosis import format_call_site
from sim.kernel.failures import Refused
from sim.kernel.internals.patcher import Installer, Patcher
from sim.kernel.polling import Poller, descriptors


class _Restriction(NamedTuple):
    action: str
    advice: str


_NETWORK = _Restriction(
    "used the network",
    "Give the client an in-process transport (for a model, take the client from the run), or use a fake service.",
)
_PROCESS = _Restriction("started a process", "Do the work in a thread or before the run, or use a fake.")
_INTERPRETER = _Restriction("used a subinterpreter", _PROCESS.advice)

# These start programs whose output cannot affect the order of a run: to read a constant property of the machine
# (the Anthropic SDK calls `platform`), or to track the semaphores of `multiprocessing.pool.ThreadPool`.
_ALLOWED_CALLERS = {"platform", "uuid", "ctypes.util", "multiprocessing.resource_tracker"}
_RESOLVER_FUNCTIONS = ("getaddrinfo", "getnameinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr")
_OUTBOUND_CALLS = {
    *_RESOLVER_FUNCTIONS,
    *(f"socket.{name}" for name in ("connect", "connect_ex", "sendto")),
}
_SOCKET_METHODS = """
    connect connect_ex bind listen _accept send sendall sendto sendmsg recv recv_into recvfrom recvfrom_into
    recvmsg recvmsg_into"""


def _refuse_call(
    restriction: _Restriction, name: str, loop: Loop, /, *args: object, **kwargs: object
) -> NoReturn:
    action, advice = restriction
    loop.abort(
        Refused(f"The run {action} ({name}), which no seed can repeat:\n{format_call_site(loop)}\n{advice}")
    )


def _fail_offline(name: str) -> int:
    """A library's import is outside the run, so its traffic could be neither recorded nor replayed."""
    message = "the network is unavailable while a library is imported"
    if name in _RESOLVER_FUNCTIONS:
        raise socket.gaierror(socket.EAI_AGAIN, message)
    if name == "socket.connect_ex":
        return errno.ECONNREFUSED
    raise ConnectionRefusedError(errno.ECONNREFUSED, message)


def _is_simulated(instance: object = None, *args: object) -> bool:
    return isinstance(instance, socket.socket) and instance.fileno() in descriptors


def _is_socket_pair(instance: object = None, *args: object) -> bool:
    """A stock loop in a worker thread wakes itself through a `socketpair`, whose ends have no address."""
    if isinstance(instance, socket.SocketType) and instance.family == getattr(socket, "AF_UNIX", None):
        with suppress(OSError):
            return not instance.getpeername() and not instance.getsockname()
    return False


def _call_on_socket_pair(loop: Loop, method: Any, sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
    """Call `method` on the real `sock`, blocking in virtual time."""
    name, timeout_s = method.__name__, sock.gettimeout()
    if timeout_s == 0 or not name.startswith(("recv", "send")):
        return method(sock, *args, **kwargs)
    if name == "sendall":
        view = memoryview(args[0]).cast("B")
        while view := view[sock.send(view, *args[1:]) :]:
            pass
        return None
    poller = Poller()
    poller.register(sock, select.POLLIN if name.startswith("recv") else select.POLLOUT)
    if not poller.is_ready() and not loop.threads.wait_until(poller.is_ready, timeout_s, "a socket pair"):
        raise TimeoutError("timed out")
    if name == "send":  # A blocking call would wait until all the data fits.
        return method(sock, args[0], sum(args[1:]) | socket.MSG_DONTWAIT)
    return method(sock, *args, **kwargs)


def _wrap_with_guard(
    restriction: _Restriction, name: str, original: Callable[..., Any]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if (loop := thread_state.loop) is None and thread_state.is_offline and name in _OUTBOUND_CALLS:
            if name in _RESOLVER_FUNCTIONS and args and args[0] in ("localhost", socket.gethostname()):
                return original(*args, **kwargs)
            return _fail_offline(name)
        if loop is None or _is_simulated(*args):
            return original(*args, **kwargs)
        if _is_socket_pair(*args):
            return _call_on_socket_pair(loop, original, *args, **kwargs)
        if loop.network and name in _RESOLVER_FUNCTIONS:
            return getattr(loop.network.resolver, name)(*args, **kwargs)
        if _ALLOWED_CALLERS.isdisjoint(
            frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe())
        ):
            _refuse_call(restriction, name, loop)
        with suspend_simulation():
            return original(*args, **kwargs)

    return call


def _make_function_guard(restriction: _Restriction, names: str) -> Installer:
    """Return an installer that guards the built-in functions in `names` under all their aliases."""

    def install_guards(patcher: Patcher, module: Any) -> None:
        for name, wrap in wrappers:
            patcher.redirect(getattr(module, name, None), wrap)

    wrappers = [(name, partial(_wrap_with_guard, restriction, name)) for name in names.split()]
    return install_guards


def _make_attribute_guard(restriction: _Restriction, class_name: str | None, names: str) -> Installer:
    """Return an installer that guards the attributes in `names` of a class, or else of the module."""

    def install_guards(patcher: Patcher, module: Any) -> None:
        owner = getattr(module, class_name) if class_name else module
        for name in names.split():
            patcher.set(
                owner, name, _wrap_with_guard(restriction, f"{owner.__name__}.{name}", getattr(owner, name))
            )

    return install_guards


def _patch_socket(patcher: Patcher, module: Any) -> None:
    patcher.update_builtin_type(socket.SocketType, _GUARDED_SOCKET_METHODS)
    patcher.replace(module.socket, "sendfile", partial(_wrap_with_guard, _NETWORK, "socket.sendfile"))


def _patch_os(patcher: Patcher, module: Any) -> None:
    _patch_process_functions(patcher, module)
    # `Redirect` does not support the calling convention of `execv`.
    patcher.replace(os, "execv", partial(_wrap_with_guard, _PROCESS, "os.execv"))


_patch_process_functions = _make_function_guard(
    _PROCESS, "system fork forkpty posix_spawn posix_spawnp execve"
)
_GUARDED_SOCKET_METHODS = {
    name: _wrap_with_guard(_NETWORK, f"socket.{name}", method)
    for name, method in vars(socket.SocketType).items()
    if name in _SOCKET_METHODS.split()
}


NETWORK_PATCHES: dict[str, Installer] = {
    "_socket": _make_function_guard(_NETWORK, " ".join(_RESOLVER_FUNCTIONS)),
    "socket": _patch_socket,
    "ssl": _make_attribute_guard(_NETWORK, "SSLSocket", "do_handshake send write read"),
}
PROCESS_PATCHES: dict[str, Installer] = {
    os.name: _patch_os,
    "_posixsubprocess": _make_attribute_guard(_PROCESS, None, "fork_exec"),
    "subprocess": _make_attribute_guard(_PROCESS, "Popen", "__init__"),
    "multiprocessing.process": _make_attribute_guard(_PROCESS, "BaseProcess", "start"),
    "_interpreters": _make_function_guard(_INTERPRETER, "create exec call run_string run_func"),
}
_NETWORK_LOOP_METHODS = """
    create_connection create_server create_datagram_endpoint create_unix_connection create_unix_server
    connect_accepted_socket getaddrinfo getnameinfo start_tls sendfile add_reader add_writer sock_accept
    sock_connect sock_recv sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall sock_sendfile
    sock_sendto connect_read_pipe connect_write_pipe"""


def guard_loop_methods(cls: type) -> None:
    """Make the loop class `cls` refuse its subprocess methods, and its I/O methods if it has no network."""

    def guard_method(restriction: _Restriction, name: str) -> Callable[..., Any]:
        # Not a coroutine, so that it refuses while the caller is still on the stack.
        def call(loop: Any, /, *args: Any, **kwargs: Any) -> Any:
            if restriction is _PROCESS or loop.network is None:
                _refuse_call(restriction, f"loop.{name}", loop)
            return getattr(super(cls, loop), name)(*args, **kwargs)

        return call

    for name in _NETWORK_LOOP_METHODS.split():
        setattr(cls, name, guard_method(_NETWORK, name))
    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(cls, name, guard_method(_PROCESS, name))
