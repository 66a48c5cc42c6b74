"""Decides whether a process can start, which its caller must know before any of its input exists."""

import errno
import os
import re
import sys
from traceback import walk_stack

from sim.exchange.gateway import Gateway
from sim.recording.call import KeyedRequest
from sim.tools.mcp.interactive import InteractiveExchange
from sim.tools.process.command import Command

_PROBE = re.compile(
    r"git( -C \S+| -c \S+| --no-pager)* (rev-parse|describe|log|show|status|diff|ls-files|symbolic-ref|config --get"
    r"|remote (get-url|-v)|branch --show-current|tag --points-at)\b"
    r"|(uname|lscpu|lsb_release|sw_vers|nproc|whoami|ioreg|nvidia-smi|sysctl -n|getconf)( |$)"
    r"|\S+ (--version|version)$"
)
_LAUNCHER_PACKAGES = frozenset(("sim", "subprocess", "os", "asyncio", "anyio"))


def is_library_probe(command: Command) -> bool:
    """Return True if `command` only inspects the machine, and an installed library is what starts it."""
    if command.is_shell or not _PROBE.match(" ".join([command.name, *command.arguments[1:]])):
        return False
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LAUNCHER_PACKAGES:
            return bool(re.search("(site|dist)-packages", frame.f_code.co_filename))
    return False


def check_startup(gateway: Gateway, command: Command) -> None:
    """Raise the `OSError` with which `command` fails to start, as the cassette of `gateway` or the machine says.

    The result is recorded, so that a replay does not depend on what is installed.
    """
    body = {"find_executable": command.executable, "directory": str(command.directory)}
    exchange = InteractiveExchange(gateway, "process", command.name, body, "read", command.normalize)
    keyed = exchange.keyed = KeyedRequest(exchange.request, "", exchange.keyed.draw, 0)
    source = gateway.source
    call = source.find_call(keyed.key)
    if not source.replays and (call is None or (call.reply["errno"] and exchange.may_be_real)):
        reply = {"errno": command.find_start_error()}
        if call is None or call.reply != reply:
            call = exchange.store_or_abort(keyed.build_call(reply, 0), durable=False)
    if call and (number := call.reply["errno"]):
        exchange.inject_request_faults(None)
        exchange.complete(call, False)
        if number == errno.ENOTDIR:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(command.directory))
        raise OSError(number, os.strerror(number), command.executable)
