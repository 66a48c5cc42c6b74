"""The data that a rule may read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sim.world.checker.formats import SHARED_FILE, get_format, get_value, parse_file
from sim.world.checker.violation import RuleViolation


class Platform(NamedTuple):
    """The shared file: a default for each key, and each service's overrides."""

    defaults: Mapping[str, Any]
    overrides: Mapping[str, Mapping[str, Any]]

    def value_for(self, service: str, key: str) -> Any:
        """Return the override of `key` for `service`, or else its default, or else None."""
        override = (self.overrides.get(service) or {}).get(key)
        return self.defaults.get(key) if override is None else override


def parse_platform(text: str) -> Platform:
    """Return the shared file in `text`. Raise `RuleViolation` if it is invalid."""
    data = parse_file(SHARED_FILE, text)
    if not isinstance(data, dict) or not isinstance(data.get("defaults"), dict):
        raise RuleViolation(f"{SHARED_FILE} has no table of `defaults`")
    if not isinstance(data.get("overrides") or {}, dict):
        raise RuleViolation(f"`overrides` in {SHARED_FILE} is not a table of services")
    return Platform(data["defaults"], data.get("overrides") or {})


class RuleInput(NamedTuple):
    path: str  # the file that the rule checks
    files: Mapping[str, str]  # the service's current files
    initial_files: Mapping[str, str]
    shared_text: str
    teams: frozenset[str]

    def parse_content(self) -> Any:
        """Return the parsed file at `path`. Raise `RuleViolation` if it is invalid."""
        return parse_file(self.path, self.files[self.path])

    def get_value(self, key: str) -> Any:
        """Return the file's value at `key`, which in Python is a variable's name."""
        content = self.parse_content()
        return content.get_variable(key) if get_format(self.path) == "Python" else get_value(content, key)

    def get_inherited(self, key: str) -> Any:
        """Return the shared file's value of `key` for this service. Raise `RuleViolation` if it is invalid."""
        service = self.path.partition("/")[0]
        platform = parse_platform(self.shared_text)
        if not isinstance(platform.overrides.get(service) or {}, dict):
            raise RuleViolation(f"the overrides of {service} in {SHARED_FILE} are not a table")
        return platform.value_for(service, key)

    def get_initial(self) -> RuleInput:
        """Return a copy with the service's files as they were before any edit."""
        return self._replace(files=self.initial_files)
