"""Replaces credentials with a placeholder, before anything is hashed, stored or shown."""

import os
import re
from base64 import b64decode, b64encode
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from sim.codec import hash_bytes
from sim.recording import secret_patterns as patterns
from sim.result_cache import find_result, store_result
lazy from sim.recording.directories import Directories

REDACTED = "[key]"

_MIN_SECRET_LENGTH = 8  # a shorter dummy value, such as "test", also occurs in ordinary text
_MIN_WORD_LENGTH = 16
_MAX_SECRET_COUNT = 256  # further values are redacted under their names only
_NO_NAMES_PREFIX = "no names/"  # of a key in the result cache
_FILE_PATH = re.compile(r"[~.]/|/[A-Z]?[a-z._-]*(/|$)")  # as in PWD or GOOGLE_APPLICATION_CREDENTIALS

_recent_secrets: deque[str] = deque(maxlen=_MAX_SECRET_COUNT)  # of all redactors, for error messages


class Redactor:
    """Finds credentials by field name, and by the values of secret environment variables.

    A value that is found under a secret name is then also replaced wherever else it occurs. A variable
    whose value is `dummy_value` is ignored.
    """

    def __init__(self, dummy_value: str = "") -> None:
        self.directories: Directories | None = None  # which a request of the run hides too
        self._dummy_value = dummy_value
        self._secrets: list[str] = []  # longest first
        self._environment: dict[bytes, bytes] = {}

    @property
    def secrets(self) -> list[str]:
        """The known secret values."""
        environment = os.environ._data  # type: ignore[attr-defined]  # decoding it all takes too long
        if environment != self._environment:  # a program may load a .env file at any time
            self._environment = dict(environment)
            for secret in _find_secret_variables(frozendict(environment)):
                if secret != self._dummy_value:
                    self.add_secret(secret)
        return self._secrets

    def redact(self, value: Any, fills_missing: bool = False) -> Any:
        """Return a copy of `value` (text, or JSON types) in which each credential is `REDACTED`.

        With `fills_missing`, so is an empty one, so that a request has the same key with or without it.
        """
        return self.redact_values(self._redact_names(value, "", fills_missing))

    def redact_values(self, value: Any) -> Any:
        """Return `value` with only the known secret values replaced. Field names are not examined."""
        return replace_secrets(value, self.secrets)

    def contains_known_secret(self, data: bytes) -> bool:
        """Return True if the JSON in `data` contains one of `secrets`."""
        secrets = self.secrets
        return bool(secrets) and any(needle in data for secret in secrets for needle in _get_needles(secret))

    def may_contain_secret(self, data: bytes, data_hash: str = "") -> bool:
        """Return False only if `redact` cannot change the value whose JSON is `data`.

        `data_hash` identifies `data`, so that a repeated request is scanned for names once.
        """
        if not _is_name_scan_skipped(data_hash):
            if patterns.has_name_hint(data.lower()):
                return True
            skip_name_scan(data_hash)
        return self.contains_known_secret(data)

    def add_secret(self, value: str) -> str:
        """Replace `value` wherever it occurs from now on, unless it is too common a text. Return `REDACTED`."""
        value = patterns.AUTHORIZATION_SCHEME.sub("", value.strip())
        if value in self._secrets:
            return REDACTED
        # A plain word, such as the password "postgres", would be replaced in unrelated text.
        is_word = value.isalpha() and value[1:].islower() and len(value) < _MIN_WORD_LENGTH
        is_usable = len(value) >= _MIN_SECRET_LENGTH and not is_word and value.isprintable()
        if is_usable and len(self._secrets) < _MAX_SECRET_COUNT:
            self._secrets = sorted([*self._secrets, value], key=len, reverse=True)
            if value not in _recent_secrets:
                _recent_secrets.append(value)
        return REDACTED

    def _redact_names(self, value: Any, name: str, fills_missing: bool) -> Any:
        match value:
            case None | "" if fills_missing and patterns.is_secret_name(name):
                return REDACTED
            case str():
                return self.add_secret(value) if patterns.is_secret(name, value) else self._redact_text(value)
            case {"name": str(field), "value": str(text)} if patterns.is_secret(field, text):
                return value | {"value": self.add_secret(text)}
            case dict():
                return {
                    key: self._redact_names(item, _get_entry_name(name, str(key)), fills_missing)
                    for key, item in value.items()
                }
            case [str(header), str(text)] if name.endswith(("headers", "params")):
                return [header, self._redact_names(text, header, fills_missing)]
            case [str(user), str(password)] if name == "auth":
                return [user, self.add_secret(password)]
            case list() | tuple():
                names = [
                    name,
                    *(
                        item[2:] if isinstance(item, str) and item.startswith("--") else name
                        for item in value
                    ),
                ]
                return [
                    self._redact_names(item, item_name, fills_missing)
                    for item, item_name in zip(value, names, strict=False)
                ]
        return value

    def _redact_text(self, text: str) -> str:
        if not patterns.SEPARATOR.search(text):
            return text
        # Each request repeats the earlier turns of its conversation, as separate texts or as a prefix of one.
        segments = list(patterns.split_text(text))
        if segments[1:] and all(self._apply_patterns(each) == each for each in segments):
            return text
        return self._apply_patterns(text)

    def _apply_patterns(self, text: str) -> str:
        def redact_field(match: re.Match[str]) -> str:
            is_secret = patterns.is_secret(
                match[2], match[3], is_key_secret=match.re is patterns.QUERY_PARAMETER
            )
            # In code and prose, a name is often followed by another name.
            is_secret &= match.re is not patterns.ASSIGNMENT or patterns.looks_random(match[3])
            return match[1] + self.add_secret(match[3]) if is_secret else match[0]

        text_hash = "text/" + hash_bytes(text.encode(errors="surrogatepass"))
        if _is_name_scan_skipped(text_hash):
            return text
        result = text
        for pattern in patterns.ALWAYS_SECRET_PATTERNS:
            result = pattern.sub(lambda match: match[1] + self.add_secret(match[2]), result)
        if patterns.may_name_secret(result):
            for pattern in (patterns.QUERY_PARAMETER, patterns.QUOTED_FIELD, patterns.ASSIGNMENT):
                result = pattern.sub(redact_field, result)
        if result == text:
            skip_name_scan(text_hash)
        return result


