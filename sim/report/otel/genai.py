"""Span attributes of model calls and tool calls, by OpenTelemetry's GenAI semantic conventions."""

from typing import Any

from sim.duration import SECOND_NS
from sim.journal.events import CallFinished, CallStarted, OutsideCall
from sim.llm.turns import Part, parse_reply, parse_request
from sim.recording.call import Call
from sim.report.calls import get_reply_info, get_request_info
from sim.report.otel.spool import Spooled
from sim.report.redaction import OutputRedactor
from sim.report.tool_calls import get_tool_input, get_tool_output

type Value = str | bool | int | float | tuple[str, ...] | Spooled
type Attributes = dict[str, Value | None]  # None omits the attribute


def build_operation_attributes(name: str, source: str) -> Attributes:
    """Return the attributes of operation `name`. The provider is `source`, so scripted replies are labelled."""
    return {"gen_ai.operation.name": name, "gen_ai.provider.name": source}


def build_request_attributes(
    started: CallStarted, call: Call | None, source: str, redactor: OutputRedactor | None
) -> Attributes:
    """Return the request attributes of `started`, recorded as `call` and answered by `source`.

    The prompt is included only with a `redactor`.
    """
    attributes = build_operation_attributes("chat", source) | {
        "gen_ai.agent.name": started.actor,
        "gen_ai.request.model": started.model,
        "sim.call.role": started.role or None,
        "sim.call.key": started.key or None,
    }
    if call is None:
        return attributes
    request = call.request
    info = get_request_info(call.endpoint, request)
    attributes |= {"gen_ai.operation.name": info.operation, "gen_ai.output.type": info.output_type}
    for name, value in info.parameters.items():
        attributes[f"gen_ai.request.{name}"] = _convert_parameter(name, value)
    if redactor:
        (system, *turns), _ = parse_request(request)
        messages = [{"role": role, "parts": _convert_parts(parts)} for role, parts in turns]
        attributes["gen_ai.input.messages"] = redactor.redact(messages)
        if system.parts:
            attributes["gen_ai.system_instructions"] = redactor.redact(_convert_parts(system.parts))
    return attributes


def build_response_attributes(
    finished: CallFinished, call: Call, redactor: OutputRedactor | None
) -> Attributes:
    """Return the attributes of the reply in `call` before any fault, with the usage in `finished`.

    The reply's content is included only with a `redactor`.
    """
    if (info := get_reply_info(call)) is None:
        return {}
    attributes: Attributes = {
        "gen_ai.response.id": info.id,
        "gen_ai.response.model": info.model,
        "gen_ai.response.finish_reasons": (info.stop_reason,),
        # The conventions include cached tokens in the input count, and the journal does not.
        "gen_ai.usage.input_tokens": finished.tokens - finished.output_tokens,
        "gen_ai.usage.output_tokens": finished.output_tokens,
        "gen_ai.usage.cache_write.input_tokens": finished.cache_write_tokens or None,
        "gen_ai.usage.cache_read.input_tokens": finished.cache_read_tokens or None,
    }
    if redactor:
        role, parts = parse_reply(call)
        message = {"role": role, "parts": _convert_parts(parts), "finish_reason": info.finish_reason}
        attributes["gen_ai.output.messages"] = redactor.redact([message])
    return attributes


def build_tool_attributes(
    event: OutsideCall, call: Call | None, redactor: OutputRedactor | None
) -> Attributes:
    """Return the attributes of `event`, recorded as `call`. Arguments and result need a `redactor`."""
    attributes: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": event.name,
        "gen_ai.tool.type": "function",
    }
    if call:
        attributes["sim.call.recorded_seconds"] = call.latency_ns / SECOND_NS
    if call and redactor:
        attributes["gen_ai.tool.call.arguments"] = redactor.redact_json(get_tool_input(call))
        if not event.raised:
            attributes["gen_ai.tool.call.result"] = redactor.redact_json(get_tool_output(call))
    return attributes


def _convert_parameter(name: str, value: object) -> Value | None:
    """Return `value` in the type that the conventions specify for `name`, or None if it has another."""
    match name, value:
        case ("model", str(result)) | ("max_tokens", int(result)) | ("stream", True as result):
            return result
        case "temperature" | "top_p" | "top_k", int(number) | float(number):
            return float(number)
        case "stop_sequences", list(sequences) if sequences:
            return tuple(map(str, sequences))
    return None


def _convert_parts(parts: list[Part]) -> list[dict[str, Any]]:
    return [_convert_part(part) for part in parts]


def _convert_part(part: Part) -> dict[str, Any]:
    match part.kind:
        case "text" | "thinking":
            return {"type": "text" if part.kind == "text" else "reasoning", "content": part.content}
        case "tool_call":
            return {"type": "tool_call", "id": part.call_id, "name": part.name, "arguments": part.content}
        case "tool_result":
            return {
                "type": "tool_call_response",
                "id": part.call_id,
                "response": _convert_parts(part.content),
            }
    return {"type": part.name}  # the content may be a large image or document
