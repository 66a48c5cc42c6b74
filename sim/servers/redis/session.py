"""fakeredis's command executor for one client, adapted to the virtual loop and to the broker."""

from asyncio import Handle
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from fakeredis._command_args_parsing import Timeout
from fakeredis._commands import Signature
from fakeredis._helpers import NoResponse, SimpleError

from sim.duration import SECOND_NS
from sim.servers.connection import ClientConnection
from sim.servers.redis.corrections import CorrectedSocket
from sim.servers.redis.messaging import LIST_READ_COMMANDS, PUBLISH_COMMANDS
from sim.servers.redis.server import RedisServer
from sim.servers.redis.wire import encode_reply

# These can end a blocked command whose key they do not name.
_UNBLOCKING_COMMANDS = ("client unblock", "swapdb", "move", "copy", "flushdb", "flushall", "xgroup destroy")


@dataclass
class _Command:
    function: Any
    signature: Signature
    arguments: list[bytes]
    keys: list[bytes]
    is_filtered: bool = False


@dataclass
class _Block:
    command: _Command
    read: Callable[[bool], Any]
    empty_reply: Any
    timer: Handle | None


class Session(CorrectedSocket):
    """Executes the commands of `connection` on `server`."""

    def __init__(self, server: RedisServer, connection: ClientConnection) -> None:
        self._serial = server.database._next_client_id
        super().__init__(server.database, 0, client_class=object)
        self.block: _Block | None = None
        self._owner = server
        self._connection = connection

    def __hash__(self) -> int:
        return self._serial  # fakeredis notifies subscribers in the order of a set

    def execute(self, fields: list[bytes]) -> None:
        """Execute the command in `fields`, and send its reply unless it blocks."""
        self._process_command(fields)
        self._owner.finish_command()

    def put_response(self, msg: Any) -> None:
        self._connection.send(encode_reply(msg, self._client_info.protocol_version))

    def put_push(self, msg: list[Any]) -> None:
        envelope = self._owner.database.current_publication
        topics = self._owner.get_messaging(0).topics
        if not envelope or topics.deliver(self._connection.actor, msg[1], envelope):
            super().put_push(msg)

    def kill(self) -> None:
        if not self._killed:
            self._end_block()
            super().kill()
            self._connection.context.loop.call_soon(self._connection.close)

    def _decode_result(self, result: Any) -> Any:
        return result

    def _run_command(self, func: Any, sig: Signature, args: list[Any], from_script: bool) -> Any:
        """Every command passes here, including those of a transaction or a script."""
        command = _Command(func, sig, args, sig.keys(args))
        reply = super()._run_command(partial(self._call_function, command), sig, args, from_script)
        if reply is None and not command.is_filtered and sig.name in LIST_READ_COMMANDS:
            # fakeredis skips the function if the key is missing, even when BLMOVE has to block.
            self._command = command
            if sig.name == "blmove" and not from_script:
                reply = self._call_safely(lambda: self._blocking(Timeout.decode(args[-1]), lambda _: None))
            else:
                self._filter_reply(command, None)
        if not isinstance(reply, NoResponse):
            self._owner.get_messaging(self._db_num).finish_write(sig.name, command.keys)
            changed_keys = self._owner.database.changed_keys
            changed_keys.update(dict.fromkeys((self._db_num, key) for key in command.keys))
            if sig.name in _UNBLOCKING_COMMANDS:
                changed_keys.update(dict.fromkeys(self._owner.blocked))
        return reply

    @staticmethod
    def _call_safely(function: Callable[[], Any]) -> Any:
        try:
            return function()
        except SimpleError as error:
            return error

    def _call_function(self, command: _Command, *parsed: Any) -> Any:
        name, arguments, actor = command.signature.name, command.arguments, self._connection.actor
        messaging = self._owner.get_messaging(self._db_num)
        if name in PUBLISH_COMMANDS:
            start = (
                self._parse_add_trim_args(tuple(arguments[1:]), xadd=True).id_index + 2
                if name == "xadd"
                else 1
            )
            values = arguments[start:]
            if values and not (name == "xadd" and len(values) % 2):
                reply = messaging.publish(actor, name, arguments[0], arguments[1:start], values)
                if isinstance(reply, SimpleError):
                    raise reply
                return reply
        if name in ("xack", "lrem"):
            return messaging.acknowledge(actor, name, arguments, partial(command.function, *parsed))
        self._command = command
        reply = command.function(*parsed)
        return reply if command.is_filtered else self._filter_reply(command, reply)

    def _filter_reply(self, command: _Command, reply: Any) -> Any:
        command.is_filtered = True
        messaging = self._owner.get_messaging(self._db_num)
        return messaging.filter_reply(
            self._connection.actor, command.signature.name, command.arguments, command.keys, reply
        )

    def _blocking(
        self, timeout: float | None, func: Callable[[bool], Any], shape: Callable[[Any], Any] | None = None
    ) -> Any:
        command, shape = self._command, shape or (lambda reply: reply)
        if self.block and command.signature.name == "xread":
            func = self.block.read  # it has the ids for which `$` stood
        while True:
            unfiltered = func(True)
            reply = self._filter_reply(command, unfiltered)
            # After a dropped pop, the list may have more elements.
            if reply is not None or unfiltered is None or not self._connection.actor.alive:
                break
        if reply is not None or self._in_transaction:
            return shape(reply)
        if not self.block:
            loop, empty_reply = self._connection.context.loop, shape(None)
            timer = (
                loop.call_later_ns(round(timeout * SECOND_NS), self._unblock, empty_reply, context=Context())
                if timeout
                else None
            )
            self.block, self._blocked = _Block(command, func, empty_reply, timer), True
            for key in command.keys:
                self._owner.blocked.setdefault((self._db_num, key), {})[self._retry_command] = None
        return NoResponse()

    def _retry_command(self, empty_queues: set[object]) -> None:
        if not self.block or not self._connection.can_receive:
            return
        command = self.block.command
        name = command.signature.name
        # Clients that compete for one list or in one group share a queue. Each XREAD has its own position.
        queue = self if name == "xread" else (name, command.arguments[1] if name == "xreadgroup" else None)
        if self._unblock_reason:
            reply = self._call_safely(self._take_unblock_reason) or self.block.empty_reply
        elif queue in empty_queues:
            return
        else:
            reply = self._run_command(command.function, command.signature, command.arguments, False)
        if isinstance(reply, NoResponse):
            empty_queues.add(queue)
        else:
            self._unblock(reply)

    def _unblock(self, reply: Any) -> None:
        self._end_block()
        self.put_response(reply)
        if self._connection.buffer:
            self._connection.context.loop.call_soon(self._connection.data_received, b"")

    def _end_block(self) -> None:
        block, self.block, self._blocked = self.block, None, False
        if block and block.timer:
            block.timer.cancel()
        for key in dict.fromkeys(block.command.keys) if block else ():
            waiters = self._owner.blocked[self._db_num, key]
            del waiters[self._retry_command]
            if not waiters:
                del self._owner.blocked[self._db_num, key]
