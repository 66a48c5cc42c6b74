"""What OpenAI's endpoints have in common."""

import re
from copy import deepcopy
from typing import Any

import msgspec

from sim.codec import Json
from sim.journal.events import Usage
from sim.llm.providers import billing
from sim.llm.providers.base import GenerativeProvider, Provider, UsageBound
from sim.llm.providers.openai import usage
from sim.net.messages import HttpRequest
from sim.recording.call import Request
from sim.recording.redaction import Redactor

CREATED_AT = 946_684_800  # of each scripted reply

_AZURE_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
_ERRORS = {400: ("invalid_request_error", None), 429: ("requests", "rate_limit_exceeded")}


class OpenAIProvider(Provider):
    key_variable = "OPENAI_API_KEY"
    request_shape: type[msgspec.Struct]  # the fields that the simulator reads
    reply_shape: type[msgspec.Struct]

    def parse_request(self, http: HttpRequest, redactor: Redactor | None) -> Request | None:
        [endpoint] = self.endpoints
        url = http.url.partition("?")[0]
        if not url.endswith(endpoint.removeprefix("/v1")):
            return None
        try:
            body = msgspec.json.decode(http.content, type=dict)
            if deployment := _AZURE_DEPLOYMENT.search(url):
                body["model"] = body.get("model") or deployment[1]
            msgspec.convert(body, self.request_shape)
        except msgspec.DecodeError:
            return None  # other APIs have these paths too
        if not body.get("stream"):
            body.pop("stream", None)
        return Request(endpoint, body, redactor=redactor)

    def get_model(self, request: Request) -> str:
        return usage.get_model(request.body)

    def get_prompt_size(self, request: Request) -> int:
        return billing.get_prompt_size(request)

    def validate_reply(self, request: Request, reply: Json) -> None:
        msgspec.convert(reply, self.reply_shape)

    def get_usage(self, reply: Json) -> Usage:
        return usage.read_usage(reply)

    def get_billed_usage(self, request: Request, reply: Json) -> list[Usage]:
        return usage.get_billed_usage(request, reply)


class GenerativeOpenAIProvider(OpenAIProvider, GenerativeProvider):
    """Chat completions nest a definition under the name of its type, and responses do not."""

    def estimate_usage(self, request: Request) -> UsageBound:
        return usage.estimate_usage(request, self.get_output_limit(request.body))

    def get_task(self, body: Json) -> str:
        turns = body.get("messages") or body.get("input") or ""
        if isinstance(turns, str):
            return turns
        content = next(turn["content"] for turn in turns if turn.get("role") == "user")
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    def get_schema(self, body: Json) -> Json | None:
        output_format = body.get("response_format") or (body.get("text") or {}).get("format") or {}
        if output_format.get("type") not in ("json_schema", "json_object"):
            return None
        return _get_definition(output_format).get("schema") or {"type": "object"}

    def get_tools(self, body: Json) -> dict[str, Json]:
        functions = [tool for tool in body.get("tools") or () if tool.get("type") == "function"]
        schemas = {
            function["name"]: function.get("parameters") or {"type": "object"}
            for function in [*map(_get_definition, functions), *(body.get("functions") or ())]
        }
        choice: Any = body.get("tool_choice") or body.get("function_call")
        match _get_definition(choice) if isinstance(choice, dict) else choice:
            case "none":
                return {}
            case {"tools": list(tools)}:
                names = [_get_definition(tool).get("name", "") for tool in tools]
            case {"name": name}:
                names = [name]
            case dict():  # a hosted tool
                return {}
            case _:
                return schemas
        return {name: schemas[name] for name in names if name in schemas}

    def get_forced_tools(self, body: Json) -> dict[str, Json]:
        choice: Any = body.get("tool_choice") or body.get("function_call")
        match _get_definition(choice) if isinstance(choice, dict) else choice:
            case "required" | "any" | {"mode": "required"} | {"name": _}:
                return self.get_tools(body)
        return {}

    def allows_parallel_calls(self, body: Json) -> bool:
        return body.get("parallel_tool_calls") is not False

    def parse_tool_call(self, item: Json) -> Json | None:
        if item.get("type") not in ("function", "function_call"):
            return None
        function = _get_definition(item)
        try:
            return {"name": function["name"], "input": msgspec.json.decode(function["arguments"], type=dict)}
        except KeyError, TypeError, msgspec.DecodeError:
            return None

    def update_tool_call(self, item: Json, block: Json, id_suffix: str = "") -> Json:
        item = deepcopy(item) | {name: item[name] + id_suffix for name in ("id", "call_id") if item.get(name)}
        arguments = msgspec.json.encode(block["input"]).decode()
        _get_definition(item).update(name=block["name"], arguments=arguments)
        return item

    def get_output_limit(self, body: Json) -> int | None:
        limit = body.get("max_output_tokens") or body.get("max_completion_tokens") or body.get("max_tokens")
        return limit if limit and limit > 0 else None  # local servers read -1 as no limit

    def build_too_long_error(self, token_count: int, context_window: int) -> Json:
        message = (
            f"This model's maximum context length is {context_window} tokens. "
            f"However, your messages resulted in {token_count} tokens."
        )
        return {"error": self.build_error(400, message)["error"] | {"code": "context_length_exceeded"}}

    def build_error(self, http_status: int, message: str) -> Json:
        error_type, code = _ERRORS.get(http_status, ("server_error", None))
        return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def _get_definition(value: Json) -> Json:
    definition: Json = value.get(value.get("type", "")) or value
    return definition
