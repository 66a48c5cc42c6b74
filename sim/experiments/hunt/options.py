"""What a hunt searches for, and its limits."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sim.config.files import format_suggestion
from sim.duration import Duration
from sim.errors import BadInput
from sim.experiments.hunt.fault_generator import KINDS

DEFAULT_RUNS = 1000
DEFAULT_MAX_FAULTS = 6
STRATEGIES = ("systematic", "random")
_MAX_JOBS = 1_024


def parse_time_budget(value: float | str | None) -> float | None:
    """Return `value`, a number or a duration such as "2m", in seconds. Raise `BadInput` if it is neither."""
    try:
        return None if value is None else Duration(value).seconds
    except ValueError as error:
        raise BadInput(f"the time budget: {error}") from None


class HuntOptions(NamedTuple):
    runs: int = DEFAULT_RUNS  # for each variant, not counting the runs that shrink
    seed: int = 0
    checks: Sequence[str] = ()  # by default every check, and every error that stops a run
    kinds: Sequence[str] = ()  # by default `get_default_kinds`
    max_faults: int = DEFAULT_MAX_FAULTS
    keep_going: bool = False  # use all the runs, and report each set of kinds that fails a check
    strategy: Literal["systematic", "random"] = "systematic"
    time_budget_s: float | None = None  # real seconds for each variant
    jobs: int | None = 1  # None for one on each core
    cluster: str | None = None
    strict_cassette: bool = False  # a prompt that the cassette lacks is a miss, even after a fault

    def validate(self) -> None:
        """Raise `BadInput` if an option is out of range."""
        for kind in self.kinds:
            if kind not in KINDS:
                raise BadInput(f"`{kind}` is not a fault kind. {format_suggestion(kind, KINDS)}")
        if self.runs < 1:
            raise BadInput(f"runs must be at least 1, got {self.runs}")
        if self.max_faults < 0:
            raise BadInput(f"max_faults must be at least 0, got {self.max_faults}")
        if self.strategy not in STRATEGIES:
            raise BadInput(f"strategy must be `systematic` or `random`, got `{self.strategy}`")
        if self.time_budget_s is not None and not self.time_budget_s > 0:
            raise BadInput(f"the time budget must be positive, got {self.time_budget_s}")
        if self.jobs is not None and not 1 <= self.jobs <= _MAX_JOBS:
            raise BadInput(f"jobs must be from 1 to {_MAX_JOBS:,}, got {self.jobs}")
