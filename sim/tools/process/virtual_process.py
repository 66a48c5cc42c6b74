"""A process as the run sees it: streams, signals and an exit code, in virtual time."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import msgspec

from sim.codec import Json
from sim.errors import RunFailed
from sim.exchange.gateway import Gateway
from sim.exchange.registry import get_current_gateway, refuse_call
from sim.filesystem import get_current_layer
from sim.kernel import set_future_label, suspend_simulation
from sim.tools.mcp.connection import Outgoing
from sim.tools.mcp.interactive import Sender
from sim.tools.mcp.messages import is_opening_request, parse_message
from sim.tools.mcp.session import Session
from sim.tools.process.command import Command
from sim.tools.process.encoding import decode_data, encode_data
from sim.tools.process.exchange import ProcessExchange
from sim.tools.process.pipes import OutputPipe, Sink, connect_input, open_output
from sim.tools.process.real_process import run_real_process
from sim.tools.process.run_files import apply_entries, find_run_changes, hash_edits
from sim.tools.process.scheduling import start_task
from sim.tools.process.startup import check_startup, is_library_probe
from sim.tools.process.stdio_connection import StdioConnection
from sim.tools.process.workspace import create_workspace

_FIRST_PID = 5_000_000  # above the largest real one
_INPUT_DELAY_S = 1e-6
_FATAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# These would change what the process does in ways that its key cannot hold.
_REFUSED_OPTIONS = ("pass_fds", "user", "group", "extra_groups")


def get_processes(gateway: Gateway) -> dict[int, VirtualProcess]:
    """Return the processes that the run of `gateway` has started, by pid."""
    processes: dict[int, VirtualProcess] = vars(gateway).setdefault("processes", {})
    return processes


class VirtualProcess:
    """Starts `args` with the `options` of `subprocess.Popen`. Raises `OSError` if it cannot start."""

    def __init__(self, args: Any, options: Json) -> None:
        gateway = get_current_gateway()
        assert gateway
        for name in _REFUSED_OPTIONS:
            if options.get(name):
                refuse_call(f"a process that is started with `{name}` cannot be recorded")
        self.loop = gateway.loop
        self.exit_code: int | None = None
        self.exit_callbacks: list[Callable[[], None]] = []
        self._gateway = gateway
        self._command = command = Command(args, *map(options.get, ("shell", "executable", "cwd", "env")))
        self._description = command.describe(gateway.redactor)
        self._file_hashes = command.private_files.hash_contents(gateway.redactor)
        self._revision = hash_edits(command.directory, command.normalize, gateway.redactor)
        self._merges_stderr = options.get("stderr") == subprocess.STDOUT
        # Data, empty data for the end of it, a signal, or the name of an output that the program closed.
        self._inputs: deque[bytes | int | str] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._probe: ProcessExchange | None = None
        if is_library_probe(command):
            self._probe = probe = self._create_exchange([], "read")
            if not (probe.may_be_real or probe.is_recorded):
                # A library must already cope with a machine that lacks the program.
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command.executable)
        check_startup(gateway, command)
        self.pipes: dict[str, OutputPipe] = {}
        self._sinks: dict[str, Sink] = {}
        for name in ("stdout", "stderr")[: 2 - self._merges_stderr]:
            if options.get(name) == subprocess.PIPE:
                self.pipes[name] = OutputPipe(self.loop, partial(self._add_input, name))
                self._sinks[name] = self.pipes[name].feed
            else:
                self._sinks[name] = open_output(options.get(name), getattr(sys, name))
        if options.get("stdin") != subprocess.PIPE:
            connect_input(options.get("stdin"), self.write)
        processes = get_processes(gateway)
        self.pid = _FIRST_PID + len(processes)
        processes[self.pid] = self
        start_task(self.loop, self._run(), f"process {command.name}")

    def write(self, data: bytes) -> None:
        """Write `data` to the process, or close its input if `data` is empty."""
        self._add_input(data)

    def send_signal(self, number: int) -> None:
        """Send the signal `number` to the process, unless it has exited."""
        if number:
            self._add_input(int(number))

    def _add_input(self, item: bytes | int | str) -> None:
        if self.exit_code is None:
            self._inputs.append(item)
            self._wake()

    def _wake(self, _: object = None) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _wait_for_change(self) -> None:
        self._waiter = set_future_label(self.loop.create_future(), "its input or its output")
        await self._waiter

    async def _run(self) -> None:
        exit_code = -signal.SIGKILL
        try:
            if b"" not in self._inputs:
                await asyncio.sleep(_INPUT_DELAY_S)  # what the program writes at once is part of the key
            plain_exit_code = None if self._has_mcp_input() else await self._run_plain()
            exit_code = await self._serve_mcp() if plain_exit_code is None else plain_exit_code
        finally:
            if not self.loop.failure:  # an aborted program would report the exit as an error of its own
                self._finish(exit_code)

    def _finish(self, exit_code: int) -> None:
        for sink in self._sinks.values():
            sink(b"")
        self.exit_code = int(exit_code)
        for callback in self.exit_callbacks:
            callback()

    def _has_mcp_input(self) -> bool:
        data = b"".join(item for item in self._inputs if isinstance(item, bytes))
        message = parse_message(data.partition(b"\n")[0])
        return message is not None and is_opening_request(message)

    def _write_output(self, event: Json) -> None:
        for name in ("stdout", "stderr"):
            if data := decode_data(name, event):
                self._sinks.get(name, self._sinks["stdout"])(data)

    # Any program

    def _create_exchange(self, initial_input: list[bytes], kind: Any) -> ProcessExchange:
        body = dict(self._description)
        if self._file_hashes:
            body["file_hashes"] = self._file_hashes
        if data := b"".join(initial_input):
            body |= encode_data("stdin", data)
        if self._merges_stderr:
            body["merges_stderr"] = True
        if initial_input[-1:] != [b""] and kind == "effect":
            body["is_interactive"] = True
        return ProcessExchange(self._gateway, self._command, body, kind, self._revision)

    async def _run_plain(self) -> int | None:
        """Return None if the first input, when it comes, shows that this is an MCP server."""
        initial_input = []
        while self._inputs and isinstance(data := self._inputs[0], bytes):
            initial_input.append(data)
            self._inputs.popleft()
        exchange = self._probe or self._create_exchange(initial_input, "effect")
        exchange.open(partial(self._prepare_sender, initial_input))
        reading = self.loop.create_task(exchange.read_reply(self._write_output), name=exchange.name)
        reading.add_done_callback(self._wake)
        has_input = bool(initial_input)
        try:
            while not reading.done():
                if not self._inputs:
                    await self._wait_for_change()
                elif not exchange.actor.alive:
                    self._inputs.clear()
                elif not has_input and self._has_mcp_input():
                    exchange.add_action({"signal": int(signal.SIGKILL)}, is_abort=True)
                    return None
                elif isinstance(item := self._inputs.popleft(), bytes):
                    has_input = True
                    if item and (workspace := self._command.workspace):
                        with suspend_simulation():
                            workspace.update()
                    exchange.add_action(encode_data("stdin", item), is_effect=bool(item))
                elif isinstance(item, str):
                    exchange.add_action({"close": item}, is_abort=True)
                elif (
                    not exchange.add_action({"signal": item}, item in _FATAL_SIGNALS)
                    and item in _FATAL_SIGNALS
                ):
                    return -item
            reply = reading.result()
            if not exchange.is_live:
                self._command.private_files.apply_changes(reply.get("files", []))
            apply_entries(self._command.directory, reply.get("entries", []))
            return int(reply.get("exit_code", 1))
        finally:
            reading.cancel()

    def _prepare_sender(self, initial_input: list[bytes]) -> Sender:
        command = self._command
        if layer := get_current_layer():
            try:
                with suspend_simulation():
                    # Most probes come before any change, and a copy takes time.
                    if not self._probe or find_run_changes(layer, layer.initial_directory):
                        directory, named_paths = command.directory.resolve(), command.private_paths.values()
                        command.workspace = create_workspace(layer, directory, named_paths)
            except RunFailed as error:
                self.loop.abort(error)
        return partial(run_real_process, command, initial_input, self._merges_stderr)

    # An MCP server

    async def _serve_mcp(self) -> int:
        command = copy(self._command)
        command.workspace = None  # that of a plain process, which ended when the handshake came
        session = Session(
            self._gateway, self._description, command.name, StdioConnection(command), command.normalize
        )
        requests: list[asyncio.Task[Json]] = []
        partial_line = bytearray()
        is_input_open = True
        try:
            while is_input_open or requests:
                if finished := next((task for task in requests if task.done()), None):
                    requests.remove(finished)
                    reply = {} if finished.cancelled() else finished.result()
                    if "response" in reply:
                        self._write_mcp_event({"message": reply["response"]})
                    elif "exit_code" in reply or "failure" in reply:
                        return int(reply.get("exit_code", 1))
                elif not self._inputs:
                    await self._wait_for_change()
                elif isinstance(item := self._inputs.popleft(), bytes):
                    is_input_open = bool(item)
                    *lines, partial_line = (partial_line + (item or b"\n")).split(b"\n")
                    for message in filter(None, map(parse_message, map(bytes, lines))):
                        if "id" in message and "method" in message:
                            requests.append(session.start_request(Outgoing(message), self._write_mcp_event))
                            requests[-1].add_done_callback(self._wake)
                        else:
                            session.receive_message(Outgoing(message))
                elif isinstance(item, int) and item in _FATAL_SIGNALS:
                    return -item
            return 0
        finally:
            session.close()

    def _write_mcp_event(self, event: Json) -> None:
        if "message" in event:
            self._sinks["stdout"](msgspec.json.encode(event["message"]) + b"\n")
        else:
            self._write_output(event)
