"""Validates the `[leads]` table and builds a tree from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import sim
from sim.topologies._common.context import CompanyContext
from sim.topologies._common.messages import ROOT_ADDRESS, get_worker_name


@dataclass(slots=True)
class Node:
    name: str
    parent: str | None = None
    tier: int = 0  # the distance to the platform lead
    tiers_below: int = 1  # the distance to the farthest worker
    services: list[str] = field(default_factory=list)  # those that it manages directly
    members: list[str] = field(default_factory=list)  # the agents that report to it

    @property
    def agent(self) -> str:
        return f"lead/{self.name}"


def build_tree(context: CompanyContext, leads: Mapping[str, Sequence[str]]) -> list[Node]:
    """Return the root and each non-empty entry of `leads`, parents first, and add them to `context`.

    Raise `BadInput` if `leads` has an invalid name, a member with two leads, or a cycle.
    """
    parents = _resolve_parents(context, leads)
    nodes = {name: Node(name, parents.get(name, ROOT_ADDRESS)) for name, members in leads.items() if members}
    children_by_parent: dict[str | None, list[Node]] = {}
    for node in nodes.values():
        children_by_parent.setdefault(node.parent, []).append(node)
    tree = [nodes.setdefault(ROOT_ADDRESS, Node(ROOT_ADDRESS))]
    for node in tree:
        for child in children_by_parent.pop(node.name, ()):
            child.tier = node.tier + 1
            tree.append(child)
    if names := ", ".join(node.name for children in children_by_parent.values() for node in children):
        raise sim.BadInput(f"leads: a cycle makes {names} unreachable. Remove one from its lead's list.")

    for service in context.spec.services:
        node = nodes[parents.get(service, ROOT_ADDRESS)]
        node.services.append(service)
        node.members.append(get_worker_name(service))
    risk_ids = context.risk_ids_by_agent
    for node in reversed(tree):
        risk_ids[node.agent] = [risk_id for member in node.members for risk_id in risk_ids[member]]
        if node.parent:
            parent = nodes[node.parent]
            parent.members.append(node.agent)
            parent.tiers_below = max(parent.tiers_below, node.tiers_below + 1)
    return tree


def _resolve_parents(context: CompanyContext, leads: Mapping[str, Sequence[str]]) -> dict[str, str]:
    selectors = {name: [name] for name in (*context.spec.services, *leads)}
    for name, service in context.spec.services.items():
        selectors.setdefault(f"team:{service.team}", []).append(name)
        selectors.setdefault(f"group:{service.group}", []).append(name)
    parents: dict[str, str] = {}
    for lead, members in leads.items():
        key = f"leads.{lead}"
        if lead == ROOT_ADDRESS or lead in context.spec.services:
            owner = "the root lead" if lead == ROOT_ADDRESS else "a service"
            raise sim.BadInput(f"{key}: `{lead}` is the name of {owner}. Choose another.")
        if not re.fullmatch(r"[\w -]+", lead):
            raise sim.BadInput(f"{key}: a name must have only letters, digits, spaces, `_` and `-`.")
        for member in members:
            if member not in selectors:
                hint = "".join(f" Did you mean `{name}`?" for name in get_close_matches(member, selectors, 1))
                raise sim.BadInput(f"{key}: `{member}` is no service, lead, team:NAME or group:NAME.{hint}")
            if member in leads and not leads[member]:
                raise sim.BadInput(f"{key}: {member} has no members. Remove it from this list too.")
            for name in selectors[member]:
                if parents.setdefault(name, lead) != lead:
                    raise sim.BadInput(f"{key}: {name} already reports to {parents[name]}. List it once.")
    return parents
