"""LangGraph: a synchronous wrapper ends its stream normally when the producer thread raises."""

import asyncio
import os
import queue
import sys
import threading

import httpx
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

FIXED = "--fixed" in sys.argv


async def draft_report(state: MessagesState):
    reply = await ChatOpenAI(model="gpt-4.1-mini", timeout=60).ainvoke(state["messages"])
    if reply.response_metadata["finish_reason"] != "stop" or not reply.text.strip():
        raise ValueError("the report is incomplete")
    return {"messages": reply}


async def publish_report(state: MessagesState):
    async with httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=30) as api:
        (await api.put("/reports/weekly", json={"text": state["messages"][-1].text})).raise_for_status()


def iterate_synchronously(stream):
    items = queue.Queue()

    async def produce_items():
        try:
            async for item in stream:
                items.put(item)
        except BaseException as error:
            if not FIXED:
                raise
            items.put(error)
        finally:
            items.put(None)

    threading.Thread(target=asyncio.run, args=(produce_items(),)).start()
    while (item := items.get()) is not None:
        if isinstance(item, BaseException):
            raise item
        yield item


builder = StateGraph(MessagesState).add_sequence([draft_report, publish_report])
graph = builder.add_edge(START, "draft_report").compile()
for update in iterate_synchronously(graph.astream({"messages": "Write the weekly report."})):
    print("finished", *update)
print("published")
