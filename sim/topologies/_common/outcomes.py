"""Fault outcomes and check details, in one form for every topology."""

from collections.abc import Set

import sim
from sim import events
from sim.topologies._common.summary import JournalSummary

_MAX_NAME_COUNT = 6


def classify_fault(
    *, is_recovered: bool, is_harmful: bool, is_deduplicated: bool, is_processed_twice: bool = False
) -> events.Outcome:
    """Return the outcome of a fault.

    `is_processed_twice`, `is_deduplicated` and `is_recovered` take precedence, in that order. Otherwise the
    outcome is "lost" if `is_harmful`, and "absorbed" if not.
    """
    if is_processed_twice or is_deduplicated:
        return "processed_twice" if is_processed_twice else "deduplicated"
    return "recovered" if is_recovered else "lost" if is_harmful else "absorbed"


def judge_faults(run: sim.Run, lost_subjects: Set[str], absorbed_subjects: Set[str] = frozenset()) -> None:
    """Journal the outcome of each fault in `run`, from the work that its subjects name.

    The work in `lost_subjects` was not done, and that in `absorbed_subjects` was done without a correct copy.
    A timed crash has no subject, so it stays unjudged if work was lost and `lost_subjects` lacks its agent.
    """
    summary = JournalSummary(run.events)
    for index, fault in summary.faults.items():
        subjects = fault.subjects or (fault.target,)
        is_lost = not lost_subjects.isdisjoint(subjects)
        if is_lost or fault.subjects or not lost_subjects:
            message_id = summary.message_ids[fault.message] if fault.message else ""
            ack_count = summary.ack_counts.get(message_id, 0) if fault.kind == "duplicate" else 0
            outcome = classify_fault(
                is_processed_twice=ack_count > 1,
                is_deduplicated=ack_count == 1,
                is_recovered=not is_lost and absorbed_subjects.isdisjoint(subjects),
                is_harmful=is_lost,
            )
            run.judge(index, outcome)


def check_none(run: sim.Run, name: str, failed_subjects: list[str], description: str) -> None:
    """Record the check `name` in `run`. It fails, with `description`, if there are `failed_subjects`."""
    detail = f"{description}: {format_names(failed_subjects)}"
    run.check(name, not failed_subjects, detail, subjects=failed_subjects)


def format_names(names: list[str]) -> str:
    """Return the first six `names`, followed by a count of the rest."""
    omitted_count = len(names) - _MAX_NAME_COUNT
    return ", ".join(names[:_MAX_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
