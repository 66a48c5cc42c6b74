"""The connection to a real MCP server of the stdio transport."""

import asyncio

import msgspec

from sim.tools.mcp.connection import Connection, LiveRequest, Outgoing
from sim.tools.mcp.messages import parse_message
from sim.tools.process.command import Command
from sim.tools.process.encoding import encode_data
from sim.tools.process.real_process import RealProcess

_EXIT_TIMEOUT_S = 2.0


class StdioConnection(Connection):
    """Starts `command` when the first message must be sent."""

    def __init__(self, command: Command) -> None:
        super().__init__()
        self._command = command
        self._process: RealProcess | None = None
        self._startup: asyncio.Task[None]
        self._partial_line = bytearray()

    async def send(self, outgoing: Outgoing, request: LiveRequest | None = None) -> None:
        if self._process is None:
            self._process = RealProcess(self._receive_output)
            self._process.finished.add_done_callback(
                lambda done: self.fail_requests({"exit_code": done.result()})
            )
            self._startup = asyncio.create_task(self._process.start(self._command))
        process = self._process
        await asyncio.shield(self._startup)
        process.write(msgspec.json.encode(outgoing.message) + b"\n")
        if process.finished.done():
            self.fail_requests({"exit_code": process.finished.result()})

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            await self._startup
            process.write(b"")
            await asyncio.wait([process.finished], timeout=_EXIT_TIMEOUT_S)
            await process.close()

    def _receive_output(self, name: str, data: bytes) -> None:
        if name == "stderr":
            self.receive_event(encode_data(name, data))
            return
        self._partial_line += data
        if b"\n" in data:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            for line in map(bytes, lines):
                if message := parse_message(line):
                    self.receive_message(message)
                else:
                    self.receive_event(encode_data(name, line + b"\n"))
