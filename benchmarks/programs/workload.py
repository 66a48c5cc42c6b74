"""The prompts and tools that the three teams share: four agents each investigate an incident in one service."""

import json

MODEL = "claude-haiku-4-5"
SERVICES = ("checkout", "search", "billing", "notifications")
SYSTEM_PROMPT = """\
You are the on-call engineer for one service of an online shop. An alert has fired, and you must find its cause.

Work in this order. Read the service's recent logs, and note the first error and its time. Compare that time with the
deployment history. Check the metrics of the service and of each dependency that the logs name. Read the runbook before
you recommend an action, because some services must be drained before a rollback.

Rules:
- Use only facts that a tool returned. If two sources disagree, say so, and prefer metrics to logs.
- Quote timestamps in UTC, and identify a deployment by its version and its commit.
- Do not recommend a rollback if the deployment ran a database migration. Escalate to the owning team.
- A latency regression without errors is severity 3. Failed customer requests are severity 2. Lost orders or double
  charges are severity 1, whatever their number.
- Never include customer names, addresses or card numbers in your report, even if a log line shows them.
- Stop when you can name the cause and the evidence for it. Do not call a tool twice with the same arguments.

Write the report in four short paragraphs: the impact on customers, the timeline, the cause with its evidence, and the
recommended action with its risks. The reader is an incident commander who has not seen the logs, and who must decide
within five minutes whether to page another team. End with the severity on a line of its own.
"""


def build_task(service: str) -> str:
    return (
        f"The error rate of {service} has been above 2% for ten minutes. Investigate, and write the report."
    )


def build_summary_task(reports: list[str]) -> str:
    return "Combine these reports into one status update.\n\n" + "\n\n".join(reports)


def read_logs(service: str, page: int) -> str:
    """Return one page of a service's recent log lines, oldest first."""
    return "\n".join(
        f"2025-01-01T09:{page:02}:{second:02}Z {'ERROR' if second % 7 == 3 else 'INFO'} {service} "
        f"request_id={page * 7919 + second:08x} route=/v2/{service}/items duration_ms={40 + second * 13}"
        for second in range(24)
    )


def get_metrics(service: str, page: int) -> str:
    """Return one page of a service's request rate, error rate and latency by minute, as JSON."""
    points = [
        {
            "minute": page * 20 + index,
            "requests": 900 + index * 17,
            "errors": index * 3,
            "p99_ms": 180 + index * 9,
        }
        for index in range(20)
    ]
    return json.dumps({"service": service, "points": points})


def list_deployments(service: str, page: int) -> str:
    """Return one page of a service's deployments, newest first."""
    return "\n".join(
        f"{service} 4.{30 - index}.{page} commit={index * 104729:07x} migration={index % 5 == 4} "
        "summary=Change the size of the connection pool and the retry policy"
        for index in range(12)
    )


TOOLS = (read_logs, get_metrics, list_deployments)
