"""OpenAI SDK: the application's 4 attempts each contain the SDK's 3, so one call sends 12 requests."""

import sys
import time

import openai

FIXED = "--fixed" in sys.argv
client = openai.OpenAI(max_retries=0) if FIXED else openai.OpenAI()


def request_completion(prompt):
    for delay in (1, 2, 4, None):
        try:
            messages = [{"role": "user", "content": prompt}]
            return client.chat.completions.create(model="gpt-4.1-mini", messages=messages).choices[0]
        except openai.RateLimitError, openai.InternalServerError, openai.APIConnectionError:
            if delay is not None:
                time.sleep(delay)
    sys.exit("the provider failed 4 times")


choice = request_completion("Summarize the open incidents.")
if choice.finish_reason != "stop" or not choice.message.content:
    sys.exit("the summary is incomplete")
print(choice.message.content)
