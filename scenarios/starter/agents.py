"""A help desk: one agent drafts an answer to each question, and another sends it."""

import anthropic

import sim

QUESTIONS = {
    "q1": "How do I reset my password?",
    "q2": "Where is my invoice?",
    "q3": "Can I change my plan?",
}

# An ordinary client. Inside a run, the simulator answers its requests, so it needs no API key.
client = anthropic.AsyncAnthropic()


class Settings(sim.Settings):
    """Top-level keys of scenario.toml, which variants and `--set` can change."""

    skip_sent: bool = False


async def main(run: sim.Run, settings: Settings) -> None:
    """Start both agents in `run` with `settings`, publish the questions, and check the answers."""
    outbox: list[str] = []  # outside the agents, so it survives their crashes
    run.agent("drafter", draft_answers, run)
    run.agent("sender", send_answers, run, outbox, settings)
    for name, text in QUESTIONS.items():
        run.publish("questions", {"text": text}, correlation=name)
    await run.quiet()

    for name in QUESTIONS:
        answer_count = outbox.count(name)
        run.check(
            "answered_once", answer_count == 1, f"{name} was answered {answer_count} times", subjects=[name]
        )
    run.metric("answered", len(set(outbox)), out_of=len(QUESTIONS))


async def draft_answers(run: sim.Run) -> None:
    """Publish the model's answer to each question in `run`."""
    async for delivery in run.subscribe("questions"):
        try:
            reply = await client.messages.create(
                model="claude-sonnet-5-5",
                max_tokens=1024,
                system="You work at a help desk. Answer in two sentences.",
                messages=[{"role": "user", "content": delivery.body.get("text", "(no question)")}],
            )
        except anthropic.APIError:
            delivery.nak("the model is unavailable", delay="30s")
            continue
        run.publish(
            "answers", {"text": "".join(block.text for block in reply.content if block.type == "text")}
        )
        delivery.ack()


async def send_answers(run: sim.Run, outbox: list[str], settings: Settings) -> None:
    """Append each answer in `run` to `outbox`. With `settings.skip_sent`, ignore duplicates."""
    async for delivery in run.subscribe("answers"):
        question = delivery.message.correlation
        if not (settings.skip_sent and question in outbox):
            outbox.append(question)
        delivery.ack()
