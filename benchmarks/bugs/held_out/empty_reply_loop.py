"""OpenAI SDK: the loop prompts until a reply has a stop phrase, so empty replies keep it running forever."""

import itertools
import sys

import openai

FIXED = "--fixed" in sys.argv
STOP_PHRASES = ("is complete", "is impossible")
LOOP_PROMPT = "Proceed. When you have finished, say that the request is complete or that it is impossible."
client = openai.OpenAI(timeout=60)


def run_task(task):
    messages = [{"role": "user", "content": task}]
    for _ in range(8) if FIXED else itertools.count():
        loop_messages = [{"role": "user", "content": LOOP_PROMPT}] if len(messages) > 1 else []
        [choice] = client.chat.completions.create(
            model="gpt-4.1-mini", messages=messages + loop_messages
        ).choices
        if choice.message.refusal or choice.finish_reason != "stop":
            sys.exit("the reply was refused or cut short")
        if text := (choice.message.content or "").strip():
            messages += [*loop_messages, {"role": "assistant", "content": text}]
            if any(phrase in text for phrase in STOP_PHRASES):
                return text
    sys.exit("no stop phrase in 8 replies")


print(run_task("Plan the cleanup of the download directory."))
