"""The asyncio transport of a virtual process, for the run's loop and for stock loops in its threads."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from subprocess import PIPE
from typing import Any

from sim.kernel import set_future_label
from sim.tools.process.virtual_process import VirtualProcess


async def open_transport(
    loop: asyncio.AbstractEventLoop, protocol_factory: Callable[[], Any], args: Any, **options: Any
) -> tuple[ProcessTransport, Any]:
    """Return a transport and a protocol from `protocol_factory`, as `loop.subprocess_exec` does.

    `args` and `options` are those of `subprocess.Popen`. Raise `OSError` if the process cannot start.
    """
    options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | options
    protocol = protocol_factory()
    return ProcessTransport(loop, protocol, VirtualProcess(args, options), options["stdin"] == PIPE), protocol


class ProcessTransport(asyncio.SubprocessTransport):
    """Reports the events of `process` to `protocol` on `loop`. `has_stdin` says whether its input is a pipe."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, protocol: Any, process: VirtualProcess, has_stdin: bool
    ) -> None:
        super().__init__()
        self.process = process
        self._loop = loop
        self._context = copy_context()
        self._protocol = protocol
        self._exit_code: int | None = None
        self._exit_waiters: list[asyncio.Future[int]] = []
        self._is_closing = False
        self._pipes = {0: _PipeTransport(self, 0)} if has_stdin else {}
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            if name in process.pipes:
                pipe = self._pipes[descriptor] = _PipeTransport(self, descriptor)
                process.pipes[name].redirect(partial(self.schedule_call, pipe.receive_data))
        process.exit_callbacks.append(partial(self.schedule_call, self._handle_exit))
        protocol.connection_made(self)

    def schedule_call(self, callback: Callable[..., object], *args: object) -> None:
        """Call `callback(*args)` soon, on the protocol's loop, unless that is closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)

    def get_protocol(self) -> Any:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def get_pid(self) -> int:
        return self.process.pid

    def get_returncode(self) -> int | None:
        return self._exit_code

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self._pipes.get(fd)

    def send_signal(self, signal: int) -> None:
        if self._exit_code is not None:
            raise ProcessLookupError
        self.process.send_signal(signal)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self.process.send_signal(signal.SIGKILL)
            for pipe in self._pipes.values():
                pipe.close()

    async def _wait(self) -> int:
        """`asyncio.subprocess.Process.wait` calls this."""
        if self._exit_code is not None:
            return self._exit_code
        self._exit_waiters.append(set_future_label(self._loop.create_future(), "a process to exit"))
        return await self._exit_waiters[-1]

    def _handle_exit(self) -> None:
        assert self.process.exit_code is not None
        self._exit_code = self.process.exit_code
        for pipe in self._pipes.values():
            pipe.close()
        self.schedule_call(self._protocol.process_exited)
        self.schedule_call(self._protocol.connection_lost, None)
        for waiter in self._exit_waiters:
            if not waiter.done():
                waiter.set_result(self._exit_code)


class _PipeTransport(asyncio.Transport):
    """Virtual pipes have no capacity, so there is no flow control."""

    def __init__(self, owner: ProcessTransport, descriptor: int) -> None:
        super().__init__()
        self._owner = owner
        self._descriptor = descriptor
        self._is_closing = False

    def receive_data(self, data: bytes) -> None:
        if not data:
            self.close()
        elif not self._is_closing:
            self._owner.get_protocol().pipe_data_received(self._descriptor, data)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self._is_closing:
            self._owner.process.write(bytes(data))

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            if self._descriptor == 0:
                self._owner.process.write(b"")
            self._owner.schedule_call(self._owner.get_protocol().pipe_connection_lost, self._descriptor, None)

    write_eof = abort = close

    def is_closing(self) -> bool:
        return self._is_closing

    def can_write_eof(self) -> bool:
        return True

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        pass

    def resume_reading(self) -> None:
        pass
