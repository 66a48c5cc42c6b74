"""A trial: a seed, a schedule and a fault plan."""

from collections.abc import Generator
from itertools import count
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import fields, replace

from sim.codec import to_plain
from sim.faults.injector import assign_slots
from sim.faults.kinds import AnyFault, Candidates
from sim.journal.events import FaultInjected
from sim.runtime.result import RunResult
from sim.scenario.spec import Scenario

type Probe = Generator[Trial, RunResult]  # yields trials, and receives the result of each


class Trial(Struct, frozen=True):
    seed: int
    schedule: Literal["fifo", "random"]
    faults: dict[str, AnyFault] = {}
    candidates: Candidates | None = None

    @classmethod
    def from_scenario(cls, scenario: Scenario, seed: int) -> Trial:
        """Return the plan of `scenario` at `seed`, with explicit slots, so that removing a fault moves no other."""
        slots = assign_slots(scenario.faults) if scenario.candidates else {}
        faults = {
            name: replace(fault, slot=slots[name].start) if name in slots else fault
            for name, fault in scenario.faults.items()
            if fault.enabled
        }
        return cls(seed, scenario.schedule, faults, scenario.candidates)

    def add_fault(self, name: str, fault: AnyFault) -> Trial:
        """Return a copy that has `fault` under `name`."""
        return replace(self, faults=self.faults | {name: fault})

    def append_fault(self, fault: AnyFault) -> Trial:
        """Return a copy that has `fault` under an unused name."""
        names = (fault.kind if number == 1 else f"{fault.kind}_{number}" for number in count(1))
        return self.add_fault(next(name for name in names if name not in self.faults), fault)

    def remove_fault(self, name: str) -> Trial:
        """Return a copy without the fault `name`."""
        return replace(self, faults={key: fault for key, fault in self.faults.items() if key != name})

    def to_tables(self) -> dict[str, dict[str, Any]]:
        """Return the tables of the plan file."""
        tables = {"candidates": get_changed_fields(self.candidates)} if self.candidates else {}
        for name, fault in self.faults.items():
            tables[name] = ({} if name == fault.kind else {"kind": fault.kind}) | get_changed_fields(fault)
        return tables


def get_changed_fields(table: Struct) -> dict[str, Any]:
    """Return the fields of `table` that differ from their defaults, as JSON types."""
    values = ((field, getattr(table, field.name)) for field in fields(table))
    return {field.name: to_plain(value) for field, value in values if value != field.default}


def get_injected_names(result: RunResult) -> set[str]:
    """Return the names of the faults that were injected in `result`."""
    return {event.name for event in result.of(FaultInjected)}


def probe_once(trial: Trial) -> Probe:
    """Return a probe that runs only `trial`."""
    yield trial
