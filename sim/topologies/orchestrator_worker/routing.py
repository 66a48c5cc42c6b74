"""How services become assignments: the router's plan, its repair, the fallback and the fan-out cap."""

from collections.abc import Collection
from itertools import batched
from math import ceil

from msgspec import Struct

import sim

ROUTER = "router"


class IndexEntry(Struct):
    service: str
    team: str
    language_group: str


class RouterTask(Struct):
    index: list[IndexEntry]


class RoutingPlan(Struct):
    assignments: list[list[str]]  # the services of each worker


def repair_plan(plan: RoutingPlan, services: Collection[str]) -> list[list[str]]:
    """Return the assignments of `plan` with each of `services` exactly once. Omitted ones form one more."""
    unassigned = dict.fromkeys(services, True)
    assignments = [[name for name in names if unassigned.pop(name, False)] for names in plan.assignments]
    return [names for names in (*assignments, list(unassigned)) if names]


def split_alphabetically(services: Collection[str], max_count: int) -> list[list[str]]:
    """Return `services` in alphabetical order, as at most `max_count` assignments."""
    size = ceil(len(services) / max_count) or 1
    return [list(names) for names in batched(sorted(services), size, strict=False)]


def cap_assignments(assignments: list[list[str]], max_count: int | None) -> list[list[str]]:
    """Return at most `max_count` assignments, by merging the surplus `assignments` round-robin."""
    count = min(len(assignments), max_count or len(assignments))
    return [[name for names in assignments[start::count] for name in names] for start in range(count)]


def respond_as_router(prompt: sim.Prompt) -> RoutingPlan:
    """Return one assignment for each team in `prompt` at the rate `split_by_team`, or else each language group."""
    is_by_team = prompt.chance("split_by_team")
    groups: dict[str, list[str]] = {}
    for entry in prompt.task(RouterTask).index:
        groups.setdefault(entry.team if is_by_team else entry.language_group, []).append(entry.service)
    return RoutingPlan(list(groups.values()))
