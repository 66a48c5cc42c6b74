"""The scripted model of this study. No service imports it, and it decides from the prompt and the playbook."""

import json
from typing import Any

import sim


def respond(prompt: sim.Prompt) -> dict[str, Any]:
    """Return the reply of a team's agent or of the owner, whichever `prompt` is for."""
    task = json.loads(prompt.task(str))
    return choose_action(task) if "case" in task else choose_fix(task, prompt.playbook)


def choose_fix(task: dict[str, Any], playbook: Any) -> dict[str, Any]:
    """Return the fix in `playbook` for the message of `task`, or the reason why there is none."""
    file, category = task["message"].get("file"), task["message"].get("category")
    if file is not None and file not in task["files"]:
        return {"answer": "not_mine", "files": []}
    if edit := sim.apply_fix(playbook, task["files"], category, file, [task["team"]], task["team"]):
        return {"answer": "fixed", "files": [{"path": edit.path, "content": edit.content}]}
    is_known = any(fix.category == category for fix in playbook)
    return {"answer": "already_fixed" if is_known else "cannot_fix", "files": []}


def choose_action(task: dict[str, Any]) -> dict[str, Any]:
    """Return the owner's action for the parked message of `task`."""
    finding = task["case"].get("message", {})
    if not finding.keys() >= {"service", "category", "file", "place"}:
        return {"do": "return_to_producer", "to": ""}
    service = finding["file"].partition("/")[0]
    if not task["case"]["subject"].endswith(f".{service}"):
        return {"do": "route", "to": service}
    return {"do": "assign", "to": next(team for team, names in task["teams"].items() if service in names)}
