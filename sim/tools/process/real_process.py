"""Real processes, which run under the live thread."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sim.codec import Json
from sim.errors import RunFailed
from sim.tools.mcp.interactive import InteractiveExchange
from sim.tools.process.command import Command
from sim.tools.process.encoding import decode_data, encode_data

_DRAIN_TIMEOUT_S = 1.0  # a background child may hold the pipes open
_MAX_OUTPUT_SIZE = 64 << 20
_CANNOT_EXECUTE = 126  # as a shell reports it


class RealProcess(asyncio.SubprocessProtocol):
    """A process in a group of its own, whose output goes to `on_output(stream_name, data)`."""

    def __init__(self, on_output: Callable[[str, bytes], None]) -> None:
        loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[int] = loop.create_future()  # the exit code, after all output
        self._on_output = on_output
        self._transport: Any = None

    async def start(self, command: Command, merges_stderr: bool = False) -> None:
        """Start `command`. With `merges_stderr`, both streams share a pipe, which preserves their order."""
        options = dict(command.real_options)
        stderr = asyncio.subprocess.STDOUT if merges_stderr else asyncio.subprocess.PIPE
        try:
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *options.pop("args"), stderr=stderr, start_new_session=True, **options
            )
        except OSError as error:
            self._on_output("stderr", f"{command.name}: {error.strerror}\n".encode())
            self.finished.set_result(_CANNOT_EXECUTE)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def write(self, data: bytes) -> None:
        """Write `data` to the process, or close its input if `data` is empty."""
        if not self.finished.done() and not (pipe := self._transport.get_pipe_transport(0)).is_closing():
            pipe.write(data) if data else pipe.close()

    def close_output(self, name: str) -> None:
        """Close the output stream `name`, so that the process's next write to it fails."""
        if not self.finished.done():
            self._transport.get_pipe_transport(1 if name == "stdout" else 2).close()

    def send_signal(self, number: int) -> None:
        """Send the signal `number` to the process and its descendants."""
        if self._transport:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)

    async def close(self) -> None:
        """Kill whatever remains of the process group, and wait for the process."""
        self.send_signal(signal.SIGKILL)
        await asyncio.wait([self.finished])
        if transport := self._transport:
            self._transport = None
            transport.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.finished.done():
            self._on_output("stdout" if fd == 1 else "stderr", data)

    def process_exited(self) -> None:
        asyncio.get_running_loop().call_later(_DRAIN_TIMEOUT_S, self.connection_lost, None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.finished.done():
            self.finished.set_result(self._transport.get_returncode())


async def run_real_process(
    command: Command, initial_input: list[bytes], merges_stderr: bool, exchange: InteractiveExchange
) -> Json:
    """Run `command` with `initial_input`, record its output with `exchange`, and return the reply.

    `merges_stderr` is as for `RealProcess.start`.
    """

    output_size = 0

    def record_output(name: str, data: bytes) -> None:
        nonlocal output_size
        output_size += len(data)
        if (
            output_size > _MAX_OUTPUT_SIZE
        ):  # virtual pipes never block, so endless output would fill the memory
            process.send_signal(signal.SIGKILL)
            message = (
                f"{command.name} wrote more than {_MAX_OUTPUT_SIZE >> 20} MiB, which is too much to record"
            )
            exchange.gateway.loop.fail(RunFailed(message))
            return
        if command.workspace:
            data = data.replace(os.fsencode(command.workspace.prefix), b"")
        for word, path in command.private_paths.items():
            data = data.replace(os.fsencode(path), os.fsencode(word))
        exchange.add_event(encode_data(name, data))

    copied_root = command.workspace.private_root if command.workspace else None
    # The run may itself change a named file that the process has only a copy of.
    files_before = command.private_files.read(excluded=copied_root)
    process = RealProcess(record_output)
    await process.start(command, merges_stderr)
    try:
        for data in initial_input:
            process.write(command.translate_input(data))
        while action := await exchange.wait_for_action(process.finished):
            if "signal" in action:
                process.send_signal(action["signal"])
            elif "close" in action:
                process.close_output(action["close"])
            else:
                process.write(command.translate_input(decode_data("stdin", action)))
    finally:
        await process.close()
        try:
            entries = command.workspace.finish() if command.workspace else []
        except RunFailed as error:
            exchange.gateway.loop.fail(error)
            raise asyncio.CancelledError from None
    if output_size > _MAX_OUTPUT_SIZE:
        raise asyncio.CancelledError  # the truncated output must not be stored
    changes = command.private_files.find_changes(files_before, excluded=copied_root)
    files = {"files": changes, "entries": entries}
    return {"exit_code": process.finished.result()} | {name: items for name, items in files.items() if items}
