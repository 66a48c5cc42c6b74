"""A typed request and its typed reply, with the SDK's retry policy but without importing the SDK."""

import asyncio
from typing import Any

import msgspec

from sim.codec import Json, decode, to_text
from sim.duration import SECOND_NS
from sim.errors import BadInput
from sim.exchange.pending_call import TIMED_OUT, Failure
from sim.journal.context import current_cause
from sim.journal.events import Problem
from sim.kernel import draw
from sim.llm.exchange import ModelExchange
from sim.llm.gateway import ModelGateway
from sim.llm.providers.anthropic.adapter import ANTHROPIC
from sim.llm.providers.anthropic.messages import MESSAGES, get_text
from sim.llm.schema import build_output_config
from sim.llm.scripted import Responder
from sim.llm.settings import Role
from sim.recording.call import Call, Request

_MAX_RETRY_COUNT = 2
_FIRST_BACKOFF_S = 0.5
_PROBLEMS_BY_STOP_REASON = {
    "max_tokens": ("truncated_reply", "the reply was cut off at max_tokens"),
    "model_context_window_exceeded": ("truncated_reply", "the reply was cut off by the context window"),
    "refusal": ("refused_reply", "the model refused to answer"),
    "schema_enforcement_failed": ("invalid_reply", "the provider could not hold the reply to its schema"),
}


class ModelError(Exception):
    """A call returned no usable reply. `kind` and `detail` are those of the `Problem` in the journal."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class BadReply(ModelError):
    """The reply was invalid, truncated or refused."""


class ModelUnavailable(ModelError):
    """Every retry failed, or the prompt was too long."""


async def ask_model[T](
    gateway: ModelGateway,
    role_name: str,
    role: Role,
    task: object,
    reply_type: type[T],
    responder: Responder | None,
) -> T:
    """Send `task` through `gateway` with the prompt of `role`, named `role_name`, and return a `reply_type`.

    `responder` answers under the scripted model. Raise `BadReply` or `ModelUnavailable`.
    """
    try:
        request = Request(
            MESSAGES, _build_body(role_name, role, task, reply_type), redactor=gateway.request_redactor
        )
    except BadInput as error:
        gateway.loop.abort(error)
    try:
        retry_count = 0
        while True:
            exchange = ModelExchange(gateway, ANTHROPIC, request, role_name, responder)
            pending = exchange.start()
            # Only a fault can delay a reply past the SDK's default timeout.
            completion = await pending.read_part(TIMED_OUT.latency_ns if exchange.delay_ns else None)
            agent = gateway.get_caller().name
            current_cause.set(exchange.end_index)
            if isinstance(completion, Call):
                reply: T = _parse_reply(completion, reply_type)
                return reply
            assert isinstance(completion, Failure)
            jitter = draw(gateway.seed, f"retry/{agent}/{request.hash}/{retry_count}")
            await asyncio.sleep(_compute_backoff_s(completion, retry_count, jitter))
            retry_count += 1
    except ModelError as error:
        current_cause.set(gateway.journal.add(Problem(error.kind, error.detail)))
        raise


def _build_body(role_name: str, role: Role, task: object, reply_type: Any) -> Json:
    body: Json = {"model": role.model, "max_tokens": role.max_tokens}
    if role.prompt:
        body["system"] = role.prompt
    try:
        body["messages"] = [{"role": "user", "content": to_text(task)}]
    except TypeError as error:
        raise BadInput(f"the task for `{role_name}` cannot be sent as JSON: {error}") from None
    if reply_type is not str:
        body["output_config"] = build_output_config(reply_type)
    return body


def _compute_backoff_s(failure: Failure, retry_count: int, jitter: float) -> float:
    if retry_count == _MAX_RETRY_COUNT:
        raise ModelUnavailable("model_unavailable", f"no reply in {retry_count + 1} tries: {failure.name}")
    return failure.retry_after_ns / SECOND_NS or _FIRST_BACKOFF_S * 2.0**retry_count * (1 - 0.25 * jitter)


def _parse_reply(call: Call, reply_type: Any) -> Any:
    """The error details are fixed texts, since a library's message would change the journal with its version."""
    if call.status != 200:
        raise ModelUnavailable("prompt_too_long", "the prompt is longer than the model's context window")
    if problem := _PROBLEMS_BY_STOP_REASON.get(call.reply.get("stop_reason") or ""):
        raise BadReply(*problem)
    text = get_text(call.visible_reply["content"])
    try:
        return text if reply_type is str else decode(text, reply_type)
    except msgspec.ValidationError as error:
        raise BadReply("invalid_reply", "the reply does not fit its schema") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadReply("invalid_reply", "the reply is not valid JSON") from error
