"""The adapter for embeddings."""

import base64
import hashlib
import math
import struct
from typing import Any

import msgspec

from sim.codec import Count, Json, encode_canonical
from sim.journal.events import Usage
from sim.llm.providers.base import UsageBound
from sim.llm.providers.openai.base import OpenAIProvider
from sim.llm.providers.openai.usage import UsageShape
from sim.recording.call import Request

EMBEDDINGS = "/v1/embeddings"


class _RequestShape(msgspec.Struct):
    model: str
    input: str | list[Any]
    dimensions: Count | None = None


class _ReplyShape(msgspec.Struct):
    data: list[Json]
    usage: UsageShape | None = None


class EmbeddingsProvider(OpenAIProvider):
    endpoints = (EMBEDDINGS,)
    request_shape = _RequestShape
    reply_shape = _ReplyShape

    def estimate_usage(self, request: Request) -> UsageBound:
        return UsageBound([Usage(len(request.data), model=self.get_model(request))], True)

    def get_stop_reason(self, reply: Json) -> str:
        return "embedded"

    def build_fixed_reply(self, request: Request, input_tokens: int) -> Json:
        body, inputs = request.stored_body, request.stored_body["input"]
        if isinstance(inputs, str) or (inputs and isinstance(inputs[0], int)):  # one text, or its token ids
            inputs = [inputs]
        size = body.get("dimensions") or (3072 if body["model"].endswith("3-large") else 1536)
        is_base64 = body.get("encoding_format") == "base64"
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": _build_vector(text, size, is_base64)}
                for index, text in enumerate(inputs)
            ],
            "model": body["model"],
            "usage": {"prompt_tokens": input_tokens, "total_tokens": input_tokens},
        }


def _build_vector(text: object, size: int, is_base64: bool) -> str | list[float]:
    """Equal texts get equal unit vectors. The similarity of other texts is arbitrary."""
    values = [byte - 127.5 for byte in hashlib.shake_256(encode_canonical(text)).digest(size)]
    norm = math.hypot(*values)
    vector = [round(value / norm, 6) for value in values]
    return base64.b64encode(struct.pack(f"<{size}f", *vector)).decode() if is_base64 else vector
