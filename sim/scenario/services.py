"""`[services.NAME]`: an unchanged Python program that a run executes."""

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from sim.codec import Count, Settings

MAIN = "main"
_RESERVED_NAMES = ("localhost", "bus", "faults", "investigator")


class Service(Settings, kw_only=True):
    """`[services.NAME]`: a Python program, or a built-in server. The run ends when the service `main` exits."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = {}  # added to the environment of `sim`
    directory: str = "."  # its working directory, relative to the scenario file
    stdin: str | None = None  # by default, the standard input of `sim`
    stdin_encoding: Literal["utf-8", "latin-1"] = "utf-8"  # latin-1 represents arbitrary bytes
    builtin: Literal["nats", "redis"] | None = None  # in place of `command`
    replicas: Count | None = None  # the number of instances, which are named NAME-1, NAME-2, ...
    wait_for: tuple[
        str, ...
    ] = ()  # "NAME" or "NAME:PORT" of services that must listen before this one starts

    def list_instances(self, name: str) -> list[str]:
        """Return the names of the instances of this service, whose own name is `name`."""
        return [f"{name}-{index + 1}" for index in range(self.replicas)] if self.replicas else [name]

    def replace_stdin(self, data: bytes) -> Service:
        """Return a copy whose standard input is `data`."""
        try:
            return msgspec.structs.replace(self, stdin=data.decode(), stdin_encoding="utf-8")
        except UnicodeDecodeError:
            return msgspec.structs.replace(self, stdin=data.decode("latin-1"), stdin_encoding="latin-1")


def expand_replicas(services: Mapping[str, Service]) -> dict[str, Service]:
    """Return the settings of each instance of `services`, by the name of the instance."""
    return {each: service for name, service in services.items() for each in service.list_instances(name)}


def find_service_error(name: str, services: Mapping[str, Service]) -> str | None:
    """Return the reason why the service `name` of `services` is invalid, or None."""
    service = services[name]
    if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) or name.lower() in _RESERVED_NAMES:
        return f"the name must be a host name other than {', '.join(_RESERVED_NAMES)}, got {name!r}."
    if bool(service.command) == bool(service.builtin):
        return "give either `command` or `builtin`."
    if service.builtin and (service.env or service.replicas or service.wait_for or service.stdin):
        return "a built-in server takes no `env`, `replicas`, `wait_for` or `stdin`."
    if name == MAIN and (service.builtin or service.replicas):
        return "the run ends when it exits, so it takes no `builtin` or `replicas`."
    if MAIN not in services:
        return f"add [services.{MAIN}] too: the run ends when that service exits."
    if service.replicas and (clash := next((n for n in service.list_instances(name) if n in services), None)):
        return f"its replica `{clash}` has the name of another service."
    for entry in service.wait_for:
        other_service, separator, port = entry.partition(":")
        if other_service == name or other_service not in services or (separator and not port.isdecimal()):
            return f'`wait_for` takes "NAME" or "NAME:PORT" of another service, got {entry!r}.'
    return None
