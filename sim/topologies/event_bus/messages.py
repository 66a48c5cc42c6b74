"""Bus messages, tasks and replies. Field names, and the docstrings of reply types, are part of prompts."""

from typing import Any, Literal

from msgspec import Struct

import sim
from sim.topologies._common.edits import ChangedFile as ChangedFile


class Finding(Struct, frozen=True):
    service: str
    category: str
    file: str  # begins with its service's name
    place: str

    @classmethod
    def from_risk(cls, risk: sim.Risk) -> Finding:
        """Return the scanner's message for `risk`."""
        return cls(risk.service, risk.category, risk.file, risk.place)


def get_subject(service: str) -> str:
    """Return the bus subject for findings about `service`."""
    return f"risks.{service}"


def get_service(subject: str) -> str:
    """Return the service that `subject` addresses."""
    return subject.removeprefix("risks.")


def get_file_service(body: dict[str, Any]) -> str:
    """Return the service that owns the file in `body`, or an empty string if `body` has no file."""
    return str(body.get("file", "")).partition("/")[0]


def is_complete(body: dict[str, Any]) -> bool:
    """Return True if `body` has every field of `Finding`."""
    return all(field in body for field in Finding.__struct_fields__)


class ConsumerTask(Struct):
    team: str
    message: dict[str, Any]  # as delivered, so possibly not a complete `Finding`
    files: dict[str, str]


class ConsumerReply(Struct):
    answer: Literal["fixed", "already_fixed", "not_mine", "cannot_fix"]
    files: list[ChangedFile]
    reason: str


class Entry(Struct, omit_defaults=True):
    """One line of a message's history."""

    what: str
    team: str = ""
    note: str = ""


class Case(Struct):
    case: int
    addressed_to: str
    message: dict[str, Any]
    history: list[Entry]


class OwnerTask(Struct):
    cases: list[Case]
    read_by: dict[str, str | None]  # each service that the cases mention, and the team that subscribes to it
    teams: list[str]  # empty unless a service has no subscriber


class Action(Struct):
    case: int
    do: Literal["redeliver", "route", "assign_owner", "return_to_producer"]
    to: str  # the service for `route`, the team for `assign_owner`, and otherwise empty


class OwnerReply(Struct):
    actions: list[Action]
