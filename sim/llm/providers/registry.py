"""Lists the adapters."""

from sim.llm.providers.anthropic.adapter import ANTHROPIC, TokenCountProvider
from sim.llm.providers.base import Provider
from sim.llm.providers.gemini.adapter import GeminiProvider
from sim.llm.providers.openai.chat import ChatProvider
from sim.llm.providers.openai.embeddings import EmbeddingsProvider
from sim.llm.providers.openai.responses import ResponsesProvider

PROVIDERS: tuple[Provider, ...] = (
    ANTHROPIC,
    TokenCountProvider(),
    ChatProvider(),
    ResponsesProvider(),
    EmbeddingsProvider(),
    GeminiProvider(),
)


def find_provider(endpoint: str) -> Provider | None:
    """Return the adapter for the `endpoint` of a recorded call, or None if that is no model call."""
    return next((provider for provider in PROVIDERS if endpoint in provider.endpoints), None)
