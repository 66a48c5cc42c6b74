"""Uses the Anthropic SDK's headers and retry rules for requests that the SDK does not send."""

import os
from functools import cache

import anthropic
import httpx2
import msgspec

from sim.errors import GaveOut
from sim.llm.api_keys import PLACEHOLDER_KEY
from sim.llm.providers.anthropic.adapter import ANTHROPIC
from sim.net.messages import HttpRequest
from sim.recording.call import Request


def build_http_request(request: Request) -> HttpRequest:
    """Return `request` with the base URL and the key in the environment. Raise `GaveOut` for a malformed key."""
    key = os.environ.get(ANTHROPIC.key_variable, "").strip().replace(PLACEHOLDER_KEY, "")
    token = "" if key else os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
    if not ((key or token).isascii() and (key or token).isprintable()):
        raise GaveOut(f"the key has a character that no key has. Set {ANTHROPIC.key_variable} again.")
    headers = _get_client(key or (None if token else PLACEHOLDER_KEY), token or None).default_headers
    text_headers = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
    url = ANTHROPIC.get_base_url() + request.endpoint
    return HttpRequest("POST", url, text_headers, msgspec.json.encode(request.body))


def get_retry_delay(response: httpx2.Response) -> float | None:
    """Return the seconds that the error `response` says to wait (0 if none), or None if it is final.

    OpenAI's SDK retries the same statuses and reads the same headers.
    """
    client = _get_client(PLACEHOLDER_KEY, None)
    if not client._should_retry(response):
        return None
    return max(0, client._parse_retry_after_header(response.headers) or 0)


@cache
def _get_client(key: str | None, token: str | None) -> anthropic.Anthropic:
    http_client = httpx2.Client(transport=httpx2.BaseTransport(), trust_env=False)
    return anthropic.Anthropic(
        api_key=key, auth_token=token, base_url=ANTHROPIC.default_url, http_client=http_client
    )
