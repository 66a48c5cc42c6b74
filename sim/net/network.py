"""The network of one run: its hosts and listeners, and the route of each connection."""

import errno
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, Self

from sim.journal.context import current_actor
from sim.kernel import VirtualLoop, get_current_process
from sim.net.dns import LOOPBACK, Resolver, assign_address, is_local_address
from sim.net.endpoint import Endpoint
from sim.net.links import Links
from sim.net.messages import ExternalHandler
from sim.net.patches import NETWORK_PATCHES
from sim.net.refusals import refuse_protocol
from sim.net.streams import Address, Host, Stream, connect_streams, make_error
lazy from sim.net.external import ExternalConnection

_FIRST_EPHEMERAL_PORT, _EPHEMERAL_PORT_COUNT = 49152, 16384


class Network:
    """Simulates the sockets of the run of `loop`, inside a `with` block. `handler` answers for external hosts.

    After the block, external connections are reset, a worker thread that connects or blocks on a socket is
    unwound, and a new connection from the loop's thread is refused.
    """

    def __init__(self, loop: VirtualLoop, handler: ExternalHandler) -> None:
        self.loop = loop
        self.handler = handler
        self.resolver = Resolver()
        self.is_closed = self.has_sockets = False
        self.endpoints: dict[int, Endpoint] = {}  # By descriptor.
        self.external_connections: dict[ExternalConnection, None] = {}
        self.tls_contexts: dict[int, Any] = {}  # By the serial in a handshake that is in progress.
        self.tls_serials = count()
        self._default_host = Host("localhost", LOOPBACK)
        self.links = Links(loop)
        self.on_connect: Callable[[Stream, Stream], None] | None = None  # Gets the ends between two services.
        self._hosts: dict[str, Host] = {}  # By name.
        self._targets: dict[str, deque[Host]] = {}  # By address: a host, or the replicas of a service.
        self._vacated_ports: set[object] = set()  # Those on which a service listened until it ended.
        self._bindings: dict[int | str | bytes, list[Endpoint]] = {}  # By port or path.
        self._port_serials = count()

    def __enter__(self) -> Self:
        # Tasks and threads close their sockets after the block, so the patches stay until the loop closes.
        self.loop.exit_stack.enter_context(NETWORK_PATCHES)
        self.loop.exit_stack.callback(self._release_descriptors)
        self.loop.network = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.is_closed = True
        self.close_external_connections()

    def close_external_connections(self) -> None:
        """Reset every connection to an external host, and cancel its handler."""
        for connection in list(self.external_connections):
            connection.close(reset=True)

    def add_host(self, name: str, group: str | None = None) -> Host:
        """Register the service `name`, and return its host. Connections to `name` stay in the simulation, and
        those to `group` go to each of its hosts in turn.

        The host owns the sockets of the main thread with that name, and of that thread's descendants.
        """
        host = self._hosts[name] = Host(name, assign_address(name.lower(), is_private=True))
        for alias in dict.fromkeys((name.lower(), (group or name).lower())):
            address = self.resolver.service_addresses[alias] = assign_address(alias, is_private=True)
            self._targets.setdefault(address, deque()).append(host)
        return host

    def close_host(self, name: str, *, reset: bool) -> None:
        """Close every socket of the host `name`. If `reset` is true, its peers see a reset."""
        for fd, endpoint in list(self.endpoints.items()):
            if endpoint.host.name == name:
                if endpoint.backlog is not None:
                    self._vacated_ports.add(_get_binding_key(endpoint.address))
                endpoint.abandon(fd, reset=reset)
                # Its socket object may still be used, as by a callback that wakes the dead service's loop.
                Endpoint(self, endpoint.family, endpoint.type).register(fd)

    def is_listening(self, name: str, port: int | None) -> bool:
        """Return True if the host `name` listens on `port`, or on any port if that is None."""
        groups = self._bindings.values() if port is None else [self._bindings.get(port, [])]
        return any(each.host.name == name and each.backlog is not None for group in groups for each in group)

    def get_current_host(self) -> Host:
        """Return the host that owns the sockets of the current thread."""
        process = get_current_process()
        return self._hosts.get(process.name, self._default_host) if process else self._default_host

    def allocate_port(self) -> int:
        """Return the next ephemeral port that is not bound. Raise `OSError` if there is none."""
        for _ in range(_EPHEMERAL_PORT_COUNT):
            port = _FIRST_EPHEMERAL_PORT + next(self._port_serials) % _EPHEMERAL_PORT_COUNT
            if port not in self._bindings:
                return port
        raise make_error(errno.EADDRNOTAVAIL)

    def bind(self, endpoint: Endpoint, address: Address) -> None:
        """Reserve `address` for `endpoint`. Raise `OSError` if its host already uses that address."""
        bound = self._bindings.setdefault(_get_binding_key(address), [])
        if any(
            (other.host, other.family, other.type) == (endpoint.host, endpoint.family, endpoint.type)
            for other in bound
        ):
            raise make_error(errno.EADDRINUSE)
        bound.append(endpoint)

    def unbind(self, endpoint: Endpoint) -> None:
        """Release the address of `endpoint`."""
        key = _get_binding_key(endpoint.address)
        self._bindings[key].remove(endpoint)
        if not self._bindings[key]:
            del self._bindings[key]

    def connect(self, endpoint: Endpoint, address: Address) -> None:
        """Start to connect `endpoint` to the numeric `address`. `endpoint.finish_connect` gets the result."""
        is_unix = not isinstance(address, tuple)
        key, targets = _get_binding_key(address), None if is_unix else self._targets.get(address[0])
        is_local = is_unix or is_local_address(address[0])
        listeners: dict[Host, Endpoint] = {}
        for each in self._bindings.get(key, ()):
            if each.backlog is not None:
                listeners.setdefault(each.host, each)
        if targets:
            owners = [*targets, self._default_host]
            targets.rotate(-1)
        else:
            owners = [endpoint.host, *listeners] if is_local else []
        listener = next(filter(None, map(listeners.get, owners)), None)
        client, server = connect_streams(
            Stream(endpoint.host, endpoint.address), Stream(listener.host if listener else None, address)
        )
        client.owner = current_actor.get()
        if listener and listener.host == endpoint.host:
            listener.enqueue_connection(server)
            endpoint.finish_connect(client)
        elif listener:
            self._connect_hosts(endpoint, client, listener)
        elif targets or (is_local and key in self._vacated_ports):
            endpoint.finish_connect(make_error(errno.ECONNREFUSED))
        elif is_unix:
            refuse_protocol(self.loop, "a Unix socket", address)
        else:
            ExternalConnection(self, server, endpoint)

    def _connect_hosts(self, endpoint: Endpoint, client: Stream, listener: Endpoint) -> None:
        def finish_handshake() -> None:
            if listener.backlog is None or listener not in self._bindings.get(key, ()):
                return endpoint.finish_connect(make_error(errno.ECONNREFUSED))
            if self.on_connect:
                self.on_connect(client, client.peer)
            listener.enqueue_connection(client.peer)
            return endpoint.finish_connect(client)

        key = _get_binding_key(listener.address)
        self.links.attach(client, endpoint.host.name, listener.host.name)
        self.links.attach(client.peer, listener.host.name, endpoint.host.name)
        if delay_ns := self.links.get_round_trip_ns(endpoint.host.name, listener.host.name):
            endpoint.cancel_connect = self.links.call_later(delay_ns, finish_handshake).cancel
        else:
            finish_handshake()

    def _release_descriptors(self) -> None:
        """A socket that outlives the run is left unconnected, so a connection pool discards it."""
        for fd, endpoint in list(self.endpoints.items()):
            endpoint.unregister(fd)


def _get_binding_key(address: Address) -> Any:
    return address[1] if isinstance(address, tuple) else address
