"""Lengths of virtual time, exact to the nanosecond."""

import re
from decimal import Decimal

SECOND_NS = 1_000_000_000
_UNIT_NS = {
    "d": 86_400 * SECOND_NS,
    "h": 3_600 * SECOND_NS,
    "m": 60 * SECOND_NS,
    "min": 60 * SECOND_NS,
    "s": SECOND_NS,
    "": SECOND_NS,
    "ms": 1_000_000,
    "us": 1_000,
    "ns": 1,
}
_MAX_NS = 36_500 * _UNIT_NS["d"]
_DURATION_PATTERN = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d{1,3})?|\.\d+)\s*([a-z]*)\s*")


class Duration:
    """Seconds as a number (`30`, `0.5`), or text with a unit (`"30s"`, `"250ms"`, `"2m"`)."""

    __slots__ = ("ns",)

    def __init__(self, value: float | str) -> None:
        match = _DURATION_PATTERN.fullmatch(str(value).lower())
        if match is None or match[2] not in _UNIT_NS:
            raise ValueError(f'{value!r} is not a duration: write seconds as 30, or "30s", "250ms", "2m"')
        self.ns = round(Decimal(match[1]) * _UNIT_NS[match[2]])
        if self.ns > _MAX_NS:
            raise ValueError(f"{value!r} is longer than the limit of 100 years")

    @property
    def seconds(self) -> float:
        return self.ns / SECOND_NS

    def __str__(self) -> str:
        unit = next(unit for unit in ("s", "ms", "us", "ns") if self.ns % _UNIT_NS[unit] == 0)
        return f"{self.ns // _UNIT_NS[unit]}{unit}"

    def __repr__(self) -> str:
        return f"Duration({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Duration) and other.ns == self.ns

    def __hash__(self) -> int:
        return hash(self.ns)


DurationRange = tuple[Duration, Duration]


def interpolate_ns(bounds: DurationRange, fraction: float) -> int:
    """Return the nanoseconds at `fraction`, in [0, 1), of the way between the two `bounds`."""
    low, high = bounds
    return low.ns + int((high.ns - low.ns) * fraction)
