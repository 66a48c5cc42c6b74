"""Formats text for a terminal or for storage."""

import re
import sys

# Control characters, bidirectional overrides and surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Return `text` with each control character replaced by its escape sequence."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def print_stderr(text: str, end: str = "\n") -> None:
    """Print `text`, with control characters escaped, and then `end` to stderr."""
    print(escape_controls(text), end=end, file=sys.stderr, flush=True)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_dollars(amount: float | None) -> str:
    """Return `amount` as dollars, or "unknown" for None."""
    return "unknown" if amount is None else f"${amount:,.{2 if amount >= 1 else 4}f}"


def to_storable_text(value: object) -> str:
    """Return `value` as a string that JSON can encode, with lone surrogates escaped."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