def _get_entry_name(table_name: str, key: str) -> str:
    is_inherited = patterns.is_secret_container(table_name, key) and not patterns.is_secret_name(key)
    return "credential" if is_inherited else key


def is_secret_variable(name: str, value: str) -> bool:
    """Return True if the `value` of the environment variable `name` is a credential."""
    return patterns.is_secret(name, value, is_key_secret=True) and not _FILE_PATH.match(value)


@lru_cache(maxsize=4)
def _find_secret_variables(environment: frozendict[bytes, bytes]) -> list[str]:
    redactor = Redactor()
    for encoded_name, encoded_value in environment.items():
        name, value = os.fsdecode(encoded_name), os.fsdecode(encoded_value)
        if is_secret_variable(name, value):
            redactor.add_secret(value)
        else:
            redactor._redact_text(value)
    return redactor._secrets


@lru_cache(maxsize=_MAX_SECRET_COUNT)
def _get_base64_forms(secret: str) -> list[str]:
    """Return the base64 characters that only `secret` determines, for each of its three alignments."""
    return [
        b64encode(bytes(offset) + secret.encode())[4 if offset else 0 : -4].decode() for offset in range(3)
    ]


@lru_cache(maxsize=_MAX_SECRET_COUNT)
def _get_needles(secret: str) -> list[bytes]:
    return [msgspec.json.encode(form)[1:-1] for form in (secret, *_get_base64_forms(secret))]


def _replace_in_base64(text: str, secret: str) -> str:
    """JSON holds bytes as base64."""
    if len(secret) >= _MIN_WORD_LENGTH and any(form in text for form in _get_base64_forms(secret)):
        with suppress(ValueError):
            return b64encode(
                b64decode(text, validate=True).replace(secret.encode(), REDACTED.encode())
            ).decode()
    return text


def skip_name_scan(data_hash: str) -> None:
    """Remember that the JSON or the text with `data_hash` has no credential under a secret name."""
    if data_hash:
        store_result(_NO_NAMES_PREFIX + data_hash)


def _is_name_scan_skipped(data_hash: str) -> bool:
    return find_result(_NO_NAMES_PREFIX + data_hash) is not None


def replace_secrets(value: Any, secrets: list[str]) -> Any:
    """Return `value` (text, or JSON types) with each of `secrets` replaced by `REDACTED`."""
    if not secrets:
        return value
    if isinstance(value, str):
        for secret in secrets:
            if len(value) >= len(secret):
                value = _replace_in_base64(value.replace(secret, REDACTED), secret)
    elif isinstance(value, dict):
        return {replace_secrets(key, secrets): replace_secrets(item, secrets) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [replace_secrets(item, secrets) for item in value]
    return value


def redact_secrets(value: Any) -> Any:
    """Return a copy of `value` (text, or JSON types) in which each credential is `REDACTED`."""
    return Redactor().redact(value)


def redact_message(message: str) -> str:
    """Return `message` without credentials, including those that recent runs in this process have seen."""
    redacted_message: str = replace_secrets(
        redact_secrets(message), sorted(_recent_secrets, key=len, reverse=True)
    )
    return redacted_message


def redact_assignment(assignment: str) -> str:
    """Return the `KEY=VALUE` text `assignment`, with a credential in its value replaced."""
    key, _, value = assignment.partition("=")
    return f"{key}={redact_secrets({key.strip(): value})[key.strip()]}"
