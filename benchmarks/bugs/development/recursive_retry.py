"""Anthropic SDK: the rate limit handler calls itself with no attempt limit."""

import sys
import time

import anthropic

FIXED = "--fixed" in sys.argv
client = anthropic.Anthropic(max_retries=0)


def describe_skill(skill, attempt=1):
    try:
        messages = [{"role": "user", "content": f"Describe the skill {skill}."}]
        return client.messages.create(model="claude-haiku-4-5", max_tokens=200, messages=messages)
    except anthropic.RateLimitError:
        if FIXED and attempt == 4:
            raise
        time.sleep(60)
        return describe_skill(skill, attempt + 1)


for skill in ("linting", "packaging"):
    reply = describe_skill(skill)
    if reply.stop_reason != "end_turn":
        sys.exit(f"the description of {skill} ended with {reply.stop_reason}")
    print(reply.content[0].text)
