"""A read-only worker. It sees only the files of its assignment, and makes one model call for each request."""

from msgspec import Struct

import sim
from sim.topologies._common.messages import Finding
from sim.topologies._common.rpc import start_server
from sim.topologies._common.scan import ScanTask, detect_risks


class WorkerReport(Struct):
    findings: list[Finding]


def start_worker(run: sim.Run, name: str, services: list[str], timeout: sim.Duration) -> None:
    """Start the worker `name` for `services` in `run`. It abandons a model call after `timeout`."""

    async def scan_files(task: ScanTask) -> WorkerReport:
        run.about(name, *services)
        return await run.ask("worker", task, WorkerReport, _respond_as_worker)

    start_server(run, name, ScanTask, scan_files, timeout)


def find_contract_violation(task: ScanTask, report: WorkerReport) -> str | None:
    """Return why `report` is not a valid answer to `task`, or None."""
    for finding in report.findings:
        if finding.file not in task.files:
            return f"{finding.file!r} is not one of its files"
        if finding.category not in task.categories:
            return f"{finding.category!r} is not a category"
    return None


def _respond_as_worker(prompt: sim.Prompt) -> WorkerReport:
    findings = detect_risks(prompt, prompt.task(ScanTask))
    return WorkerReport(
        [item for item in findings if not prompt.chance("miss", f"{item.file}/{item.category}")]
    )
