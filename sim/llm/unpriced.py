"""Recognizes a request that a model provider bills and no adapter prices, and admits it only under the cap."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any
from urllib.parse import unquote, urlsplit

from sim.errors import SimError
from sim.exchange.registry import real_call_loop
from sim.kernel import Patcher, suspend_simulation
from sim.llm.gateway import ModelGateway
from sim.llm.price_list import find_provider_id
from sim.net.messages import HttpRequest
lazy from sim.llm.budget import charge_allowance

# These paths name a billed operation on any host, so that a gateway or a proxy is covered too.
_BILLED_PATH = re.compile(
    r"(/model/.+/(invoke|converse)[\w-]*|/async-invoke|/model-(invocation|customization)-jobs?"  # Bedrock
    r"|/models/[^/]+:\w*([pP]redict|[gG]enerate|[eE]mbed)\w*|/(batchPredictionJobs|tuningJobs|cachedContents)"  # Google
    r"|/v1/messages/batches|/chat/completions|/v1/(completions|embeddings|fine_tuning/jobs)"
    r"|/v1/(audio/(speech|transcriptions|translations)|images/(generations|edits|variations)))$"
)
_FREE_PATH = re.compile(
    r"([/:]cancel|/count[_-]tokens|/input_tokens|:countTokens|:computeTokens|/moderations|/files|/uploads(/.*)?|/token)$"
)
_SDK_AGENT = re.compile(r"\b(Async)?(Azure)?(OpenAI|Anthropic\w*)/|google-genai-sdk/")
# The price list has only one of Bedrock's hosts, and all of Google's.
_CLOUD_HOST = re.compile(
    r"(^|\.)bedrock[\w-]*\..*\.(amazonaws\.com|api\.aws)$|(aiplatform|generativelanguage).*\.googleapis\.com$"
)


def is_billed(http: HttpRequest) -> bool:
    """Return True if a model provider may bill `http`."""
    url = urlsplit(http.url)
    path = unquote(url.path).rstrip("/")
    if http.method != "POST" or _FREE_PATH.search(path):
        return False
    is_sdk = "anthropic-version" in http.headers or _SDK_AGENT.search(http.headers.get("user-agent", ""))
    is_batch = path.endswith("/batches") and b'"input_file_id"' in http.content
    if is_sdk or is_batch or _BILLED_PATH.search(path) or _CLOUD_HOST.search(url.hostname or ""):
        return True
    return not http.is_loopback and find_provider_id(http.url) not in (None, "google")


def admit_request(gateway: ModelGateway, http: HttpRequest) -> None:
    """Count the allowance of `http` against the cap of `gateway` if it is billed. A refusal ends the run."""
    try:
        with suspend_simulation():
            if is_billed(http):
                url = urlsplit(http.url)
                name = gateway.redactor.redact(f"{http.method} {url.hostname}{url.path}")
                reason = f"a model provider may bill {name}, and the simulator cannot price it"
                reason += " inside a `recorded` function" * bool(real_call_loop.get())
                gateway.source.add_spend(
                    0, charge_allowance(gateway.source, gateway.settings.budget, name, reason)
                )
    except SimError as error:
        gateway.loop.abort(error)


def guard_recorded_functions(get_gateway: Callable[[], ModelGateway | None]) -> AbstractContextManager[None]:
    """Return a context that applies `admit_request` to the real requests inside `sim.recorded` functions.

    `get_gateway()` returns the gateway of the run.
    """

    def admit(method: str, url: object, headers: Mapping[str, str]) -> None:
        if (gateway := get_gateway()) and real_call_loop.get() is gateway.loop:
            admit_request(gateway, HttpRequest(method.upper(), str(url), dict(headers), b""))

    def guard(describe: Callable[..., tuple[Any, ...]]) -> Callable[[Any], Any]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(original)
            def send_if_admitted(*args: Any, **kwargs: Any) -> Any:
                admit(*describe(*args, **kwargs))
                return original(*args, **kwargs)

            return send_if_admitted

        return wrap

    def patch_httpx(patcher: Patcher, module: Any) -> None:
        wrap = guard(lambda _, request: (request.method, request.url, request.headers))
        patcher.replace(module.HTTPTransport, "handle_request", wrap)
        patcher.replace(module.AsyncHTTPTransport, "handle_async_request", wrap)

    def patch_http_client(patcher: Patcher, module: Any) -> None:  # below urllib, requests and botocore
        def describe(connection: Any, method: str, url: str, *_: Any, **__: Any) -> tuple[Any, ...]:
            host = connection._tunnel_host or connection.host
            origin = f"https://[{host}]" if ":" in host else f"https://{host}"
            return method, origin + url if url.startswith("/") else url, {}

        patcher.replace(module.HTTPConnection, "putrequest", guard(describe))

    def patch_aiohttp(patcher: Patcher, module: Any) -> None:
        wrap = guard(lambda request, _: (request.method, request.url, {}))
        patcher.replace(module.ClientRequest, "send", wrap)

    return Patcher(
        {
            "httpx": patch_httpx,
            "httpx2": patch_httpx,
            "http.client": patch_http_client,
            "aiohttp": patch_aiohttp,
        }
    )
