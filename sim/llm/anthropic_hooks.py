"""Lets an Anthropic SDK client with the default HTTP client call the gateway without a simulated socket.

The hooks are below the SDK's retries and middleware, which therefore run unchanged. Stored runs depend on
the order of callbacks on this route.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial, wraps
from typing import Any

import anthropic
import httpx2
from anthropic import _base_client

from sim.exchange.registry import get_current_gateway, real_call_loop, refuse_call
from sim.kernel import Patcher, suspend_simulation
from sim.llm.api_keys import PLACEHOLDER_KEY
from sim.llm.providers.anthropic.messages import COUNT_TOKENS, MESSAGES
from sim.llm.transport import AsyncGatewayClient, GatewayClient

_FIRST_PARTY_MODULES = ("anthropic", "anthropic._client", "anthropic._base_client")
_ASYNC_CLIENT = AsyncGatewayClient(transport=httpx2.AsyncBaseTransport(), trust_env=False)
_SYNC_CLIENT = GatewayClient(transport=httpx2.BaseTransport(), trust_env=False)
_get_tls_context = cache(httpx2.create_ssl_context)


def install_hooks(patcher: Patcher) -> None:
    """Patch the SDK through `patcher`."""
    patcher.replace(_base_client.AsyncAPIClient, "_attempt_request", partial(_reroute_attempt, _ASYNC_CLIENT))
    patcher.replace(_base_client.SyncAPIClient, "_attempt_request", partial(_reroute_attempt, _SYNC_CLIENT))
    patcher.replace(_base_client.AsyncAPIClient, "request", _skip_platform_probe)
    patcher.replace(_base_client.AsyncHttpxClientWrapper, "__init__", _share_tls_context)
    patcher.replace(_base_client.SyncHttpxClientWrapper, "__init__", _share_tls_context)
    # A collected client would close itself in a new task, at a time that the garbage collector chooses.
    patcher.set(_base_client.AsyncHttpxClientWrapper, "__del__", lambda client: None)
    # The tool runner then sends whole conversations, so no call depends on state in a server.
    patcher.set(anthropic.AsyncAnthropic, "_supports_message_threads", False)
    patcher.set(anthropic.Anthropic, "_supports_message_threads", False)


def _reroute_attempt(http_client: object, attempt_request: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(attempt_request)
    def attempt_through_gateway(client: Any, options: Any, **arguments: Any) -> Any:
        return attempt_request(_copy_client(client, http_client, options.url), options, **arguments)

    return attempt_through_gateway


def _copy_client(client: Any, http_client: object, url: str) -> Any:
    """The copy sends to `url` through `http_client`, unless that would bypass any of the user's code."""
    name = type(client).__name__
    if real_call_loop.get():
        refuse_call(
            f"an {name} client was called inside a `recorded` function, where no budget would cap it. "
            "Call it outside that function: model calls are recorded automatically."
        )
    if (gateway := get_current_gateway()) is None:
        refuse_call(
            f"an {name} client was called outside a scenario's run, where nothing can answer or record it. "
            "Call it from the topology's `main` or an agent: not at import, not under bare `sim.run`, "
            "and not in a thread that was started before the run."
        )
    if _is_platform_client(client.__class__):
        return client
    is_model_call = url.partition("?")[0] in (MESSAGES, COUNT_TOKENS)
    if not (is_model_call and (gateway.source.format_version == 1 or _is_default_client(client._client))):
        http_client = client._client
    copy = object.__new__(type(client))
    vars(copy).update(vars(client), _client=http_client, _token_cache=None, _custom_auth=None)
    if not (client.api_key or client.auth_token):
        if client._token_cache and gateway.source.is_live:
            with suspend_simulation():  # a token exchange is no part of the run
                copy.auth_token = client._token_cache.get_token()
        elif {"authorization", "x-api-key"}.isdisjoint(map(str.lower, client._custom_headers)):
            copy.api_key = PLACEHOLDER_KEY
    return copy


@lru_cache(maxsize=64)
def _is_platform_client(client_type: type) -> bool:
    """The client for a cloud platform, such as Bedrock, signs its own requests."""
    modules = [base.__module__ for base in client_type.__mro__]
    return any(module.startswith("anthropic.") and module not in _FIRST_PARTY_MODULES for module in modules)


def _is_default_client(http_client: Any) -> bool:
    return (
        type(http_client) in (_base_client.AsyncHttpxClientWrapper, _base_client.SyncHttpxClientWrapper)
        and type(http_client._transport) in (httpx2.AsyncHTTPTransport, httpx2.HTTPTransport)
        and not any(http_client.event_hooks.values())
    )


def _skip_platform_probe(request: Callable[..., Any]) -> Callable[..., Any]:
    """A client's first request starts a thread, so a client that outlives a run would differ in the next."""

    @wraps(request)
    def request_without_probe(client: Any, *args: Any, **options: Any) -> Any:
        if client._platform is None:
            client._platform = "Unknown"
        return request(client, *args, **options)

    return request_without_probe


def _share_tls_context(initialize: Callable[..., None]) -> Callable[..., None]:
    """Loading certificates takes 20 ms for each client, which is ten times a whole run."""

    @wraps(initialize)
    def initialize_with_shared_context(http_client: Any, **options: Any) -> None:
        initialize(http_client, **{"verify": _get_tls_context()} | options)

    return initialize_with_shared_context
