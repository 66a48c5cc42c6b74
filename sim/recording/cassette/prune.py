"""Rewrites a cassette without its superseded runs and the calls that are no longer needed."""

from collections.abc import Collection, Iterable
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from sim.errors import BadInput
from sim.recording.call import Call
from sim.recording.cassette.file import Cassette
from sim.recording.cassette.lines import EndLine, RunLine, UpdateLine
from sim.storage import replace_atomically


class _KeyedEvent(msgspec.Struct):
    key: str = ""


class PrunePlan(NamedTuple):
    kept_runs: list[tuple[int, RunLine]]
    dropped_run_count: int
    dropped_keys: list[str]
    retained_keys: list[str]  # used by no kept run, but perhaps by a sweep or an interrupted recording
    protected_count: int = 0  # of those, the ones that a dropped or superseded run used


def find_used_keys(cassette: Cassette, runs: Iterable[tuple[int, RunLine]]) -> set[str]:
    """Return the keys in the journals of `runs`. Raise `BadInput`, naming `cassette`, for a damaged one."""
    try:
        return {
            event.key for _, run in runs for event in msgspec.json.decode(run.journal, type=list[_KeyedEvent])
        }
    except msgspec.DecodeError as error:
        raise BadInput(f"{cassette.path}: a run's journal is damaged: {error}. Restore the file.") from None


def plan_pruning(
    cassette: Cassette, drop_runs: Collection[int] = (), drop_unused: bool = False, drop_format1: bool = False
) -> PrunePlan:
    """Return what pruning `cassette` would delete. Raise `BadInput` for an unknown number in `drop_runs`.

    Runs are numbered from 1. A call is deleted if only dropped or superseded runs can have used it, or
    with `drop_unused` if no kept run used it. With `drop_format1`, a cassette of format 1 is taken to have
    served no sweep if its runs used all of its calls.
    """
    runs = dict(enumerate(cassette.iter_runs(), 1))
    if unknown_runs := set(drop_runs) - set(runs):
        raise BadInput(
            f"{cassette.path} has no run {min(unknown_runs)}. `sim cassette list` numbers its runs."
        )
    kept_runs = [run for number, run in runs.items() if number not in drop_runs]
    dropped_runs = [*(runs[number] for number in drop_runs), *cassette.iter_runs(superseded=True)]
    used_keys, obsolete_keys = find_used_keys(cassette, kept_runs), find_used_keys(cassette, dropped_runs)
    unused_keys = [key for key in cassette.keys() if key not in used_keys]  # noqa: SIM118
    # Format 1 does not record sweeps, so its calls are deleted only on request.
    format1_line = cassette.last_format1_line + 1
    if drop_runs or (
        drop_format1
        and not any(cassette.find_call(key, before=format1_line) for key in {*unused_keys} - obsolete_keys)
    ):
        format1_line = 0
    protected_line = max(cassette.last_unstored_line, format1_line)
    # Only its call shows that a host has seen an idempotency key, which the next recording would generate again.
    claimed_keys = set(cassette.keys_by_idempotency_key.values())
    plan = PrunePlan(kept_runs, len(dropped_runs), [], [])
    for key in unused_keys:
        is_obsolete = key in obsolete_keys and not (
            key in claimed_keys or cassette.find_call(key, before=protected_line)
        )
        (plan.dropped_keys if drop_unused or is_obsolete else plan.retained_keys).append(key)
    return plan._replace(protected_count=len(obsolete_keys.intersection(plan.retained_keys)))


def prune_cassette(
    path: Path, drop_runs: Collection[int] = (), drop_unused: bool = False, drop_format1: bool = False
) -> PrunePlan:
    """Replace the cassette at `path` atomically, as `plan_pruning(drop_runs, drop_unused, drop_format1)` says."""
    old_cassette = Cassette.open_for_writing(path, Cassette.open(path, max_line_count=1).source)
    try:
        plan = plan_pruning(old_cassette, drop_runs, drop_unused, drop_format1)
        with replace_atomically(path) as temporary_path:
            temporary_path.touch()
            new_cassette = Cassette.open_for_writing(
                temporary_path, old_cassette.source, old_cassette.versions, old_cassette.salt
            )
            try:
                _copy_lines(old_cassette, new_cassette, plan)
                if not new_cassette.has_end:
                    new_cassette.append(EndLine())
            finally:
                new_cassette.file.close()
    finally:
        old_cassette.file.close()
    return plan


def _copy_lines(old_cassette: Cassette, new_cassette: Cassette, plan: PrunePlan) -> None:
    """The order is preserved, since a run replays with the calls that precede it."""
    dropped_keys = set(plan.dropped_keys)
    entries: list[tuple[float, Call | RunLine | EndLine]] = [
        (number - 0.5, run) for number, run in plan.kept_runs
    ]
    entries += [
        (call.line_number, call) for call in old_cassette.iter_calls() if call.key not in dropped_keys
    ]
    if old_cassette.last_unstored_line:
        entries.append((old_cassette.last_unstored_line, EndLine(unstored_runs=True)))
    if old_cassette.label != old_cassette.source:
        new_cassette.append(UpdateLine(label=old_cassette.label))
    for _, entry in sorted(entries, key=itemgetter(0)):
        if isinstance(entry, Call):
            new_cassette.add_call(entry, durable=False)
        elif isinstance(entry, RunLine):
            new_cassette.add_run(msgspec.structs.replace(entry, supersedes=()))
        else:
            new_cassette.append(entry)
