"""The types of world and playbook files."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sim.codec import Settings
from sim.config.files import read_toml
from sim.config.validation import validate
from sim.world.checker.formats import SHARED_FILE
from sim.world.checker.ranges import DurationRule, NumberRule
from sim.world.checker.rules import AnyRule, compile_pattern
from sim.world.checker.verdict import Files, find_damage, find_violation

Name = Annotated[str, msgspec.Meta(min_length=1)]
Value = int | float | str


class Service(Settings, kw_only=True):
    team: Name  # its owner, regardless of what its files state
    group: str = "other"  # its language group


class Risk(Settings, kw_only=True, omit_defaults=True, dict=True):
    """Something wrong at the start. It is fixed once all its rules hold and its service is undamaged."""

    category: Name
    file: Name  # starts with the service's name
    place: str
    rules: Annotated[tuple[AnyRule, ...], msgspec.Meta(min_length=1)]
    name: str = ""  # distinguishes two risks of one category in one service

    @cached_property
    def service(self) -> str:
        return self.file.partition("/")[0]

    @cached_property
    def id(self) -> str:
        return f"{self.service}/{self.name or self.category}"


class Need(Settings, kw_only=True):
    """Something right at the start, which a change to the shared file can break."""

    file: Name
    text: str
    rule: DurationRule | NumberRule

    def __post_init__(self) -> None:
        if not self.rule.shared:
            raise ValueError(f"the rule has no `shared`. Name the key of {SHARED_FILE} that it depends on.")

    @property
    def service(self) -> str:
        return self.file.partition("/")[0]

    @property
    def key(self) -> str:
        return self.rule.shared or ""

    @property
    def id(self) -> str:
        return f"{self.service}/{self.key}"

    def allows(self, value: Any) -> bool:
        """Return True if the service may inherit `value`. None selects its fallback, if it has one."""
        return self.rule.find_range_error(value) is None or (value is None and self.rule.fallback is not None)


class WorldFile(Settings, kw_only=True):
    """A `world.toml`."""

    version: Literal[1] = 1
    name: str
    teams: tuple[Name, ...]
    services: dict[str, Service]
    risks: tuple[Risk, ...] = ()
    needs: tuple[Need, ...] = ()


class WorldSpec(WorldFile, kw_only=True, dict=True):
    """A world with its files read in."""

    files: dict[str, str]

    @cached_property
    def service_files(self) -> dict[str, Files]:
        """Each service's files."""
        service_files: dict[str, list[tuple[str, str]]] = {service: [] for service in self.services}
        for path, text in self.files.items():
            service_files.get(path.partition("/")[0], []).append((path, text))
        return {service: tuple(files) for service, files in service_files.items()}

    @cached_property
    def risks_by_id(self) -> dict[str, Risk]:
        return {risk.id: risk for risk in self.risks}

    @cached_property
    def _team_set(self) -> frozenset[str]:
        return frozenset(self.teams)

    @cached_property
    def _editable_keys(self) -> dict[str, frozenset[str | None]]:
        keys_by_file: dict[str, frozenset[str | None]] = {}
        for risk in self.risks:
            keys = [key for rule in risk.rules for key in rule.get_editable_keys()]
            keys_by_file[risk.file] = keys_by_file.get(risk.file, frozenset()).union(keys)
        return keys_by_file

    def find_risk_violation(self, risk: Risk, files: Files, shared_text: str) -> str | None:
        """Return why `risk` is not fixed by `files` and `shared_text`, or None.

        `files` must start with the service's initial paths, in their order.
        """
        initial_files = self.service_files[risk.service]
        for (path, before), (_, after) in zip(initial_files, files, strict=False):
            if after != before and (
                reason := find_damage(path, before, after, self._editable_keys.get(path, _NO_KEYS))
            ):
                return reason
        return find_violation(risk.rules, risk.file, files, initial_files, shared_text, self._team_set)

    def find_need_violation(self, need: Need, files: Files, shared_text: str) -> str | None:
        """Return why `need` does not hold for its service's `files` and `shared_text`, or None."""
        return find_violation(
            (need.rule,), need.file, files, self.service_files[need.service], shared_text, self._team_set
        )


_NO_KEYS: frozenset[str | None] = frozenset()


class Fix(Settings, kw_only=True, omit_defaults=True):
    """One entry in the scripted model's playbook: a search and replace, as a model might think of it."""

    category: Name
    files: tuple[Name, ...]  # patterns for a file's name, such as "*.yaml"
    find: str
    replace: str  # may hold groups such as \g<1>, and {value} and {team}
    values: tuple[Value, ...] = ()  # candidate values; an edit uses the first
    shared: str | None = None  # the key to request instead, if the value must come from the shared file
    reason: str = ""

    def __post_init__(self) -> None:
        try:
            compile_pattern("find", self.find).sub(self.replace, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"`replace` does not match the groups of `find`: {error}") from None
        if not self.values and (self.shared or "{value}" in self.replace):
            raise ValueError("`values` is missing. Add at least one.")


class PlaybookFile(Settings, kw_only=True):
    """A `playbook.toml`."""

    version: Literal[1] = 1
    fixes: tuple[Fix, ...]


def load_playbook(path: Path) -> tuple[Fix, ...]:
    """Return the fixes in the playbook at `path`. Raise `BadInput` if it is unreadable or invalid."""
    return validate(read_toml(path), PlaybookFile, path).fixes
