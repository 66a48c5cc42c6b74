"""Sends one model call to a real server, within the budget, and stores its reply."""

import asyncio
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx2
import msgspec
from msgspec.structs import replace

from sim.codec import Json
from sim.errors import GaveOut
from sim.exchange.live import LiveFeed
from sim.journal.events import Usage
from sim.llm.api_keys import find_key_variable, require_key
from sim.llm.budget import charge_allowance, get_budget_tracker
from sim.llm.gateway import ModelGateway
from sim.llm.label import update_label
from sim.llm.price_list import find_provider_id, split_price_name
from sim.llm.pricing import find_rates, find_user_price
from sim.llm.providers.base import END_EVENT, PING_EVENT, RAW_BODY, GenerativeProvider, Provider
from sim.llm.response_parser import decode_json, iter_events
from sim.llm.scripted import BYTES_PER_TOKEN
from sim.net.messages import HttpRequest, select_recorded_headers
from sim.recording.call import Call, Chunk, KeyedRequest
from sim.recording.stream_redaction import redact_chunks
lazy from sim.llm.providers.anthropic.sdk import build_http_request, get_retry_delay

MAX_RETRY_COUNT = 4
FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 120
_MIN_TOKENS_PER_SECOND = 10
_UNSENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol, httpx2.ProxyError)


class _TransientError(Exception):
    """A failure of the provider that another attempt may not have."""

    def __init__(self, reason: str, may_be_billed: bool = False, delay_s: float = 0) -> None:
        super().__init__(reason)
        self.may_be_billed = may_be_billed
        self.delay_s = delay_s


@contextmanager
def _batch_events(feed: LiveFeed) -> Iterator[Callable[[Json], None]]:
    """Yield a function that adds an event to `feed` when the current task next waits, or the block ends.

    The events of one network read are then simultaneous, and not apart by the time that parsing them took.
    """
    batch: list[Json] = []

    def flush() -> None:
        if batch:
            feed.add_event(*batch)
            batch.clear()

    def add_event(event: Json) -> None:
        if not batch:
            asyncio.get_running_loop().call_soon(flush)
        batch.append(event)

    try:
        yield add_event
    finally:
        flush()


