"""Agents of other frameworks, with plain `def` tools, run as they are."""

import asyncio
import random

import pytest
from llm_harness import (
    MODEL,
    record,
    replay,
    simulate,
)

import sim
from sim.journal.events import CallFinished, Noted
from sim.llm.scripted import PLACEHOLDER_TEXT

SKIP_REASON = "needs the frameworks extra: pip install -e '.[frameworks]'"


def count_stock(item: str) -> int:
    """How many of an item are in stock."""
    return len(item)


def create_pydantic_ai_agent():
    pydantic_ai = pytest.importorskip("pydantic_ai", reason=SKIP_REASON)

    async def ask_agent(question):
        return (await pydantic_ai.Agent(f"anthropic:{MODEL}", tools=[count_stock]).run(question)).output

    return ask_agent


def create_langgraph_agent(synchronous=False):
    agents = pytest.importorskip("langchain.agents", reason=SKIP_REASON)
    chat = pytest.importorskip("langchain_anthropic", reason=SKIP_REASON)

    async def ask_agent(question):
        graph = agents.create_agent(chat.ChatAnthropic(model=MODEL, max_tokens=500), tools=[count_stock])
        state = {"messages": [("user", question)]}
        state = await (asyncio.to_thread(graph.invoke, state) if synchronous else graph.ainvoke(state))
        return str(state["messages"][-1].text)

    return ask_agent


@pytest.fixture(params=["pydantic-ai", "langgraph", "langgraph in a thread"])
def ask(request):
    return (
        create_pydantic_ai_agent()
        if request.param == "pydantic-ai"
        else create_langgraph_agent("thread" in request.param)
    )


def test_concurrent_agents_replay_with_one_digest(ask, provider, tmp_path):
    generator = random.Random(0)

    def build_reply(body):
        if len(body["messages"]) == 1:
            return [
                {"type": "tool_use", "name": "count_stock", "input": {"item": item}}
                for item in ("bell", "chain")
            ]
        return f"Counted {len(body['messages'][-1]['content'])} items, ticket {generator.random()}."

    async def main(run):
        async def run_agent():
            run.note("answer", text=await ask("What is in stock?"))

        await asyncio.gather(*(run.agent(name, run_agent) for name in "abc"))

    provider.reply, provider.latency = build_reply, lambda body: generator.uniform(0, 0.01)
    for seed in range(3):
        path = tmp_path / f"{seed}.jsonl"
        live = record(main, path, seed=seed)
        assert len(live.get_events(CallFinished)) == 6
        assert all(note.data["text"].startswith("Counted 2 items") for note in live.get_events(Noted))
        assert replay(main, path, seed=seed).digest == live.digest


def test_scripted_agent_needs_no_key(ask):
    assert simulate(lambda run: ask("Hello")).value == PLACEHOLDER_TEXT


def test_langchain_ids_are_seeded_and_ordered():
    uuid7 = pytest.importorskip("langchain_core.utils.uuid", reason=SKIP_REASON).uuid7

    async def main():
        return [uuid7() for _ in range(20)]

    ids = sim.run(main, seed=1)
    assert ids == sim.run(main, seed=1) == sorted(ids) != sim.run(main, seed=2)
    assert {each.version for each in ids} == {7}
