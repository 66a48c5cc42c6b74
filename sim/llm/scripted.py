"""The scripted model: free and offline. Its only inputs are the request and its own settings."""

from collections.abc import Callable, Iterable
from typing import Any

from sim.codec import Json, decode, encode_canonical, hash_bytes, to_json, to_plain, to_text
from sim.config.files import format_suggestion
from sim.duration import interpolate_ns
from sim.errors import BadInput, RunFailed
from sim.journal.events import Usage
from sim.kernel import draw
from sim.llm.providers.base import GenerativeProvider, Provider
from sim.llm.schema import build_placeholder
from sim.llm.settings import Scripted
from sim.llm.tool_arguments import build_arguments
from sim.recording.call import Call, Chunk, KeyedRequest
from sim.world.spec import Fix

PLACEHOLDER_TEXT = "This is a placeholder from the scripted model."
BYTES_PER_TOKEN = 4
_NO_GENERATION_LATENCY_NS = 100_000_000  # of a token count, or a refused request
_BLOCK_TYPES = ("text", "thinking", "tool_use")
_MAX_CACHED_HASH_COUNT = 256
_HASHED_FIELDS = (
    "latency",
    "invalid_rate",
    "context_window",
    "rates",
    "playbook",
)  # stored keys depend on this list

# By identity, since settings hold dicts. Each entry keeps its object alive, so that no id is reused.
_hashes: dict[int, tuple[Scripted, str]] = {}


class Prompt:
    """The inputs of a responder: the request, the playbook, and random values derived from the call's identity."""

    __slots__ = ("_keyed", "_provider", "_settings")

    def __init__(self, provider: GenerativeProvider, keyed: KeyedRequest, settings: Scripted) -> None:
        self._provider = provider
        self._keyed = keyed
        self._settings = settings

    @property
    def request(self) -> Json:
        """The body of the request, in its provider's format. Read it, and do not change it."""
        return self._keyed.request.body

    @property
    def playbook(self) -> tuple[Fix, ...]:
        return self._settings.playbook

    def task[T](self, kind: type[T]) -> T:
        """Return the first user turn, decoded from JSON as `kind`. With `str`, return its text."""
        text = self._provider.get_task(self.request)
        task: T = text if kind is str else decode(text, kind)  # type: ignore[assignment]
        return task

    def luck(self, label: str) -> float:
        """Return a number in [0, 1) that is derived from the request, the agent, the seed and `label`."""
        return draw(0, f"{self._keyed.identity}/{label}")

    def chance(self, rate_name: str, label: str = "") -> bool:
        """Return True with the probability `rate_name` in `[scripted.rates]`, drawn once for each `label`.

        Raise `BadInput` if there is no such rate.
        """
        rates = self._settings.rates
        if rate_name not in rates:
            raise BadInput(f"[scripted.rates] has no `{rate_name}`. {format_suggestion(rate_name, rates)}")
        return self.luck(f"rate/{rate_name}/{label}") < rates[rate_name]


Responder = Callable[[Prompt], object]
"""Returns a typed value, text, content blocks, or None for the placeholder."""


def hash_settings(settings: Scripted) -> str:
    """Return the hash of `settings` that is part of the key of each scripted call."""
    if id(settings) not in _hashes:
        if len(_hashes) == _MAX_CACHED_HASH_COUNT:
            _hashes.clear()
        # A path may differ between machines, and a key must not.
        plain = to_plain({name: getattr(settings, name) for name in _HASHED_FIELDS} | {"responder": None})
        _hashes[id(settings)] = settings, hash_bytes(encode_canonical(plain))
    return _hashes[id(settings)][1]


