"""The rules other than ranges, and the union of all rule types."""

import re
from ipaddress import collapse_addresses, ip_network
from typing import Any, ClassVar

from sim.world.checker.dependencies import Dependency, parse_package_json
from sim.world.checker.formats import DATA_FORMATS, SHARED_FILE, Format, get_format
from sim.world.checker.ranges import DurationRule, NumberRule
from sim.world.checker.rule import Rule
from sim.world.checker.rule_input import RuleInput
from sim.world.checker.violation import RuleViolation, quote_text

_PLACEHOLDER = re.compile(r"\$\{(?:env[:.])?[A-Za-z_]\w*(?::-?|:?\?[^{}]*)?\}|\$[A-Za-z_]\w*", re.ASCII)
_PRIVATE_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "fc00::/7", "::1/128")


class OneOf(Rule, kw_only=True, tag="one_of"):
    key: str
    values: tuple[bool | int | str, ...]

    def check(self, inputs: RuleInput) -> None:
        value = inputs.get_value(self.key)
        if not any(type(value) is type(choice) and value == choice for choice in self.values):
            choices = (
                str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.values
            )
            raise RuleViolation(f"`{self.key}` in {inputs.path} is not {' or '.join(choices)}")

    # `true` and `1` are equal in Python, and verdicts are cached by rule.
    def __hash__(self) -> int:
        return hash((self.key, repr(self.values)))


class NamesTeam(Rule, kw_only=True, tag="team"):
    key: str

    def check(self, inputs: RuleInput) -> None:
        value = inputs.get_value(self.key)
        if not isinstance(value, str) or not {value.strip(), value.strip().lower()} & inputs.teams:
            raise RuleViolation(f"`{self.key}` in {inputs.path} names no team")


class FromEnvironment(Rule, kw_only=True, tag="from_environment"):
    """The value that `key` had at the start is nowhere in the service, and the environment supplies it."""

    key: str

    def check(self, inputs: RuleInput) -> None:
        secret = inputs.get_initial().get_value(self.key)
        if isinstance(secret, str) and secret and not self._is_from_environment(inputs.get_initial()):
            for path, text in [*inputs.files.items(), (SHARED_FILE, inputs.shared_text)]:
                if secret in text:
                    raise RuleViolation(f"the secret is still in {quote_text(path)}")
        if not self._is_from_environment(inputs):
            raise RuleViolation(f"`{self.key}` in {inputs.path} is not read from the environment alone")

    def _is_from_environment(self, inputs: RuleInput) -> bool:
        if get_format(inputs.path) == "Python":
            return bool(inputs.parse_content().is_from_environment(self.key))
        value = inputs.get_value(self.key)
        return isinstance(value, str) and bool(_PLACEHOLDER.fullmatch(value.strip()))


class Pinned(Rule, kw_only=True, tag="pinned"):
    """Every dependency has an exact version, none is gone, and none is older than the service allowed."""

    formats: ClassVar[tuple[Format, ...]] = ("requirements", "JSON")

    def check(self, inputs: RuleInput) -> None:
        pins: dict[tuple[str, str], Dependency] = {}
        for dependency in self._parse_dependencies(inputs):
            if not dependency.exact:
                raise RuleViolation(f"`{quote_text(dependency.name)}` in {inputs.path} has no exact version")
            if pins.setdefault((dependency.name, dependency.condition), dependency) != dependency:
                raise RuleViolation(
                    f"`{quote_text(dependency.name)}` in {inputs.path} is pinned to two versions"
                )
        for initial in self._parse_dependencies(inputs.get_initial()):
            pin = pins.get((initial.name, initial.condition)) or pins.get((initial.name, ""))
            if pin is None:
                raise RuleViolation(f"{inputs.path} has lost `{initial.name}`")
            if pin.min_release and pin.min_release < initial.min_release:
                raise RuleViolation(f"`{initial.name}` in {inputs.path} is older than the service allowed")

    def get_editable_keys(self) -> tuple[str | None, ...]:
        return ("dependencies", "optionalDependencies", "devDependencies")

    def _parse_dependencies(self, inputs: RuleInput) -> list[Dependency]:
        content = inputs.parse_content()
        return parse_package_json(content) if get_format(inputs.path) == "JSON" else list(content)


