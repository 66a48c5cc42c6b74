"""Bus messages, tasks and replies. Field names, and the docstrings of reply types, are part of prompts."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct

import sim
from sim.topologies._common.edits import ChangedFile

SHARED_FILE = "platform.yaml"
ROOT_ADDRESS = "platform"  # the address of the agent that writes the shared file
DUPLICATE_NOTE = "it was dealt with before"  # the note on the ack of a duplicate


class Finding(Struct):
    category: str
    file: str
    place: str


class Assignment(Struct):
    service: str
    findings: list[Finding]


class StatedNeed(Struct, frozen=True):
    service: str
    key: str
    at_least: str | None
    at_most: str | None

    @classmethod
    def from_need(cls, need: sim.Need) -> Self:
        """Return `need` as a prompt shows it."""
        low, high = (None if bound is None else str(bound) for bound in (need.rule.min, need.rule.max))
        return cls(need.service, need.key, low, high)


class Request(Struct):
    key: str
    value: str
    reason: str
    services: list[str]  # the services that requested it
    needs: list[StatedNeed] = []  # optional, so a request still validates after a fault removes them


class Report(Struct):
    """Lists a sender's requests, so that the receiver can detect a lost one."""

    sent: dict[str, list[str]]  # message id -> ids of the related risks and needs


class WorkerTask(Struct):
    service: str
    team: str
    findings: list[Finding]
    files: dict[str, str]
    shared_file: str
    shared_keys: tuple[str, ...]


class RequestedValue(Struct):
    key: str
    value: str
    reason: str


class WorkerReply(Struct):
    files: list[ChangedFile]
    requests: list[RequestedValue]


class ReviewTask(Struct):
    contract: list[StatedNeed]
    needs: list[StatedNeed]
    defaults: dict[str, str | None]
    requests: list[Request]

    def list_known_needs(self) -> list[StatedNeed]:
        """Return each need in the task once, including those attached to requests."""
        attached_needs = (need for request in self.requests for need in request.needs)
        return list(dict.fromkeys([*self.contract, *self.needs, *attached_needs]))


class Change(Struct):
    key: str
    service: str | None  # None for the default
    value: str | None  # None to unset it


class ReviewReply(Struct):
    changes: list[Change]
    reason: str


def group_by_key[T: (sim.Need, StatedNeed, Request)](items: Iterable[T]) -> dict[str, list[T]]:
    """Return `items` grouped by their `key` attribute, in input order."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(item.key, []).append(item)
    return groups


def parse_quantity(value: str | None) -> int | None:
    """Return a sort key for `value` if it is a duration or a rate, and otherwise None."""
    try:
        return sim.Duration(str(value).removesuffix("/s")).ns
    except ValueError:
        return None


def get_worker_name(service: str) -> str:
    """Return the name of the agent that works on `service`."""
    return f"worker/{service}"
