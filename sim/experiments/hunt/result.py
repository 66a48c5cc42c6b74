"""The result of a hunt, and why it may be inconclusive."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sim.codec import encode
from sim.runtime.result import RunResult


@dataclass(frozen=True)
class Counterexample:
    """A shrunk failure. `sim.simulate` repeats it from `variant`, `seed`, `faults` and `overrides`."""

    variant: str
    check: str | None  # the check that fails, or else
    error: str | None  # the name of the exception that stops the run
    detail: str
    seed: int
    faults: dict[str, dict[str, Any]]  # the tables of a plan
    overrides: dict[str, Any]
    minimal: bool  # each fault is necessary; False if a cassette miss or an interruption left that unknown
    found_in_run: int
    shrunk_from: int  # the number of faults before shrinking
    result: RunResult = field(repr=False)
    draws: int | None = None  # the value of `--draws` with which `seed` gets its recorded replies
    output: str = field(default="", repr=False)  # what the program printed
    continued_by_script: bool = False  # the scripted model answered a prompt that the cassette lacks
    assumed_endpoints: tuple[str, ...] = ()  # those that got the recorded reply of a different request

    def to_json(self) -> dict[str, Any]:
        """Return the failure as `--json` prints it, without its files and its command."""
        fields = {key: value for key, value in vars(self).items() if key != "result"}
        return fields | {"model": self.result.model, "digest": self.result.digest}


@dataclass
class PhaseCoverage:
    """How many of the `planned` cases of a phase were `completed`, in how many `runs`."""

    planned: int = 0
    completed: int = 0
    runs: int = 0
    not_injected: int = 0  # runs with a fault that matched nothing, or that did not apply to the reply


@dataclass(frozen=True)
class Hunt:
    """The result of a hunt in one variant."""

    variant: str
    model: str
    failures: list[Counterexample]
    held: list[str]  # the checks that were evaluated and never failed
    runs: int
    shrink_runs: int
    not_covered: int  # runs with a call that neither the cassette nor a stand-in answered
    stopped: int  # runs that ended in an error, if only `checks` were hunted
    strikes: dict[str, int]  # for each fault kind, the number of runs in which it was injected
    not_evaluated: list[str]  # the hunted checks that no run evaluated
    first_miss: str | None  # the first cassette miss in `not_covered`
    first_error: str | None  # the error of the first run in `stopped`
    aborted: str | None  # what ended the search early
    builtin_held: list[str]  # the built-in checks that never failed
    calls: int  # the external calls of the baseline run
    coverage: dict[str, PhaseCoverage]
    omitted: list[str]  # what the hunt did not try
    loud_failures: int  # runs that correctly reported a failure, because a call never succeeded
    continued_by_script: int  # runs in which the scripted model answered a prompt that the cassette lacks
    assumed_endpoints: list[str]  # those of `not_covered` that got the recorded reply of a different request
    untimed_endpoints: list[str]  # those whose caller waited 11 minutes for a slow reply

    @property
    def inconclusive(self) -> bool:
        """Whether it found no failure, but left a run or a check unjudged."""
        return not self.failures and any(self.describe_gaps())

    def describe_gaps(self) -> Iterator[str]:
        """Yield each reason why the search was incomplete, with its remedy."""
        if self.aborted:
            yield f"The search ended early: {self.aborted}"
        if self.not_covered:
            yield f"Not covered by the cassette or a stand-in, and so not judged: {self.not_covered:,} runs."
        if self.assumed_endpoints:
            assignment = f"scripted.assume_replies={encode(self.assumed_endpoints).decode()}"
            yield (
                "A fault changed the content of an effect. If its host accepts the new content too, add: "
                + shlex.join(["--set", assignment])
            )
        if self.first_miss:
            yield (
                "Hunt with --record FILE (and --live, for a real host) to add model calls and reads. An effect "
                "needs a `stand_in` on its recorded function, or --effects real."
                f"\nThe first miss: {self.first_miss}"
            )
        if self.stopped:
            yield (
                f"Stopped by an error, and so not judged: {self.stopped:,} runs. "
                f"Hunt without --check to shrink the error.\nThe first: {self.first_error}"
            )
        for name in self.not_evaluated:
            yield f"No run evaluated the check `{name}`. Make sure that the run reaches its run.check call."
