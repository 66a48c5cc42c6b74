"""The commands in which fakeredis differs from a real server."""

from collections.abc import Callable
from typing import Any

from fakeredis._commands import Signature
from fakeredis._core import CommandItem
from fakeredis._helpers import SimpleError
from fakeredis._socket import FakeSocket

# fakeredis would accept these without implementing their effect.
_UNSUPPORTED_COMMANDS = ("client pause", "client tracking", "client caching")


class CorrectedSocket(FakeSocket):
    def hello(self, *args: bytes) -> Any:
        if args and args[0] not in (b"2", b"3"):
            raise SimpleError("NOPROTO unsupported protocol version")
        version = self._server.info_server_fields()["redis_version"]
        return super().hello(*args) | {"server": "redis", "version": version}

    def xpending(self, key: CommandItem, group_name: bytes, *args: bytes) -> Any:
        reply: Any = super().xpending(key, group_name, *args)
        if reply and not args and reply[3]:
            reply[3].sort()  # a summary lists the consumers by name
        return reply

    def _info_section(self, name: bytes) -> bytes:
        section = super()._info_section(name)
        if name == b"clients":
            section += b"blocked_clients:%d\r\n" % sum(each._blocked for each in self._server.sockets)
        return section

    def _lmpop(self, *args: Any) -> Any:
        if reply := super()._lmpop(*args):
            # fakeredis skips the write, so an empty list would remain, and WATCH would miss the change.
            item = CommandItem(reply[0], self._db, item=self._db.get(reply[0]))
            item.updated()
            item.writeback()
        return reply

    def _name_to_func(self, cmd_name: str) -> tuple[Callable[[Any], Any] | None, Signature]:
        if cmd_name in _UNSUPPORTED_COMMANDS:
            raise self._unknown_command(cmd_name)
        return super()._name_to_func(cmd_name)
