"""The result of a run. Every figure here is computed from its journal."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import fsum
from pathlib import Path
from typing import Any, NamedTuple, overload

import msgspec

from sim.analysis.calls import iter_billed_calls
from sim.analysis.checks import CHECK_NAMES, RunFacts, judge_checks
from sim.duration import SECOND_NS
from sim.errors import BadInput
from sim.exchange.call_log import LoggedCall
from sim.faults.kinds import Crash
from sim.journal import compute_digest
from sim.journal.events import (
    CallFinished,
    CallStarted,
    Checked,
    Event,
    FaultInjected,
    FaultJudged,
    Measured,
    Outcome,
)
from sim.kernel import Deadlock, Livelock, TimeLimit
from sim.llm.pricing import compute_call_cost
from sim.recording.redaction import redact_message
from sim.runtime.program import Program
from sim.runtime.services.results import ServiceResult, summarize_services
from sim.scenario.spec import Scenario
lazy from sim.filesystem import Inputs
lazy from sim.runtime.calls import ModelCall, ToolCall, ToolRequest, select_calls

_OUTCOMES_BY_SEVERITY: tuple[Outcome, ...] = (
    "lost",
    "processed_twice",
    "injected",
    "absorbed",
    "recovered",
    "deduplicated",
)


class FaultResult(msgspec.Struct, frozen=True):
    """One fault on one target. If it was injected there more than once, it has the worst of its outcomes."""

    name: str
    kind: str
    target: str
    outcome: Outcome


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    ok: bool
    expected_to_fail: bool
    detail: str


class Origin(NamedTuple):
    """The inputs that are needed to run a result again."""

    program: Program
    cassette: Path | None
    draws: int | None


@dataclass(frozen=True)
class RunResult:
    scenario: Scenario = field(repr=False)
    seed: int
    model: str  # the source that first answered
    events: Sequence[Event] = field(repr=False)
    live_calls: int = 0
    error: BaseException | None = None  # what stopped the run early
    code_files: Sequence[Path] = field(default=(), repr=False)
    returned: str = field(default="null", repr=False)  # identifies the value that `main` returned
    origin: Origin | None = field(default=None, repr=False, compare=False)  # only from `simulate`
    stderr: str = field(default="", repr=False, compare=False)  # of the services; it is not in the journal
    versions: dict[str, str] = field(
        default_factory=dict, repr=False, compare=False
    )  # of the loaded libraries
    key_variables: tuple[str, ...] = field(
        default=(), repr=False, compare=False
    )  # the secret ones that it read
    written_files: Mapping[str, str] = field(default_factory=dict, repr=False)  # the change to each path
    inputs: Inputs = field(default_factory=dict, repr=False, compare=False)  # only if recorded, or in a sweep
    call_log: Sequence[LoggedCall] | None = field(default=None, repr=False, compare=False)

    @property
    def variant(self) -> str:
        return self.scenario.variant

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.events)

    def of[E: Event](self, kind: type[E]) -> list[E]:
        """Return the events of the class `kind`, in order."""
        return self._by_kind.get(kind, [])

    @overload
    def calls(self, kind: None = None, name: str = "*") -> list[ModelCall | ToolCall]: ...
    @overload
    def calls[C: (ModelCall, ToolCall, ToolRequest)](self, kind: type[C], name: str = "*") -> list[C]: ...
    def calls(self, kind: Any = None, name: str = "*") -> list[Any]:
        """Return the calls of `kind` whose names match `name`, and raise, as `Run.calls` does.

        Raise `BadInput` if this result was built from a journal, which has only hashes.
        """
        if self.call_log is None:
            raise BadInput(
                f"this result of seed {self.seed} has a journal, but not the content of its calls. "
                "Repeat the run with `sim.simulate` or `sim.replay`."
            )
        return select_calls(self.call_log, self.events, self.scenario.prices, kind, name)

    @cached_property
    def _by_kind(self) -> dict[type[Event], list[Any]]:
        by_kind = defaultdict(list)
        for event in self.events:
            by_kind[type(event)].append(event)
        return by_kind

    @property
    def virtual_seconds(self) -> float:
        return self.events[-1].time_ns / SECOND_NS if self.events else 0.0

    @property
    def model_calls(self) -> int:
        """The calls that a model answered, without the attempts that an injected fault rejected."""
        return len(self._billed_calls)

    @property
    def tokens(self) -> int:
        return sum(finished.tokens for _, finished in self._billed_calls)

    @property
    def cost(self) -> float | None:
        """Estimated dollars at the models' prices, or None if one has no known price."""
        prices = self.scenario.prices
        costs = [
            compute_call_cost(started.model, finished, prices) for started, finished in self._billed_calls
        ]
        return None if None in costs else round(fsum(filter(None, costs)), 6)

    @cached_property
    def _billed_calls(self) -> list[tuple[CallStarted, CallFinished]]:
        return list(iter_billed_calls(self.events))

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {event.name: event.value for event in self.of(Measured)}

    @cached_property
    def checks(self) -> dict[str, CheckResult]:
        """Each check by name. It is `ok` if it always held, and has the detail of its first failure.

        The built-in checks are those in `[checks] builtin`. By default a program has all, and a topology none.
        """
        checks: dict[str, CheckResult] = {}
        for event in self.of(Checked):
            if event.name not in checks or checks[event.name].ok:
                expected = event.name in self.scenario.expect_fail
                checks[event.name] = CheckResult(event.name, event.ok, expected, event.detail)
        scenario = self.scenario
        if names := scenario.checks.builtin or (CHECK_NAMES if scenario.services and self.events else ()):
            # A service journals its own `exit_code`, and a topology has none.
            for name, detail in judge_checks(self.get_facts(), {*names} - {"exit_code", *checks}).items():
                checks[name] = CheckResult(name, detail is None, name in scenario.expect_fail, detail or "")
        return checks

    def get_facts(self, baseline: Sequence[Event] | None = None) -> RunFacts:
        """Return what the built-in checks need to judge this run against `baseline`, its journal without faults."""
        settings = self.scenario.checks
        has_stalled = isinstance(self.error, Deadlock | Livelock | TimeLimit) or (
            len(self.events) > self.scenario.limits.events
        )
        stall = self.error_line if has_stalled else None
        crashes = {
            name: fault.endpoint
            for name, fault in self.scenario.faults.items()
            if isinstance(fault, Crash) and fault.when == "before_call" and fault.endpoint
        }
        return RunFacts(
            self.events,
            stall,
            self.error is not None,
            settings.exempt,
            settings.max_attempts,
            settings.max_poll_time,
            baseline,
            crashes,
        )

    @cached_property
    def services(self) -> dict[str, ServiceResult]:
        """The exit code and the standard output of each service, by name."""
        return summarize_services(self.events, self.scenario.services)

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, and every check held that was not expected to fail."""
        return self.error is None and all(c.ok or c.expected_to_fail for c in self.checks.values())

    @cached_property
    def faults(self) -> list[FaultResult]:
        """In the order of the plan. A fault that matched nothing is `not_hit`."""
        fault_outcomes = {id(self.events[event.fault]): event.outcome for event in self.of(FaultJudged)}
        outcomes_by_fault: dict[str, dict[str, list[Outcome]]] = defaultdict(dict)
        for event in self.of(FaultInjected):
            outcomes_by_fault[event.name].setdefault(event.target, []).append(
                fault_outcomes.get(id(event), "injected")
            )
        results = []
        for name, fault in self.scenario.faults.items():
            for target, outcomes in outcomes_by_fault[name].items():
                results.append(
                    FaultResult(name, fault.kind, target, min(outcomes, key=_OUTCOMES_BY_SEVERITY.index))
                )
            if fault.enabled and not outcomes_by_fault[name]:
                results.append(FaultResult(name, fault.kind, fault.target or fault.agent or "", "not_hit"))
        return results

    def to_json(self) -> dict[str, Any]:
        """Return the run as `--json` prints it, ready for `sim.codec.encode`."""
        row = {
            "scenario": self.scenario.name,
            "variant": self.variant,
            "seed": self.seed,
            "model": self.model,
            "digest": self.digest,
            "virtual_seconds": self.virtual_seconds,
            "model_calls": self.model_calls,
            "live_calls": self.live_calls,
            "tokens": self.tokens,
            "cost": self.cost,
            "metrics": self.metrics,
            "faults": self.faults,
            "checks": list(self.checks.values()),
            "services": self.services,
        }
        return row if self.error is None else row | {"error": self.error_line}

    @property
    def error_line(self) -> str | None:
        """The class of the error that stopped the run, and the first line of its message."""
        if self.error is None:
            return None
        return redact_message(f"{type(self.error).__name__}: {str(self.error).partition('\n')[0]}")