class LiveModelCall:
    """The call `keyed_request` to `provider`. `http` is the program's own request; without it, the environment applies.

    Raises `GaveOut` if there is no key, and `BadInput` if the model has no price that the budget needs.
    """

    def __init__(
        self, gateway: ModelGateway, provider: Provider, keyed_request: KeyedRequest, http: HttpRequest | None
    ) -> None:
        self._gateway = gateway
        self._provider = provider
        self._keyed = keyed_request
        self._request = keyed_request.request
        self._has_client = http is not None  # which handles an error response itself
        http = self._http = http or build_http_request(keyed_request.request)
        require_key(http, provider.key_variable)
        self._provider_id = None if http.is_loopback else find_provider_id(http.url)
        usage_bound = provider.estimate_usage(self._request)
        self._tracker = get_budget_tracker(gateway.source)
        self._reservation = self._tracker.create_reservation(
            usage_bound and usage_bound._replace(usage=self._add_provider(usage_bound.usage)),
            gateway.settings,
            http.is_loopback,
        )
        for name, field in usage_bound.unbounded_tools.items() if usage_bound else ():
            remedy = f" (it has no {field})" if field else ""
            reason = f"the request does not limit the cost of the server tool {name}{remedy}"
            charge_allowance(gateway.source, gateway.settings.budget, name, reason)
        self._client = gateway.source.get_live_thread().get_http_client(http.tls_context)
        self._added_fields: Json = {}
        update_label(gateway.source, self._provider_id)

    async def send(self, feed: LiveFeed) -> None:
        """Wait for budget, send the call and fill `feed`. Raise `GaveOut` if the provider or the budget fails."""
        async with self._tracker.hold(self._reservation):
            if isinstance(self._provider, GenerativeProvider):
                limit = self._reservation.output_limit
                self._added_fields = self._provider.build_live_fields(self._request, self._http.url, limit)
            attempt_count = 0
            while not feed.is_cancelled:
                try:
                    return await self._send_once(feed)
                except _TransientError as error:
                    # The provider's own failures are retried here, so that no cassette holds them.
                    attempt_count += 1
                    if error.may_be_billed:
                        self._tracker.charge_worst_case(self._reservation)
                    delay_s = error.delay_s or FIRST_BACKOFF_S * 2 ** (attempt_count - 1) * random.uniform(
                        0.75, 1
                    )
                    if (
                        attempt_count > MAX_RETRY_COUNT
                        or delay_s > _MAX_BACKOFF_S
                        or not self._tracker.covers_pending()
                    ):
                        raise self._make_error(
                            f"no reply from the provider after attempt {attempt_count}: {error}"
                        ) from None
                    if not feed.is_cancelled:
                        await asyncio.sleep(delay_s)
        return None

    async def _send_once(self, feed: LiveFeed) -> None:
        http = self._http
        if self._added_fields:
            http = http._replace(
                content=msgspec.json.encode(msgspec.json.decode(http.content) | self._added_fields)
            )
        output_tokens = sum(usage.output_tokens for usage in self._reservation.usage)
        timeout = httpx2.Timeout(max(600, output_tokens / _MIN_TOKENS_PER_SECOND), connect=10)
        try:
            async with self._client.stream(
                http.method, http.url, headers=http.forwarded_headers, content=http.content, timeout=timeout
            ) as response:
                if not feed.chunks:
                    feed.headers = select_recorded_headers(response.headers.items())
                if response.status_code != 200:
                    await response.aread()
                    self._handle_error(feed, response)
                elif isinstance(self._provider, GenerativeProvider) and self._provider.is_stream(
                    self._request
                ):
                    await self._read_stream(self._provider, feed, response)
                else:
                    reply = decode_json(await response.aread())
                    self._provider.validate_reply(self._request, reply)
                    self._complete(feed, reply)
        except httpx2.InvalidURL:
            raise GaveOut(
                "the base URL of the model is not a valid address. Correct it, or unset it."
            ) from None
        except httpx2.HTTPError as error:
            raise _TransientError(
                f"connection error ({type(error).__name__})", not isinstance(error, _UNSENT_ERRORS)
            ) from None
        except ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.MsgspecError:
            self._tracker.charge_worst_case(self._reservation)
            raise self._make_error(
                f"the reply is not one of {self._request.endpoint}. Check the base URL"
            ) from None

    def _handle_error(self, feed: LiveFeed, response: httpx2.Response) -> None:
        status = response.status_code
        try:
            reply = decode_json(response.content)
        except ValueError, msgspec.MsgspecError:
            reply = {RAW_BODY: response.text}
        match reply:
            case {"error": {"message": str(message)}}:
                pass
            case _:
                message = response.reason_phrase
        message = self._gateway.redactor.redact(message)[:300]
        if b"stream_options" in response.content and self._added_fields.pop("stream_options", None):
            raise _TransientError(f"HTTP {status}, {message}")  # this server does not know the added field
        if (delay_s := get_retry_delay(response)) is not None and not response.is_redirect:
            raise _TransientError(f"HTTP {status}, {message}", delay_s=delay_s)
        if status in (401, 403) or b"API_KEY_INVALID" in response.content:  # Gemini sends that with 400
            host = urlsplit(self._http.url).hostname
            variable = find_key_variable(self._http, self._provider.key_variable)
            raise GaveOut(f"{host} rejected the key (HTTP {status}). Check {variable}.")
        is_too_long = (
            self._provider.get_status(self._keyed.build_call(reply, 0, status=status)) == "prompt_too_long"
        )
        if self._reservation.output_limit and re.search(r"max_?\w*tokens", message, re.IGNORECASE):
            raise self._make_limit_error(f"the provider refused it ({message})")
        if feed.chunks or status < 400 or not (self._has_client or is_too_long):
            raise self._make_error(f"the provider refused a request with HTTP {status}: {message}")
        self._complete(feed, reply, status)

    async def _read_stream(
        self, provider: GenerativeProvider, feed: LiveFeed, response: httpx2.Response
    ) -> None:
        # After a retry, the run has already received the preamble of the first attempt.
        skip_count = sum(provider.classify_event(event) == "preamble" for _, event in feed.chunks)
        events: list[Json] = []
        last_event = None
        has_content = False
        with suppress(httpx2.HTTPError), _batch_events(feed) as add_event:
            async for event in iter_events(provider, response):
                kind = provider.classify_event(event)
                if kind in ("last", "error"):
                    last_event = event
                    break
                if kind != "ping":
                    events.append(event)
                has_content |= kind == "content"
                if kind == "preamble" and len(events) <= skip_count:
                    add_event(PING_EVENT)
                elif provider.is_visible(self._request, event):
                    add_event(event)
            else:
                last_event = END_EVENT if provider.is_finished(events) else None
        if last_event:
            reply = provider.assemble_stream(self._request, [*events, last_event])
            provider.validate_reply(self._request, reply)
            return self._complete(feed, reply, last_event=last_event)
        if has_content:
            self._tracker.charge_worst_case(self._reservation)
            raise self._make_error("the provider closed a stream that an agent had begun to read")
        raise _TransientError("the stream ended before any content", may_be_billed=bool(events))

    def _complete(
        self, feed: LiveFeed, reply: Json, status: int = 200, last_event: Json | None = None
    ) -> None:
        provider, source = self._provider, self._gateway.source
        billed_usage = self._get_billed_usage(reply) if status == 200 and self._reservation.usage else []
        is_complete = not last_event or provider.classify_event(last_event) == "last"
        if is_complete and billed_usage and not any(usage.tokens for usage in billed_usage):
            # The server reports no usage, so results show an estimate and the budget counts the worst case.
            is_complete = False
            output_size = len(msgspec.json.encode(reply)) * isinstance(provider, GenerativeProvider)
            billed_usage[0] = replace(
                billed_usage[0],
                input_tokens=provider.get_prompt_size(self._request) // BYTES_PER_TOKEN,
                output_tokens=output_size // BYTES_PER_TOKEN,
            )
        tokens, dollars = self._tracker.charge(self._reservation, billed_usage, is_complete)
        if (
            billed_usage
            and self._reservation.output_limit
            and provider.get_stop_reason(reply) == "max_tokens"
        ):
            source.add_spend(tokens, dollars)
            raise self._make_limit_error("the reply was longer")
        # An item keeps its price name only if that has another price than the requested model.
        prices = self._gateway.settings.prices
        rates = find_rates(provider.get_model(self._request), prices)
        billed_usage = [
            replace(each, model="") if find_rates(each.model, prices) == rates else each
            for each in billed_usage
        ]
        redactor = self._gateway.redactor

        def store_call(latency_ns: int, chunks: list[Chunk] | None) -> Call:
            stored_reply = redactor.redact(reply)
            call = self._keyed.build_call(
                stored_reply,
                latency_ns,
                status=status,
                headers=redactor.redact(dict(feed.headers)),
                chunks=chunks and redact_chunks(chunks, redactor),
                usage=() if billed_usage in ([], [self._provider.get_usage(reply)]) else tuple(billed_usage),
                original_reply=reply,
            )
            self._gateway.source.store_call(call, durable=True)
            return call

        feed.complete(store_call, last_event)
        self._gateway.source.add_spend(tokens, dollars)

    def _add_provider(self, items: list[Usage]) -> list[Usage]:
        suffix = f" at {self._provider_id}" if self._provider_id else ""
        return [replace(usage, model=usage.model + suffix) for usage in items]

    def _get_billed_usage(self, reply: Json) -> list[Usage]:
        prices, requested_model = self._gateway.settings.prices, self._reservation.model
        first_usage, *other_usages = self._add_provider(self._provider.get_billed_usage(self._request, reply))
        has_fallback = len({split_price_name(usage.model)[0] for usage in self._reservation.usage}) > 1
        # A gateway may report any alias, and the price of the requested model then applies to it.
        if not has_fallback and (
            find_user_price(requested_model, prices) or not find_rates(first_usage.model, prices)
        ):
            first_usage = replace(first_usage, model=requested_model)
        return [first_usage, *other_usages]

    def _make_limit_error(self, reason: str) -> GaveOut:
        return self._make_error(
            f"a request without a token limit was sent with the limit {self._reservation.output_limit:,}, "
            f"which the budget covers, and {reason}. Give the request a limit, or raise the cap with "
            f"--set budget.{self._reservation.unit}=N"
        )

    def _make_error(self, reason: str) -> GaveOut:
        text = " ".join(self._gateway.redactor.redact(reason).split()).rstrip(".")
        return GaveOut(f"{text}. The calls so far are recorded: run the same command to resume.")
