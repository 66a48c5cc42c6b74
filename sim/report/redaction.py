"""Removes credentials from pages and traces, whose input may have been stored without redaction."""

import re
from typing import Any

from sim.codec import encode, to_plain
from sim.recording.redaction import REDACTED, Redactor
from sim.runtime.result import RunResult
from sim.text import to_storable_text

_NAME_SUFFIXES = ("key", "token", "secret", "passw", "authorization", "credential", "cookie", "bearer")
_SEPARATOR = r"""\\*["']? ?[:=] ?b?\\*["']"""
# A quoted value after a name, as in JSON, a repr or a line of source code.
_ASSIGNMENT = re.compile(
    rf"""(?i)((?:{"|".join(_NAME_SUFFIXES)})\w{{0,3}})({_SEPARATOR})((?:[^"'\\\n]|\\[^"'\\n])+)"""
)
# Each starts with a literal, so searching lower-case text for all is far faster than `_ASSIGNMENT`.
_ASSIGNMENT_HINTS = [re.compile(rf"{suffix}\w{{0,3}}{_SEPARATOR}") for suffix in _NAME_SUFFIXES]
_NAME_PREFIX = re.compile(r"[\w.-]*$")
_BEARER_TOKEN = re.compile(r"(?<=[Bb]earer )[\w.~+/=-]{16,}")
_MAX_NAME_LENGTH = 40
_MIN_PREFIX_LENGTH = 4
_MIN_PRESCAN_LENGTH = 1_000


class RedactedJson(str):
    """JSON that has been redacted once, so that it needs only `redact_values` when it is written."""


class OutputRedactor:
    """The `Redactor` of one output file, extended to free text.

    A value found under a secret name is also replaced in later text. So pass all content through `redact`
    first, and pass each string through `redact_text` or `redact_values` when it is written.
    """

    def __init__(self) -> None:
        self._redactor = Redactor()

    def scan_run(self, result: RunResult) -> None:
        """Find the credentials in the settings of `result`, and in the event text that is shown truncated."""
        self._redactor.redact(to_plain(result.scenario.settings))
        for event in result.events:
            if text := getattr(event, "note", None) or getattr(event, "detail", None):
                self.redact_text(text)

    def redact(self, value: Any) -> str:
        """Return `value` without credentials: as it is if it is a string, and otherwise as JSON."""
        try:
            return self.redact_text(value) if isinstance(value, str) else self.redact_json(value)
        except RecursionError:
            return "(nested too deeply to redact, not shown)"

    def redact_json(self, value: Any) -> str:
        """Return the JSON of `value` without credentials."""
        data = encode(value)
        if self._redactor.may_contain_secret(data):
            data = encode(self._redactor.redact(value))
        return RedactedJson(self._redact_assignments(data.decode()))

    def redact_text(self, text: str) -> str:
        """Return `text` without credentials, including the start of one that truncation cut off."""
        if len(text) < _MIN_PRESCAN_LENGTH or self._redactor.may_contain_secret(
            encode(to_storable_text(text))
        ):
            text = self._redactor.redact(text)
        if '"' in text or "'" in text or "earer " in text:
            text = self._redact_assignments(text)
        if "..." in text:
            for secret in self._redactor.secrets:
                text = _redact_truncated(text, secret)
        return text

    def redact_values(self, text: str) -> str:
        """Return `text`, a result of `redact`, without the credentials that were found after that call."""
        return str(self._redactor.redact_values(text))

    def redact_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `fields` without credentials."""
        return dict(self._redactor.redact(fields))

    def _redact_assignments(self, text: str) -> str:
        lowercase = text.lower()
        if "bearer " in lowercase:
            text = _BEARER_TOKEN.sub(lambda match: self._redact_field("authorization", match[0]), text)
        has_hint = any(hint.search(lowercase) for hint in _ASSIGNMENT_HINTS)
        return _ASSIGNMENT.sub(self._redact_assignment, text) if has_hint else text

    def _redact_assignment(self, match: re.Match[str]) -> str:
        prefix = _NAME_PREFIX.findall(match.string, max(0, match.start() - _MAX_NAME_LENGTH), match.start())[
            0
        ]
        return match[1] + match[2] + self._redact_field(prefix + match[1], match[3])

    def _redact_field(self, name: str, value: str) -> str:
        return str(*self.redact_fields({name: value}).values())


def _redact_truncated(text: str, secret: str) -> str:
    if secret[:_MIN_PREFIX_LENGTH] in text:
        for length in range(len(secret), _MIN_PREFIX_LENGTH - 1, -1):
            text = text.replace(f"{secret[:length]}...", f"{REDACTED}...")
    return text
