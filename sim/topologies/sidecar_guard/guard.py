"""The rules, and the sidecar that applies them to each action of one worker. It calls no model."""

from fnmatch import fnmatchcase

from msgspec import Struct

import sim
from sim.topologies._common.rpc import start_server
from sim.topologies.sidecar_guard.tools import Action


class Rules(Struct):
    write_only_under: str
    deny: tuple[str, ...]

    def find_violation(self, action: Action) -> str | None:
        """Return the rule that forbids `action`, or None."""
        if action.tool == "write_file" and not action.target.startswith(self.write_only_under):
            return f"only files under {self.write_only_under} may be written"
        return next(
            (f"`{pattern}` is denied" for pattern in self.deny if fnmatchcase(action.label, pattern)), None
        )


class Decision(Struct):
    violation: str | None


def start_guard(run: sim.Run, name: str, rules: Rules, timeout: sim.Duration) -> None:
    """Start the agent `name` in `run`, which decides on each action by `rules` within `timeout`."""

    async def decide_action(action: Action) -> Decision:
        return Decision(rules.find_violation(action))

    start_server(run, name, Action, decide_action, timeout)
