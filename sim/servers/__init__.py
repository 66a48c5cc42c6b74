"""Built-in servers that speak the wire protocols of NATS and Redis."""

from sim.servers.context import ServerContext
from sim.servers.registry import SERVER_NAMES, create_server, import_server

__all__ = ["SERVER_NAMES", "ServerContext", "create_server", "import_server"]
