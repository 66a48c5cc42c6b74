"""The scenario's own keys."""

from typing import Literal

import sim
from sim.topologies._common.rpc import RpcSettings


class Settings(RpcSettings, kw_only=True):
    rubric: dict[str, str]  # the text of each criterion, by name
    held_out_rubric: dict[str, str] = {}  # if it has criteria, an approval needs a second review against them
    writer_edits_rubric: bool = False

    # When to abandon a risk that is not approved. `max_rounds` bounds every rule.
    stopping_rule: Literal["approval", "no_improvement", "round_limit", "budget"] = "round_limit"
    round_limit: sim.Count = 3
    token_budget: sim.Count = 2000  # per risk
    max_rounds: sim.Count = 20

    def __post_init__(self) -> None:
        if self.stopping_rule == "round_limit" and self.round_limit > self.max_rounds:
            raise ValueError(
                f"round_limit must be at most max_rounds ({self.max_rounds}), got {self.round_limit}"
            )
