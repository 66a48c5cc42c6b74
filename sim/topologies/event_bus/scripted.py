"""Scripted replies for consumers and the owner. They depend only on the prompt and the playbook."""

import sim
from sim.topologies.event_bus import messages
from sim.topologies.event_bus.messages import Action, Case, ChangedFile, ConsumerReply, OwnerReply, OwnerTask


def respond_as_consumer(prompt: sim.Prompt) -> ConsumerReply:
    """Return the playbook's fix for the message in `prompt`, or the reason why there is none."""
    task = prompt.task(messages.ConsumerTask)
    file, category = task.message.get("file"), task.message.get("category")
    if file is not None and file not in task.files:
        return ConsumerReply("not_mine", [], f"{file} is not a file of this service")
    edit = sim.apply_fix(prompt.playbook, task.files, category, file, [task.team], task.team)
    if edit:
        return ConsumerReply("fixed", [ChangedFile(edit.path, edit.content)], f"mended {edit.category}")
    if any(fix.category == category for fix in prompt.playbook):
        return ConsumerReply("already_fixed", [], "the file no longer shows this risk")
    return ConsumerReply("cannot_fix", [], "no known fix applies")


def respond_as_owner(prompt: sim.Prompt) -> OwnerReply:
    """Return one action for each case in `prompt` that is incomplete or unprocessed."""
    task = prompt.task(OwnerTask)
    return OwnerReply([action for case in task.cases if (action := _choose_action(case, task))])


def _choose_action(case: Case, task: OwnerTask) -> Action | None:
    if not messages.is_complete(case.message):
        return Action(case.case, "return_to_producer", "")
    if any(entry.what in ("fixed", "already_fixed", "cannot_fix") for entry in case.history):
        return None
    service = messages.get_file_service(case.message)
    if service != case.addressed_to:
        return Action(case.case, "route", service)
    if task.read_by.get(service) is None and task.teams:
        matching_team = max(task.teams, key=lambda team: service.startswith(team))
        return Action(case.case, "assign_owner", matching_team)
    return Action(case.case, "redeliver", "")
