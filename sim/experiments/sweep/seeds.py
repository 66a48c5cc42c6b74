"""A set of seeds, stored as ranges so that its size does not depend on the seed count."""

import re
from collections.abc import Iterable

from sim.errors import BadInput

type SeedRanges = tuple[tuple[int, int], ...]  # inclusive, ascending, and never adjacent
_RANGE = re.compile(r"\s*(-?\d{1,18})\s*(?:[-\u2013]\s*(-?\d{1,18})\s*)?")


def parse_seeds(seeds: str | int | Iterable[int]) -> SeedRanges:
    """Return the ranges in `seeds`: integers, or text such as `1-10`, `3` or `1,4,7-9`.

    Duplicates are merged. Raises `BadInput` if `seeds` is empty or malformed.
    """
    if isinstance(seeds, str | int):
        ranges = [_parse_range(part) for part in str(seeds).split(",")]
    elif isinstance(seeds, range) and seeds and seeds.step == 1:
        ranges = [(seeds[0], seeds[-1])]
    else:
        ranges = [_parse_range(str(seed)) for seed in seeds]
    if not ranges:
        raise BadInput("a sweep needs at least one seed.")
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return tuple(merged)


def _parse_range(text: str) -> tuple[int, int]:
    match = _RANGE.fullmatch(text)
    if match is None:
        raise BadInput(f"seeds: {text!r} is not a seed or a range. Write them as 1-10, 3 or 1,4,7-9.")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise BadInput(f"seeds: {text.strip()} is a descending range. Did you mean {last}-{first}?")
    return first, last


def count_seeds(ranges: SeedRanges) -> int:
    """Return the number of seeds in `ranges`."""
    return sum(last - first + 1 for first, last in ranges)


def format_seeds(ranges: SeedRanges) -> str:
    """Return `ranges` as text that `parse_seeds` accepts."""
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
