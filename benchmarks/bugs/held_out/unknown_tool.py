"""OpenAI Agents SDK: a call to a tool that does not exist raises, and ends the whole session."""

import os
import sys

import httpx
import openai
from agents import Agent, RunConfig, Runner, function_tool, set_default_openai_api

FIXED = "--fixed" in sys.argv


@function_tool
def get_booking(booking: str) -> str:
    """Return the status of a booking."""
    return httpx.get(f"{os.environ['API_URL']}/bookings/{booking}").raise_for_status().json()["status"]


set_default_openai_api("chat_completions")
config = RunConfig(tool_not_found_behavior="return_error_to_model") if FIXED else RunConfig()
agent = Agent(name="Concierge", model="gpt-4.1-mini", tools=[get_booking])
exit_code = 0
for question in ('Is booking "K-2" confirmed?', 'Is booking "K-3" confirmed?'):
    try:
        answer = Runner.run_sync(agent, question, run_config=config).final_output
    except openai.APIError as error:
        print("the turn failed:", error, file=sys.stderr)
        answer = None
    print(answer or "Please ask again.")
    if not answer:
        exit_code = 1
sys.exit(exit_code)