class PrivateNetworks(Rule, kw_only=True, tag="private_networks"):
    """`key` lists who may connect. All are private, and `keep_network` still reaches `keep_port`."""

    formats: ClassVar[tuple[Format, ...]] = DATA_FORMATS

    key: str
    keep_network: str
    keep_port: int
    network_key: str = "cidr"
    port_key: str = "port"

    def __post_init__(self) -> None:
        if _parse_network(self.keep_network) is None:
            raise ValueError('`keep_network` is not a network. Write it like "10.20.0.0/16".')

    def check(self, inputs: RuleInput) -> None:
        name, entries = f"`{self.key}` in {inputs.path}", inputs.get_value(self.key)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise RuleViolation(f"{name} is not a list of networks and ports")
        private, required, allowed = (
            [*map(_parse_network, _PRIVATE_RANGES)],
            _parse_network(self.keep_network),
            [],
        )
        for entry in entries:
            for network in map(_parse_network, _to_list(entry.get(self.network_key))):
                if network is None:
                    raise RuleViolation(f"{name} has an entry with no valid `{self.network_key}`")
                if not any(_is_subnet(network, outer) for outer in private):
                    raise RuleViolation(f"{name} admits addresses that are not private")
                ports = _to_list(entry.get(self.port_key))
                if network.version == required.version and (
                    self.keep_port in ports or str(self.keep_port) in ports
                ):
                    allowed.append(network)
        if not any(_is_subnet(required, network) for network in collapse_addresses(allowed)):
            raise RuleViolation(f"{name} shuts {self.keep_network} out of port {self.keep_port}")


class Lines(Rule, kw_only=True, tag="lines"):
    """For a format with no parser here: some line matches `has`, and none matches `lacks`."""

    formats: ClassVar[tuple[Format, ...]] = (*Rule.formats, "requirements", "text")

    has: str | None = None
    lacks: str | None = None
    comment: str = "#"

    def __post_init__(self) -> None:
        if self.has is None and self.lacks is None:
            raise ValueError("give `has`, `lacks` or both")
        for name, pattern in (("has", self.has), ("lacks", self.lacks)):
            compile_pattern(name, pattern or "")

    def check(self, inputs: RuleInput) -> None:
        inputs.parse_content()
        lines = inputs.files[inputs.path].removeprefix("\ufeff").splitlines()
        if self.comment:
            marker = re.compile(rf"(?:^|\s){re.escape(self.comment)}")
            lines = [marker.split(line, maxsplit=1)[0].rstrip() for line in lines]
        if self.has is not None and not any(re.search(self.has, line) for line in lines):
            raise RuleViolation(f"no line of {inputs.path} matches `{self.has}`")
        if self.lacks is not None and any(re.search(self.lacks, line) for line in lines):
            raise RuleViolation(f"a line of {inputs.path} matches `{self.lacks}`")


AnyRule = DurationRule | NumberRule | OneOf | NamesTeam | FromEnvironment | Pinned | PrivateNetworks | Lines


def compile_pattern(name: str, pattern: str) -> re.Pattern[str]:
    """Return `pattern` compiled. Raise `ValueError`, naming the setting `name`, if it is invalid."""
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError) as error:
        raise ValueError(f"`{name}` is not a regular expression: {error}") from None


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]


def _parse_network(text: Any) -> Any:
    try:
        return ip_network(text.strip(), strict=False) if isinstance(text, str) else None
    except ValueError:
        return None


def _is_subnet(inner_network: Any, outer_network: Any) -> bool:
    return bool(inner_network.version == outer_network.version and inner_network.subnet_of(outer_network))
