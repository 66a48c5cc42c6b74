"""Reads the commands of one Redis client."""

from fakeredis._helpers import OK, SimpleError

from sim.servers.connection import ClientConnection
from sim.servers.redis.server import RedisServer
from sim.servers.redis.session import Session
from sim.servers.redis.wire import parse_command


class RedisConnection(ClientConnection):
    """One client of `server`."""

    def __init__(self, server: RedisServer) -> None:
        super().__init__(server.context)
        self._session = Session(server, self)

    def release_state(self) -> None:
        self._session.kill()

    def process_command(self) -> bool:
        if self._session.block:
            return False
        try:
            fields = parse_command(self.buffer)
        except ValueError as error:
            self._session.put_response(SimpleError(f"ERR Protocol error: {error}"))
            self.close()
            return False
        if fields and fields[0].upper() == b"QUIT":
            self._session.put_response(OK)
            self.close()
        elif fields:
            self._session.execute(fields)
        return fields is not None
