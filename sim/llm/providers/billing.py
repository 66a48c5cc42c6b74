"""What the adapters share for counting and bounding tokens."""

import re

from msgspec.structs import replace

from sim.journal.events import Usage
from sim.recording.call import Request

ATTACHMENT_BYTES = 6_400  # an image costs about 1,600 tokens, whatever the length of its base64
HIDDEN_PROMPT_TOKENS = 1_000  # what the provider adds for tools and schemas
# A request does not bound the work that the provider does on its own side, so these are allowances.
DEFAULT_TOOL_USE_COUNT = 10
TOKENS_PER_TOOL_USE = 10_000

_ATTACHMENT = re.compile(rb'(?:;base64,|"data":")[\w+/=-]{256,}"')


def get_prompt_size(request: Request) -> int:
    """Return the bytes in `request`, with each data URL or `data` field counted as `ATTACHMENT_BYTES`."""
    return len(request.data) + sum(ATTACHMENT_BYTES - len(data) for data in _ATTACHMENT.findall(request.data))


def add_tool_tokens(prompt_tokens: int, use_count: int) -> int:
    """Return the input tokens of a prompt of `prompt_tokens`, which is read again after each of `use_count` results."""
    return (use_count + 1) * prompt_tokens + TOKENS_PER_TOOL_USE * use_count * (use_count + 1) // 2


def split_modality(items: list[Usage], model: str, input_tokens: int, output_tokens: int) -> None:
    """Move `input_tokens` and `output_tokens` from the first of `items` to a new one, priced as `model`."""
    text = items[0]
    input_tokens, output_tokens = min(input_tokens, text.input_tokens), min(output_tokens, text.output_tokens)
    if input_tokens or output_tokens:
        items[0] = replace(
            text,
            input_tokens=text.input_tokens - input_tokens,
            output_tokens=text.output_tokens - output_tokens,
        )
        items.append(Usage(input_tokens, output_tokens, model=model))
