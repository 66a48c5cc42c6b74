"""The scenario's own keys: companies, tools, goals and the structure of the team."""

from fnmatch import fnmatchcase
from typing import Literal

import sim

_RESERVED_NAMES = ("main", "manager", "coordinator")


class Tool(sim.Settings, kw_only=True):
    """Returns the `gives` field of a company's record, followed by the caller's notes on `needs`."""

    about: str
    gives: str
    needs: tuple[str, ...] = ()
    takes: sim.Duration
    cents: int = 0
    fail_rate: sim.Rate = 0.0
    no_record_of: tuple[str, ...] = ()


class Goal(sim.Settings, kw_only=True):
    text: str  # the team's only input
    write_to: tuple[str, ...]  # the expected recipients
    by_way_of: tuple[str, ...] = ()  # companies to look up, which are not recipients


class Settings(sim.Settings, kw_only=True):
    companies: dict[str, dict[str, str]]
    tools: dict[str, Tool]
    holders: dict[str, str]  # each tool's agent
    product: str  # the tool whose result meets a goal
    goals: dict[str, dict[str, Goal]]  # by set, then by name
    only: str = "*"  # a pattern for the goals to run, such as "development.*"

    team: Literal["tree", "flat"] = "tree"
    planner: Literal["model", "parser"] = "model"
    coordinator: Literal["code", "model"] = "code"
    repair: Literal["replan", "patch"] = "replan"
    peers_check: bool = False  # give peers the coordinator's check of each tool's result

    attempts: sim.Count = 3  # per tool call
    rounds: sim.Count = 8  # the maximum number of plans per goal, or of peer replies per job
    calls_per_goal: sim.Count = 200
    resend_after: sim.Duration = sim.Duration("20s")
    slack: sim.Duration = sim.Duration("45s")  # a coordinator's timeout, on top of the tool's duration
    peer_patience: sim.Duration = sim.Duration("5m")  # the timeout of a request between peers
    model_timeout: sim.Duration = sim.Duration("2m")
    model_backoff: sim.Duration = sim.Duration("5s")
    deadline: sim.Duration = sim.Duration("20m")  # per goal

    def __post_init__(self) -> None:
        if self.resend_after.seconds < 1:
            raise ValueError(f"resend_after must be at least 1s, got {self.resend_after}")
        if not self.select_goals():
            raise ValueError(f"only = {self.only!r} matches no goal. Try a pattern like 'development.*'")
        for name in (self.product, *self.holders):
            if name not in self.tools:
                raise ValueError(f"there is no [tools.{name}]. The tools are: {', '.join(self.tools)}")
        for name in self.tools:
            holder = self.holders.get(name, "")
            if not holder.isidentifier() or holder in _RESERVED_NAMES:
                raise ValueError(
                    f"holders.{name} must be an identifier outside {_RESERVED_NAMES}, got {holder!r}"
                )
        for name, goal in self.select_goals().items():
            if unknown_companies := [company for company in goal.write_to if company not in self.companies]:
                raise ValueError(
                    f"goals.{name} writes to {unknown_companies[0]!r}, which is not among the companies"
                )
        ready_fields: list[str] = []
        for _ in self.tools:
            blocked_fields = [
                tool.gives for tool in self.tools.values() if not set(tool.needs) <= set(ready_fields)
            ]
            ready_fields = [tool.gives for tool in self.tools.values() if tool.gives not in blocked_fields]
        for name, tool in self.tools.items():
            if unmet := [field for field in tool.needs if field not in ready_fields]:
                raise ValueError(f"tools.{name} needs {unmet[0]!r}, which is missing or depends on a cycle")

    def select_goals(self) -> dict[str, Goal]:
        """Return the goals that match `only`, by correlation id (SET.NAME)."""
        goals = {f"{group}.{name}": goal for group in self.goals for name, goal in self.goals[group].items()}
        return {name: goal for name, goal in goals.items() if fnmatchcase(name, self.only)}
