"""An agent that sends its whole transcript as one string: python transcript.py TURN_COUNT lines|line"""

import random
import sys

import anthropic

turn_count, layout = int(sys.argv[1]), sys.argv[2]
separator, words = "\n" if layout == "lines" else " ", random.Random(0)
client, transcript = anthropic.Anthropic(), "Review each log, and keep notes."
for turn in range(turn_count):
    for _ in range(25):  # 2 kB a turn
        request = f"{words.getrandbits(64):016x}"
        transcript += f"{separator}turn={turn} request={request} url=https://shop.test/v2/items cache_key=a1"
    messages = [{"role": "user", "content": transcript}]
    reply = client.messages.create(model="claude-haiku-4-5", max_tokens=200, messages=messages)
    transcript += separator + reply.content[0].text