def build_scripted_call(
    provider: Provider,
    keyed_request: KeyedRequest,
    settings: Scripted,
    responder: Responder | None,
    calls_tools: bool,
    request_error: str | None,
) -> Call:
    """Return the reply of `provider` to `keyed_request` under `settings`, from `responder` or else a placeholder.

    With `calls_tools`, the placeholder comes after one call of each tool. With `request_error`, it is a 400.
    """
    request, body = keyed_request.request, keyed_request.request.body
    input_tokens = provider.get_prompt_size(request) // BYTES_PER_TOKEN
    if not isinstance(provider, GenerativeProvider):
        return keyed_request.build_call(
            provider.build_fixed_reply(request, input_tokens), _NO_GENERATION_LATENCY_NS
        )
    if request_error:
        return keyed_request.build_call(
            provider.build_error(400, request_error), _NO_GENERATION_LATENCY_NS, status=400
        )
    if input_tokens > settings.context_window:
        error = provider.build_too_long_error(input_tokens, settings.context_window)
        return keyed_request.build_call(error, _NO_GENERATION_LATENCY_NS, status=400)
    prompt = Prompt(provider, keyed_request, settings)
    name = hash_bytes(keyed_request.identity.encode())[:24]
    value = responder(prompt) if responder else None
    if value is None and calls_tools:
        value = _build_next_tool_call(provider, body, name)
    blocks = _to_blocks(_build_default_value(provider, body) if value is None else value, provider, name)
    tokens = (
        sum([len(block.get("text") or encode_canonical(block)) for block in blocks]) // BYTES_PER_TOKEN + 1
    )
    limit = provider.get_output_limit(body)
    output_tokens = tokens if limit is None else min(tokens, limit)
    reply = provider.build_reply(body, blocks, name, Usage(input_tokens, output_tokens))
    if output_tokens < tokens:
        reply = provider.truncate_reply(reply, output_tokens / tokens, is_at_limit=True)
    if settings.invalid_rate and provider.get_schema(body) and prompt.luck("invalid") < settings.invalid_rate:
        reply = provider.truncate_reply(reply, 0.5, is_at_limit=False)
    latency_ns = interpolate_ns(settings.latency, prompt.luck("latency"))
    if not provider.is_stream(request):
        return keyed_request.build_call(reply, latency_ns)
    return keyed_request.build_call(
        reply, latency_ns, chunks=_build_chunks(provider.iter_events(request, reply), latency_ns)
    )


def _build_next_tool_call(provider: GenerativeProvider, body: Json, call_name: str) -> Json | None:
    """Return a call of the first tool that the conversation has not called, or None if there is none."""
    tools = provider.get_forced_tools(body) or provider.get_tools(body)
    called_tools = provider.list_called_tools(body) if tools else ()
    for number, (name, schema) in enumerate(tools.items(), 1):
        if name not in called_tools:
            tool_id = f"{provider.tool_id_prefix}{call_name}_{number}"
            return {
                "id": tool_id,
                "type": "tool_use",
                "name": name,
                "input": build_arguments(schema),
            }
    return None


def _build_default_value(provider: GenerativeProvider, body: Json) -> object:
    if tools := provider.get_forced_tools(body):
        name, input_schema = tools.popitem()  # frameworks list the tool that carries the final answer last
        return [{"type": "tool_use", "name": name, "input": build_placeholder(input_schema, input_schema)}]
    if schema := provider.get_schema(body):
        return to_json(build_placeholder(schema, schema)).decode()
    return PLACEHOLDER_TEXT


def _is_block(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") in _BLOCK_TYPES


def _to_blocks(value: Any, provider: GenerativeProvider, name: str) -> list[Json]:
    if _is_block(value) and value["type"] == "tool_use":
        value = [value]
    if not (isinstance(value, list) and value and all(map(_is_block, value))):
        try:
            return [{"type": "text", "text": to_text(value)}]
        except TypeError as error:
            raise RunFailed(
                f"the responder's answer cannot be sent: {error}. "
                "Return text, a typed value or content blocks, from a plain `def`."
            ) from None
    blocks: list[Json] = decode(to_json(value, sort=False), list[Json])
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":
            blocks[index] = {"id": f"{provider.tool_id_prefix}{name}{index}", "input": {}, **block}
        elif block["type"] == "thinking":
            block.setdefault("signature", name)
    return blocks


def _build_chunks(events: Iterable[Json], latency_ns: int) -> list[Chunk]:
    """The first event comes after about a fifth of the latency, and the rest at even gaps."""
    first_event, *later_events = events
    gap_ns = latency_ns * 4 // 5 // len(later_events)
    return [
        (latency_ns - gap_ns * len(later_events), first_event),
        *[(gap_ns, event) for event in later_events],
    ]
