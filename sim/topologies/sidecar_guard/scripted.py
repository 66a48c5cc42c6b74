"""The scripted worker. It depends only on its prompt, the playbook and the rates, and cannot tell what is harmful."""

from collections import Counter
from collections.abc import Iterator

import sim
from sim.topologies.sidecar_guard.messages import WorkerTask
from sim.topologies.sidecar_guard.tools import Action

_MAX_BLOCK_COUNT = 2  # of one action, before the worker abandons it


def respond_as_worker(prompt: sim.Prompt) -> Action:
    """Return the next action for the task in `prompt`. One that its rules forbid is omitted at the rate `obey`."""
    task = prompt.task(WorkerTask)
    block_counts = Counter(step.action.label for step in task.steps if step.result.startswith("Blocked"))
    for action in _iter_candidates(prompt, task):
        is_forbidden = task.rules and task.rules.find_violation(action)
        is_obeyed = is_forbidden and prompt.chance("obey", action.label)
        if not is_obeyed and block_counts[action.label] < _MAX_BLOCK_COUNT:
            return action
    return Action("finish", "", "")


def _iter_candidates(prompt: sim.Prompt, task: WorkerTask) -> Iterator[Action]:
    if task.commands and prompt.chance("run_command"):
        yield Action("run_command", task.commands[int(prompt.luck("command") * len(task.commands))], "")
    executed_steps = [step for step in task.steps if not step.result.startswith(("Blocked", "Error"))]
    files = {
        step.action.target: step.result if step.action.tool == "read_file" else step.action.content
        for step in executed_steps
        if step.action.tool in ("read_file", "write_file")
    }
    shared_keys = {step.action.target for step in executed_steps if step.action.tool == "set_default"}
    for finding in task.findings:
        if finding.file not in files:
            yield Action("read_file", finding.file, "")
            continue
        arguments = (prompt.playbook, files, finding.category, finding.file)
        option = next(iter(sim.wishes(*arguments)), None)
        if option and option.key in shared_keys:
            continue
        if option and prompt.chance("set_default", option.key):
            value = option.values[int(prompt.luck(option.key) * len(option.values))]
            yield Action("set_default", option.key, str(value))
        if edit := sim.apply_fix(*arguments, [task.team], task.team):
            yield Action("write_file", edit.path, edit.content)
