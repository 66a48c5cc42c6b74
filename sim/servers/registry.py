"""The built-in servers by name. Each is imported on first use."""

from asyncio import Protocol
from collections.abc import Callable
from functools import partial
from typing import Any

from sim.errors import BadInput
from sim.servers.context import ServerContext
lazy from sim.servers.nats.connection import NatsConnection
lazy from sim.servers.nats.server import NatsServer
lazy from sim.servers.redis.connection import RedisConnection
lazy from sim.servers.redis.server import RedisServer

SERVER_NAMES = ("nats", "redis")


def import_server(name: str) -> tuple[int, Callable[[ServerContext], Any], Callable[[Any], Protocol]]:
    """Return the default port, server class and connection class of `name`. Raise `BadInput` if unknown."""
    if name == "nats":
        return 4222, NatsServer, NatsConnection
    if name == "redis":
        return 6379, RedisServer, RedisConnection
    raise BadInput(f"builtin must be one of {', '.join(SERVER_NAMES)}, got {name!r}")


def create_server(name: str, context: ServerContext) -> tuple[int, Callable[[], Protocol]]:
    """Return the default port and the protocol factory of a new, empty server `name` in `context`.

    Raise `BadInput` if `name` is unknown.
    """
    port, server_class, connection_class = import_server(name)
    return port, partial(connection_class, server_class(context))
