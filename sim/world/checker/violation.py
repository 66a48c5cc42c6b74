"""The exception that a rule raises when it does not hold."""

MAX_DEPTH = 64


class RuleViolation(Exception):
    """Its message reaches journals, so it never quotes a parser, whose wording depends on the version."""


def quote_text(text: str) -> str:
    """Return `text` truncated and reduced to printable ASCII, for use in a violation's message."""
    printable = "".join(character if " " <= character <= "~" else "?" for character in text[:60])
    return printable + ("..." if len(text) > 60 else "")
