"""Name resolution. Every name resolves, to an address that depends only on the name."""

import ipaddress
import socket
import zlib
from functools import lru_cache
from typing import Any

from sim.kernel import suspend_simulation

LOOPBACK = "127.0.0.1"
_PRIVATE_PREFIX, _PUBLIC_PREFIX = 10, 11  # Clients that reject private addresses must accept external hosts.

# Process-wide, because a client's DNS cache can outlive a run.
_names: dict[str, str] = {}


@lru_cache(1024)
def parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return the IP address in `text`, or None if it is a name."""
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


@lru_cache(1024)
def is_local_address(text: str) -> bool:
    """Return True if `text` is a loopback or unspecified IP address."""
    return (address := parse_address(text)) is not None and (address.is_loopback or address.is_unspecified)


def get_host_name(address: str) -> str:
    """Return the name that resolved to `address`, or else `address`."""
    return _names.get(address, address)


@lru_cache(1024)
def assign_address(name: str, *, is_private: bool) -> str:
    """Return the IPv4 address of `name`, which is in 10.0.0.0/8 if `is_private`."""
    digest = zlib.crc32(name.encode())
    while True:
        prefix = _PRIVATE_PREFIX if is_private else _PUBLIC_PREFIX
        address = str(ipaddress.IPv4Address(prefix << 24 | digest & 0xFFFFFF))
        if _names.setdefault(address, name) == name:
            return address
        digest += 1


class Resolver:
    """The resolver functions of `socket`, with their parameters and results. The kernel's guard calls them."""

    def __init__(self) -> None:
        self.service_addresses: dict[str, str] = {}

    def gethostbyname(self, host: str | bytes) -> str:
        """Return the address of `host`."""
        name = (host if isinstance(host, str) else host.decode()).lower()
        if not name or parse_address(name):
            return name or "0.0.0.0"
        if name in self.service_addresses:
            return self.service_addresses[name]
        if name == "localhost" or name.endswith(".localhost") or name == socket.gethostname().lower():
            return LOOPBACK
        return assign_address(name, is_private=False)

    def gethostbyname_ex(self, host: str) -> tuple[str, list[str], list[str]]:
        """Return `host`, no aliases, and its address."""
        return host, [], [self.gethostbyname(host)]

    def gethostbyaddr(self, host: str) -> tuple[str, list[str], list[str]]:
        """Return the name of `host`, no aliases, and its address."""
        address = self.gethostbyname(host)
        return "localhost" if is_local_address(address) else get_host_name(address), [], [address]

    def getnameinfo(self, address: tuple[Any, ...], flags: int) -> tuple[str, str]:
        """Return the host of `address`, as a name unless `flags` has `NI_NUMERICHOST`, and its port."""
        host = address[0] if flags & socket.NI_NUMERICHOST else self.gethostbyaddr(address[0])[0]
        return host, str(address[1])

    def getaddrinfo(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> list[Any]:
        """Return the address of `host` and `port` for each socket `type`, in `family`.

        Raise `socket.gaierror` for an unknown service, or for a name if `flags` has `AI_NUMERICHOST`.
        """
        if host is None:
            address = "0.0.0.0" if flags & socket.AI_PASSIVE else LOOPBACK
        elif flags and flags & socket.AI_NUMERICHOST:
            address = host
        else:
            address = self.gethostbyname(host)
        if family == socket.AF_INET6 and address != host:
            address = {LOOPBACK: "::1", "0.0.0.0": "::"}.get(address, address)
        return list(_look_up_numeric(address, port, family, type, proto, flags))


@lru_cache(1024, typed=True)
def _look_up_numeric(address: Any, port: Any, family: int, type: int, proto: int, flags: int) -> list[Any]:
    with suspend_simulation():  # A numeric lookup sends nothing, and validates the other arguments.
        flags = flags & ~socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
        return socket.getaddrinfo(address, port, family, type, proto, flags)
