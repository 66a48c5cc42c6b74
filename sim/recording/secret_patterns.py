"""Decides from a name and a value whether the value is a credential."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MIN_AMBIGUOUS_LENGTH = 12
_MIN_SEGMENT_LENGTH = 8192
_SECRET_NAME = re.compile(
    r"(^|_)(api_?keys?|(secret|private|access|signing|encryption|subscription|license|master"
    r"|anthropic|openai|gemini|google|azure|stripe|service|admin|account|app|auth)_?key"
    r"|(auth|authorization|access|refresh|bearer|api|session|security|id|bot|private)_?token"
    r"|\w+_secret|[a-z]*password|passwd|passphrase)$"
)
# These also name ordinary data, as in `authorization = "approved"`, so the value must be long too.
_AMBIGUOUS_NAME = re.compile(
    r"(^|_)(token|auth|authorization|bearer|jwt|pat|pass|pwd|secrets?|credentials?|cookies?)$"
)
_KEY_NAME = re.compile(r"(^|_)(key|signature|sig)$")
_NOT_SECRET_NAME = re.compile(
    r"(page|next|prev|continuation|cursor|sync|idempotency|request|client)_?(token|key)$"
)
_CONTAINER_NAME = re.compile(r"(^|_)(cookies|credentials?|secrets|api_?keys|auth)$")
_SCHEMA_KEYWORDS = ("type", "title", "description", "format", "$ref")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_CREDENTIAL_PREFIX = re.compile(
    r"[sr]k[-_]\S{8}|gh[opsu]_|github_pat_|xox[a-z]-|AIza|AKIA|eyJ|hf_|gsk_|glpat-"
)
_RANDOM_SEGMENT = re.compile(r"(?=[a-zA-Z]*\d)[a-zA-Z0-9]{8,}|[a-zA-Z]{20}")
_ORDINARY_VALUE = re.compile(
    r"0x[0-9a-fA-F]{40}$|.*\.[a-z]{2,5}$|.*\s.*\s"
)  # an address, a file name, a sentence

AUTHORIZATION_SCHEME = re.compile(r"^(bearer|basic|token)\s+", re.IGNORECASE)
# Group 1 of each pattern is kept, and its last group is the credential.
ALWAYS_SECRET_PATTERNS = (
    re.compile(r"(://[^\s/:@\"]{0,256}:)([^\s/@\"]{1,1024})(?=@)"),
    re.compile(r"(://)([\w.~-]{16,1024})(?=@)"),
    re.compile(r"(Bearer |[Aa]uthorization: (?:Basic|[Tt]oken) )([\w.~+/=-]{16,})"),
    re.compile(r"(hooks\.slack\.com/\w+/|discord\.com/api/webhooks/)([\w/-]{16,})"),
)
# A match of any pattern above or below contains one of these, which most short texts lack.
SEPARATOR = re.compile(r"[:=,/]|Bearer ")
# In these, group 2 is the name that decides.
QUERY_PARAMETER = re.compile(r"([?&]([\w.-]{1,64})=)([^\s&#;\"'\\<>]+)")
QUOTED_FIELD = re.compile(r"""(["']([\w.-]{1,64})["']: ?["'])([^"'\\]+)(?=["'])""")
ASSIGNMENT = re.compile(r"((?<![\w.-])([\w.-]{1,64})(?:=|: |', '))([\w~+/-][\w.~+/=-]{11,})(?![\w(\[])")
# Each starts with a literal, which makes separate searches several times as fast as one alternation.
_NAME_ENDINGS = rb"keys? token secrets? pass\w* pwd auth\w* credentials? cookies? jwt pat".split()
_NAME_HINTS = [re.compile(word + rb"(?:\\*[\"'][:,]|[=:])") for word in _NAME_ENDINGS]
_TEXT_NAME_HINTS = [
    re.compile(word + rb"(?:[\"']:|=|: |', ')") for word in (*_NAME_ENDINGS, rb"sig(?:nature)?", rb"bearer")
]


def split_text(text: str) -> Iterator[str]:
    """Yield `text` in segments that no match of a pattern spans. Appending to it changes only the last one."""
    start = 0
    while end := text.find("\n", start + _MIN_SEGMENT_LENGTH) + 1:
        # Only the value of a quoted field can contain a line break.
        quote = max(text.rfind('"', start, end), text.rfind("'", start, end))
        if quote >= 0 and text.endswith(('":', "':", '": ', "': "), start, quote):
            break
        yield text[start:end]
        start = end
    yield text[start:]


def may_name_secret(text: str) -> bool:
    """Return False only if `is_secret` is false for each name that the three name patterns find in `text`."""
    data = text.lower().encode(errors="surrogatepass")
    return any(hint.search(data) for hint in _TEXT_NAME_HINTS)


def has_name_hint(data: bytes) -> bool:
    """Return True if the lower-case JSON in `data` may contain a secret name or match a pattern."""
    return b"://" in data or b"bearer" in data or any(hint.search(data) for hint in _NAME_HINTS)


class _Name(NamedTuple):
    normalized: str
    is_always_secret: bool
    is_key: bool
    is_ambiguous: bool


@lru_cache(maxsize=4096)
def _classify_name(name: str) -> _Name:
    name = _WORD_BOUNDARY.sub("_", name).lower()
    return _Name(name, *(bool(each.search(name)) for each in (_SECRET_NAME, _KEY_NAME, _AMBIGUOUS_NAME)))


def is_secret_name(name: str) -> bool:
    """Return True if any value under `name` is a credential."""
    return _classify_name(name).is_always_secret


def is_secret_container(name: str, key: str) -> bool:
    """Return True if the entry `key` of a table named `name` may be a credential under any key."""
    return bool(_CONTAINER_NAME.search(_classify_name(name).normalized)) and key not in _SCHEMA_KEYWORDS


def is_secret(name: str, value: str, is_key_secret: bool = False) -> bool:
    """Return True if `value` is a credential under `name`. With `is_key_secret`, so is a random `*_key`."""
    name, is_always_secret, is_key, is_ambiguous = _classify_name(name)
    if is_always_secret:
        return bool(value)
    if not (is_key or is_ambiguous):
        return False
    if _CREDENTIAL_PREFIX.match(value) or (is_ambiguous and AUTHORIZATION_SCHEME.match(value)):
        return True
    if len(value) < _MIN_AMBIGUOUS_LENGTH or _NOT_SECRET_NAME.search(name) or _ORDINARY_VALUE.match(value):
        return False
    return bool(is_ambiguous or (is_key_secret and looks_random(value)))


def looks_random(value: str) -> bool:
    """Return True if `value` is unlike words, a name or a date."""
    return bool(_RANDOM_SEGMENT.search(value) or _CREDENTIAL_PREFIX.match(value))
