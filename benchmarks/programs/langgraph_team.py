"""A LangGraph graph that fans out to four tool-calling agents, and summarises their reports."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from workload import MODEL, SERVICES, SYSTEM_PROMPT, TOOLS, build_summary_task, build_task


class State(TypedDict):
    reports: Annotated[list[str], operator.add]
    summary: str


async def main(run=None):
    model = ChatAnthropic(model=MODEL, max_tokens=1024)
    agent = create_agent(model, TOOLS, system_prompt=SYSTEM_PROMPT)

    async def investigate(service: str):
        state = await agent.ainvoke({"messages": build_task(service)})
        return {"reports": [state["messages"][-1].text]}

    async def summarise(state: State):
        return {"summary": (await model.ainvoke(build_summary_task(state["reports"]))).text}

    graph = StateGraph(State).add_node(investigate).add_node(summarise).add_edge("investigate", "summarise")
    graph.add_conditional_edges(START, lambda _: [Send("investigate", service) for service in SERVICES])
    print((await graph.compile().ainvoke({"reports": []}))["summary"])


if __name__ == "__main__":
    asyncio.run(main())
