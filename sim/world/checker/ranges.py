"""Rules that require a service's effective value to be in a range."""

import re
from typing import Any, Literal

from sim.duration import SECOND_NS, Duration
from sim.world.checker.formats import SHARED_FILE, get_format
from sim.world.checker.rule import Rule
from sim.world.checker.rule_input import RuleInput
from sim.world.checker.violation import RuleViolation

_PERIODS = {"hourly": "1h", "daily": "1d", "nightly": "1d", "weekly": "7d"}
_UNITS = {
    alias: unit
    for unit, words in {
        "ms": "ms msec millisecond",
        "s": "s sec second",
        "m": "m min minute",
        "h": "h hr hour",
        "d": "d day",
        "w": "w week",
    }.items()
    for word in words.split()
    for alias in (word, f"{word}s" if len(word) > 1 else word)
}
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,20})?|\.[0-9]{1,20}) ?([a-z/]*)")


class RangeRule(Rule, kw_only=True):
    """The value is the first that is set: the service's own, its override, the default, its fallback."""

    key: str | None = None
    call: str | None = None  # in Python: `key` is then a keyword argument of every call of this function
    shared: str | None = None  # its key in the shared file
    fallback: str | None = None
    own: bool = True  # false if only the shared file may set it
    or_unset: bool = False

    def __post_init__(self) -> None:
        if self.key is None and (self.shared is None or self.call):
            raise ValueError("`key` is missing. Add it.")
        low, high = self.get_bounds()
        if low is not None and high is not None and low > high:
            raise ValueError("`min` is above `max`. Swap them.")

    def get_bounds(self) -> tuple[float | None, float | None]:
        """Return the minimum and the maximum. None means unbounded."""
        raise NotImplementedError

    def parse_amount(self, value: Any) -> float:
        """Return `value` in the unit of `get_bounds`. Raise `RuleViolation` with a sentence's predicate."""
        raise NotImplementedError

    def format_amount(self, amount: float) -> str:
        """Return `amount` with its unit."""
        raise NotImplementedError

    def find_range_error(self, value: Any) -> str | None:
        """Return the error in `value` as a sentence's predicate, or None if it is in range."""
        if value is None:
            return None if self.or_unset else "is not set"
        try:
            amount = self.parse_amount(value)
        except RuleViolation as violation:
            return str(violation)
        low, high = self.get_bounds()
        if low is not None and amount < low:
            return f"is {self.format_amount(amount)}, under the minimum of {self.format_amount(low)}"
        if high is not None and amount > high:
            return f"is {self.format_amount(amount)}, over the maximum of {self.format_amount(high)}"
        return None

    def check(self, inputs: RuleInput) -> None:
        for local_value in self._get_local_values(inputs):
            name, value = self._resolve_value(local_value, inputs)
            if message := self.find_range_error(value):
                raise RuleViolation(f"{name} {message}")

    def _get_local_values(self, inputs: RuleInput) -> list[Any]:
        if self.key is None:
            return [None]
        if self.call is None:
            values = [inputs.get_value(self.key)]
        else:
            initial_module = inputs.get_initial().parse_content()
            values = inputs.parse_content().get_arguments(self.call, self.key, initial_module.functions)
            initial_values = initial_module.get_arguments(self.call, self.key, initial_module.functions)
            if len(values) < max(len(initial_values), 1):
                raise RuleViolation(f"{inputs.path} has lost a call of `{self.call}`")
        if get_format(inputs.path) == "Python":
            # A pair is a connect and a read timeout, and the larger one bounds the wait.
            values = [max(v) if isinstance(v, tuple) and all(map(_is_positive, v)) else v for v in values]
            if not all(value is None or type(value) in (int, float) for value in values):
                raise RuleViolation(f"`{self.key}` in {inputs.path} is not a plain number")
        return values

    def _resolve_value(self, local_value: Any, inputs: RuleInput) -> tuple[str, Any]:
        name = f"`{self.key}` in {inputs.path}" if self.key else f"`{self.shared}` in {SHARED_FILE}"
        if local_value is not None:
            if not self.own:
                raise RuleViolation(f"{name} is set, but only {SHARED_FILE} may set it")
            return name, local_value
        if self.shared and (inherited_value := inputs.get_inherited(self.shared)) is not None:
            return f"`{self.shared}` from {SHARED_FILE}", inherited_value
        if self.fallback:
            return f"`{self.fallback}` in {inputs.path}", inputs.get_value(self.fallback)
        return name, None


class DurationRule(RangeRule, kw_only=True, tag="duration"):
    min: Duration | None = None
    max: Duration | None = None
    unit: Literal["ms", "s", "m", "h", "d"] = "s"  # of a bare number
    covers: str | None = None  # the key of another duration, which this one may not be shorter than

    def get_bounds(self) -> tuple[float | None, float | None]:
        return self.min.ns if self.min else None, self.max.ns if self.max else None

    def parse_amount(self, value: Any) -> float:
        text = _normalize_value(value)
        match = _AMOUNT.fullmatch(_PERIODS.get(text, text))
        unit = match and _UNITS.get(match[2] or self.unit)
        if not match or not unit:
            raise RuleViolation("is not a duration")
        try:
            return Duration(f"{match[1]}d").ns * 7 if unit == "w" else Duration(match[1] + unit).ns
        except ValueError:
            raise RuleViolation("is over 100 years") from None

    def format_amount(self, amount: float) -> str:
        for unit, seconds in (("d", 86_400), ("h", 3_600)):
            if amount and amount % (seconds * SECOND_NS) == 0:
                return f"{int(amount) // (seconds * SECOND_NS)}{unit}"
        return f"{amount / SECOND_NS:g}s" if amount >= SECOND_NS else f"{amount / 1e6:g}ms"

    def check(self, inputs: RuleInput) -> None:
        super().check(inputs)
        if self.covers is None:
            return
        for local_value in self._get_local_values(inputs):
            name, value = self._resolve_value(local_value, inputs)
            try:
                is_covered = self.parse_amount(value) >= self.parse_amount(inputs.get_value(self.covers))
            except RuleViolation:
                is_covered = False
            if not is_covered:
                raise RuleViolation(f"{name} does not cover `{self.covers}`")


class NumberRule(RangeRule, kw_only=True, tag="number"):
    min: int | float | None = None
    max: int | float | None = None
    whole: bool = False
    suffix: str = ""  # a unit that may follow the number, such as "/s"

    def get_bounds(self) -> tuple[float | None, float | None]:
        return self.min, self.max

    def parse_amount(self, value: Any) -> float:
        text = _normalize_value(value)
        match = _AMOUNT.fullmatch(text.removeprefix("-"))
        if not match or match[2] not in ("", self.suffix.lower()):
            raise RuleViolation("is not a number")
        amount = float(match[1]) * (-1 if text.startswith("-") else 1)
        if self.whole and not amount.is_integer():
            raise RuleViolation("is not a whole number")
        return amount

    def format_amount(self, amount: float) -> str:
        return f"{amount:.12g}{self.suffix}"


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and value > 0


def _normalize_value(value: Any) -> str:
    if isinstance(value, str):
        return value.strip().lower()
    return f"{value:.9f}" if type(value) in (int, float) and abs(value) < 1e12 else ""
