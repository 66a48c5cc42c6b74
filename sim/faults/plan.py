"""Fault plans: a table for each fault, named by its key, and optionally `[candidates]`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sim.config.files import locate_file, read_toml
from sim.config.validation import KeyPath, make_setting_error, validate
from sim.errors import BadInput
from sim.faults.injector import OPERATION_TIMINGS, assign_slots
from sim.faults.kinds import AnyFault, Candidates, Crash, Fault, Orphaned, ServiceFault


def read_plan(name: str, base: Path) -> dict[str, Any]:
    """Return the tables of the plan `name`: a path relative to `base`, a shipped plan, or `none`.

    Raise `BadInput`, naming the file, if it is missing, empty or invalid.
    """
    if name.lower() == "none":
        return {}
    path = locate_file(name, "fault plan", base, "faults")
    tables = read_toml(path)
    if not tables:
        raise BadInput(f"{path} is empty. Add a table such as [crash], or use `none` to run without faults.")
    if tables.keys() & {"combine", "axes", "among", "rates"}:
        raise BadInput(f"{path} is a matrix, not a fault plan. Give it to `sim sweep` with --matrix.")
    parse_plan(tables, path)
    return tables


def parse_plan(
    tables: Mapping[str, Any], origin: Path | str, under: KeyPath = ()
) -> tuple[dict[str, AnyFault], Candidates | None]:
    """Return the faults and the candidates in `tables`, which are at the key path `under` in `origin`.

    A fault's `kind` defaults to the name of its table. Raise `BadInput` for an invalid table.
    """
    fault_tables = {
        name: {"kind": name, **table} if isinstance(table, dict) else table
        for name, table in tables.items()
        if name != "candidates"
    }
    faults = validate(fault_tables, dict[str, AnyFault], origin, under)
    candidates = None
    if "candidates" in tables:
        candidates = validate(tables["candidates"], Candidates, origin, [*under, "candidates"])
    slots = assign_slots(faults) if candidates else {}
    for name, fault in faults.items():
        if error_message := _find_conflict(fault, slots.get(name), candidates):
            raise make_setting_error(origin, [*under, name], error_message)
    return faults, candidates


def _find_conflict(fault: Fault, slots: range | None, candidates: Candidates | None) -> str | None:
    if isinstance(fault, Orphaned) and not fault.target:
        return "add `target`, the subject that has no subscriber."
    if isinstance(fault, Crash) and fault.at and not fault.agent:
        return "a crash with `at` needs `agent`, the agent that crashes."
    if isinstance(fault, Crash) and fault.endpoint and fault.when not in OPERATION_TIMINGS:
        return '`endpoint` needs when = "before_call" or "after_call", or "before_io" or "after_io".'
    if isinstance(fault, ServiceFault) and not fault.agent:
        return "add `agent`, the service that it affects."
    if isinstance(fault, ServiceFault) and (fault.target or fault.skip or fault.start or fault.until):
        return "it begins at the time `at`, and takes no `target`, `skip`, `start` or `until`."
    if isinstance(fault, Orphaned) and (fault.agent or fault.count or fault.skip):
        return "it affects every subject that `target` matches, and takes no `agent`, `count` or `skip`."
    if isinstance(fault, Crash) and fault.at and (fault.target or fault.skip or fault.start or fault.until):
        return "a crash with `at` happens at that time, and takes no `target`, `skip`, `start` or `until`."
    if fault.start and fault.until and fault.until.ns <= fault.start.ns:
        return "`until` must come after `start`."
    if fault.slot is not None and slots is None:
        return "`slot` needs a [candidates] table, and no other selector such as `target`, `agent` or `rate`."
    if slots and candidates and slots.stop > candidates.count:
        return (
            f"the plan needs {slots.stop} candidates and declares {candidates.count}. "
            "Lower a `count`, or let faults share a `slot`."
        )
    return None
