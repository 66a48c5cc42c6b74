"""An ordinary program: it imports nothing from `sim`. Try `sim run -- python app.py`, then `sim hunt`."""

import anthropic

TICKETS = ["I was charged twice.", "The app crashes on start."]

client = anthropic.Anthropic()

for ticket in TICKETS:
    reply = client.messages.create(
        model="claude-sonnet-5-5",
        max_tokens=200,
        messages=[{"role": "user", "content": f"Summarize in one line: {ticket}"}],
    )
    print(reply.content[0].text)
