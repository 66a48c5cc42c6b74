"""Parses the dependencies in a requirements file or a package.json."""

import re
from typing import Any, NamedTuple

lazy from packaging.requirements import Requirement
lazy from packaging.utils import canonicalize_name

from sim.world.checker.violation import RuleViolation

_NPM_SECTIONS = ("dependencies", "optionalDependencies", "devDependencies")
_NPM_EXACT = re.compile(r"=?v?((?:[0-9]{1,9}\.){2}[0-9]{1,9})(?:[-+][0-9A-Za-z.+-]+)?")
_NPM_LOWER_BOUND = re.compile(r"(?:[\^~=]|>=?)? *v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})")
_PIP_OPTION = re.compile(r"-[cfir] ?\S+|--[a-z][a-z-]+(?:[ =]\S+)?")
_MAX_LINE_LENGTH = 1000


class Dependency(NamedTuple):
    name: str
    exact: bool
    min_release: tuple[int, ...]
    condition: str  # an environment marker, or "development"


def parse_requirements(text: str) -> list[Dependency]:
    """Return the dependencies in the requirements file `text`. Raise `ValueError` for an invalid line."""
    dependencies = []
    for line in text.replace("\\\n", " ").split("\n"):
        line = re.split(r"(?:^|\s)(?:#|--hash\b)", line, maxsplit=1)[0].strip()
        if line.startswith(("-e ", "--editable")):
            dependencies.append(Dependency(line.split()[-1], _is_commit(line), (), ""))
        elif line and not _PIP_OPTION.fullmatch(line):
            dependencies.append(_parse_requirement(line))
    return dependencies


def _parse_requirement(line: str) -> Dependency:
    if len(line) > _MAX_LINE_LENGTH or line.count("(") > 20:  # its parser recurses at each bracket
        raise ValueError(line)
    requirement = Requirement(line)
    lower_bounds = [
        specifier
        for specifier in requirement.specifier
        if specifier.operator in ("==", "===", ">=", ">", "~=")
    ]
    pins = [
        specifier.version
        for specifier in lower_bounds
        if specifier.operator.startswith("==") and "*" not in specifier.version
    ]
    exact = any(pin[:1].isdigit() and requirement.specifier.contains(pin, prereleases=True) for pin in pins)
    return Dependency(
        canonicalize_name(requirement.name),
        exact or _is_commit(requirement.url or ""),
        max((_parse_release(specifier.version) for specifier in lower_bounds), default=()),
        str(requirement.marker or ""),
    )


def _is_commit(url: str) -> bool:
    return bool(re.search(r"@[0-9a-f]{40}\b", url))


def parse_package_json(package: Any) -> list[Dependency]:
    """Return the dependencies in the parsed file `package`. Raise `RuleViolation` for an invalid section."""
    dependencies = []
    for section in _NPM_SECTIONS:
        ranges = package.get(section, {}) if isinstance(package, dict) else None
        if not isinstance(ranges, dict) or not all(isinstance(range_, str) for range_ in ranges.values()):
            raise RuleViolation(f"`{section}` is not a table of names and versions")
        for name, range_ in ranges.items():
            lower_bound = _NPM_LOWER_BOUND.match(range_.strip())
            exact = bool(_NPM_EXACT.fullmatch(range_.strip()))
            condition = "development" if section == "devDependencies" else ""
            dependencies.append(
                Dependency(name, exact, _parse_release(lower_bound[1]) if lower_bound else (), condition)
            )
    return dependencies


def _parse_release(version: str) -> tuple[int, ...]:
    """Return the leading numbers of `version`, padded so that 2.3 and 2.3.0 compare equal."""
    numbers = re.match(r"v?([0-9.]*)", version)
    assert numbers
    return (*(int(number) for number in numbers[1].split(".") if number), 0, 0, 0, 0)[:4]
