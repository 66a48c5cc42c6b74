"""The task of finding risks in files, and how the scripted model performs it."""

from collections.abc import Iterable

from msgspec import Struct

import sim
from sim.topologies._common.messages import Finding


class ScanTask(Struct):
    categories: list[str]
    files: dict[str, str]


def build_scan_task(run: sim.Run, services: Iterable[str]) -> ScanTask:
    """Return the task of scanning the files of `services` for any category of risk in the world of `run`."""
    categories = sorted({risk.category for risk in run.world.spec.risks})
    files = {path: text for service in services for path, text in run.world.files_of(service).items()}
    return ScanTask(categories, files)


def detect_risks(prompt: sim.Prompt, task: ScanTask) -> list[Finding]:
    """Return a finding for each file and category of `task` that the playbook of `prompt` would edit."""
    findings = []
    for path, text in task.files.items():
        for category in task.categories:
            if edit := sim.apply_fix(prompt.playbook, {path: text}, category, path, (), "team"):
                new_lines = edit.content.splitlines()
                changed_line = next((line for line in text.splitlines() if line not in new_lines), "")
                findings.append(Finding(category, path, changed_line.partition("#")[0].strip()))
    return findings
