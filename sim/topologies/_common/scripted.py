"""Scripted replies for workers and reviewers. They depend only on the prompt, the playbook and the rates."""

import sim
from sim.topologies._common import messages
from sim.topologies._common.edits import ChangedFile
from sim.topologies._common.messages import Change, Request, StatedNeed, group_by_key, parse_quantity


def respond_as_worker(prompt: sim.Prompt) -> messages.WorkerReply:
    """Return a request for each finding in `prompt` that needs a shared key, and an edit for the others."""
    task = prompt.task(messages.WorkerTask)
    changed_files: dict[str, str] = {}
    requests = []
    for finding in task.findings:
        arguments = (prompt.playbook, task.files | changed_files, finding.category, finding.file)
        if option := next((item for item in sim.wishes(*arguments) if item.key in task.shared_keys), None):
            value = option.values[int(prompt.luck(f"{finding.file}/{option.key}") * len(option.values))]
            requests.append(messages.RequestedValue(option.key, str(value), option.reason))
        elif edit := sim.apply_fix(*arguments, [task.team], task.team):
            changed_files[edit.path] = edit.content
    return messages.WorkerReply([ChangedFile(*file) for file in changed_files.items()], requests)


def find_max_value(requests: list[Request]) -> str:
    """Return the largest value in `requests`. Each is a lower bound, so only that one can satisfy them all."""
    return max((request.value for request in requests), key=lambda value: parse_quantity(value) or 0)


def respond_as_reviewer(prompt: sim.Prompt) -> messages.ReviewReply:
    """Return a new default for each requested key, or overrides if a need in `prompt` forbids the value."""
    task = prompt.task(messages.ReviewTask)
    needs_by_key = group_by_key(task.list_known_needs())
    changes, reasons = [], []
    for key, requests in group_by_key(task.requests).items():
        needs, value = needs_by_key.get(key, []), find_max_value(requests)
        threatened_service = next((need.service for need in needs if not _allows_value(need, value)), None)
        if threatened_service or prompt.chance("cautious", key):
            changes += _build_overrides(requests, needs, task.defaults.get(key))
            reasons.append(f"{key} stays, as {value} may hurt {threatened_service or 'others'}.")
        else:
            changes.append(Change(key, None, value))
            reasons.append(f"{key} moves, as no known need objects.")
    return messages.ReviewReply(changes, " ".join(reasons))


def _build_overrides(requests: list[Request], needs: list[StatedNeed], default: str | None) -> list[Change]:
    needs_by_service = {need.service: need for need in needs}
    return [
        Change(request.key, service, request.value)
        for request in requests
        for service in request.services
        if service not in needs_by_service or _allows_value(needs_by_service[service], request.value)
    ] + [  # an unreviewed write may already have set a default that breaks a need
        Change(need.key, need.service, need.at_most or need.at_least)
        for need in needs
        if default is not None and not _allows_value(need, default)
    ]


def _allows_value(need: StatedNeed, value: str) -> bool:
    quantity, low, high = map(parse_quantity, (value, need.at_least, need.at_most))
    return quantity is not None and (low is None or quantity >= low) and (high is None or quantity <= high)
