"""Supplies the provider keys that an offline run lacks, and detects them in a live call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from sim.errors import GaveOut
from sim.net.messages import HttpRequest

PLACEHOLDER_KEY = "no-key-is-needed-in-a-simulation"

_PREFIXES = (
    "ANTHROPIC AZURE_OPENAI AZURE OPENAI GEMINI GOOGLE "
    "OPENROUTER GROQ MISTRAL DEEPSEEK XAI TOGETHER FIREWORKS CEREBRAS"
)
_KEY_VARIABLES = tuple(f"{prefix}_API_KEY" for prefix in _PREFIXES.split())
# A placeholder would take precedence over the real value of each of these.
_ALTERNATIVES = {"ANTHROPIC_API_KEY": "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY": "GEMINI_API_KEY"}


@contextmanager
def provide_placeholder_keys(is_live: bool) -> Iterator[None]:
    """Set each missing key to `PLACEHOLDER_KEY` inside this block, since clients look for one at once.

    If `is_live`, do so only where the environment names a loopback server and no .env file has the key. Any
    other placeholder would hide a real key, or make a program choose a provider that it has no key for.
    """
    names = [
        name
        for name in _KEY_VARIABLES
        if name not in os.environ
        and os.environ.get(_ALTERNATIVES.get(name, name), PLACEHOLDER_KEY) == PLACEHOLDER_KEY
        and (not is_live or (_has_loopback_url(name) and not _is_in_dotenv(name)))
    ]
    os.environ.update(dict.fromkeys(names, PLACEHOLDER_KEY))
    try:
        yield
    finally:
        for name in names:
            if os.environ.get(name) == PLACEHOLDER_KEY:
                del os.environ[name]


def _has_loopback_url(key_variable: str) -> bool:
    name = key_variable.replace("API_KEY", "BASE_URL").replace("GEMINI", "GOOGLE_GEMINI")
    try:
        return HttpRequest("POST", os.environ.get(name, ""), {}, b"").is_loopback
    except ValueError:  # a malformed URL
        return False


def _is_in_dotenv(name: str) -> bool:
    paths = (directory / ".env" for directory in (Path.cwd(), *Path.cwd().parents))
    return any(
        path.is_file() and os.access(path, os.R_OK) and name.encode() in path.read_bytes() for path in paths
    )


def find_key_variable(http: HttpRequest, default: str) -> str:
    """Return the environment variable for the key of the host in `http`, or `default` for an unknown host."""
    words = (urlsplit(http.url).hostname or "").replace("x.ai", "xai").upper().split(".")
    return next((name for name in _KEY_VARIABLES if {*name.split("_")[:-2]} <= {*words}), default)


def require_key(http: HttpRequest, default_variable: str) -> None:
    """Raise `GaveOut` if `http` would leave this machine with a placeholder for the key in `default_variable`."""
    if not http.is_loopback and any(PLACEHOLDER_KEY in value for value in (http.url, *http.headers.values())):
        raise GaveOut(
            f"a live call needs a key, and there is none. Set {find_key_variable(http, default_variable)}."
        )
