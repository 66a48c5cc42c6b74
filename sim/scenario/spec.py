"""A resolved scenario: one variant, with its world, prompts and faults loaded."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from sim.analysis.checks import DEFAULT_MAX_ATTEMPTS, DEFAULT_MAX_POLL_TIME, CheckName
from sim.bus.settings import BusSettings
from sim.codec import Count, Settings
from sim.duration import Duration
from sim.faults.kinds import AnyFault, Candidates
from sim.llm.settings import Budget, Price, Role, Scripted
from sim.scenario.services import Service
from sim.world.spec import WorldSpec


class Limits(Settings, kw_only=True):
    """`[limits]`: where a run that would never end is stopped."""

    virtual_time: Duration = Duration("3650d")
    events: Count = 10_000_000


class Investigator(Settings, kw_only=True):
    """`[investigator]`: after the run, a model reads its logs and is scored against the journal."""

    enabled: bool = False
    records: Literal["agents", "broker"] = "agents"  # the agents' own logs, or the broker's as well
    trace_context: bool = True


class Headline(Settings, kw_only=True):
    """`[headline]`: what heads a sweep's grid, and decides which of a cell's runs is the worst."""

    measure: str
    better: Literal["higher", "lower"]


class Checks(Settings, kw_only=True):
    """`[checks]`: the checks that are judged from the journal, besides those that the code states."""

    builtin: tuple[CheckName, ...] = ()
    exempt: tuple[str, ...] = ()  # patterns for the endpoints that the built-in checks ignore
    max_attempts: Count = DEFAULT_MAX_ATTEMPTS  # for `bounded_retries`
    max_poll_time: Duration = DEFAULT_MAX_POLL_TIME  # likewise
    function: str | None = None  # "file.py:function", which gets the `Run` after its end and states checks


class Scenario(Settings, kw_only=True):
    name: str
    topology: str = ""  # a shipped one's name, or "file.py:function"; none if it has services
    description: str = ""
    variant: str = "default"
    summary: str = ""  # one line about this variant
    labels: dict[str, str] = {}  # how to print a metric's name
    headline: Headline | None = None
    expect_fail: tuple[str, ...] = ()
    schedule: Literal["fifo", "random"] = "fifo"
    reload_code: bool = True  # import the user's modules again for each run
    world: WorldSpec | None = None
    bus: BusSettings = BusSettings()
    roles: dict[str, Role] = {}
    scripted: Scripted = Scripted()
    faults: dict[str, AnyFault] = {}
    candidates: Candidates | None = None
    investigator: Investigator = Investigator()
    limits: Limits = Limits()
    budget: Budget = Budget()
    prices: dict[str, Price] = {}
    settings: dict[str, Any] = {}  # the topology's own top-level keys
    services: dict[str, Service] = {}
    checks: Checks = Checks()

    @property
    def has_user_code(self) -> bool:
        return bool(self.services or self.get_code_references())

    def get_code_references(self) -> list[str]:
        """Return every "file.py:function" in this scenario."""
        references = [
            self.topology,
            self.scripted.responder,
            self.checks.function,
            *(role.use for role in self.roles.values()),
        ]
        return [reference for reference in references if reference and ":" in reference]

    def map_code_paths(self, map_path: Callable[[str], str]) -> Scenario:
        """Return a copy with `map_path` applied to the file of each code reference, and each service's directory."""
        services = {
            name: service if service.builtin else replace(service, directory=map_path(service.directory))
            for name, service in self.services.items()
        }
        mapped_references: dict[str | None, str] = {}
        for reference in self.get_code_references():
            path, _, function = reference.rpartition(":")
            mapped_references[reference] = f"{map_path(path)}:{function}"
        if not (mapped_references or services):
            return self
        return replace(
            self,
            services=services,
            topology=mapped_references.get(self.topology, self.topology),
            scripted=replace(self.scripted, responder=mapped_references.get(self.scripted.responder)),
            checks=replace(self.checks, function=mapped_references.get(self.checks.function)),
            roles={
                name: replace(role, use=mapped_references.get(role.use)) for name, role in self.roles.items()
            },
        )
