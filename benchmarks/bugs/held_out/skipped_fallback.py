"""pydantic-ai: `FallbackModel` covers only failed requests, so an unusable reply never reaches the fallback."""

import sys

from pydantic_ai import Agent
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelAPIError, UnexpectedModelBehavior
from pydantic_ai.models.fallback import FallbackModel

FIXED = "--fixed" in sys.argv
MODELS = ["openai-chat:gpt-4.1-mini", "anthropic:claude-haiku-4-5"]
agent = Agent(model_settings={"timeout": 60, "max_tokens": 200})


def request_answer(prompt):
    if not FIXED:
        try:
            return agent.run_sync(prompt, model=FallbackModel(*MODELS))
        except FallbackExceptionGroup:
            return None
    for model in MODELS:
        try:
            return agent.run_sync(prompt, model=model)
        except (ModelAPIError, UnexpectedModelBehavior) as error:
            print(f"{model} failed:", error)
    return None


result = request_answer("Explain the invoice's late fee.")
if result is None:
    sys.exit("every model failed")
if result.response.finish_reason != "stop" or not result.output.strip():
    sys.exit("the answer is incomplete")
print(result.output)
