"""LangGraph: parallel tool calls, streamed tokens, and a conversation resumed from the SQLite checkpointer."""

import asyncio

from langchain.chat_models import init_chat_model
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

CONFIG = {"configurable": {"thread_id": "trip"}}


def get_weather(city: str) -> str:
    """Return the temperature in a city."""
    return f"{len(city)} degrees in {city}"


def call_model(state: MessagesState):
    return {"messages": model.invoke(state["messages"])}


async def resume_conversation():
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        graph = builder.compile(checkpointer=checkpointer)
        stream = graph.astream({"messages": "And Nairobi?"}, CONFIG, stream_mode="messages")
        print([chunk.text async for chunk, _ in stream if chunk.text])
        print(len((await graph.aget_state(CONFIG)).values["messages"]), "messages")


model = init_chat_model("openai:gpt-4.1-mini").bind_tools([get_weather])
builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode([get_weather]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")

with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
    state = builder.compile(checkpointer=checkpointer).invoke(
        {"messages": "How warm is Oslo or Lisbon?"}, CONFIG
    )
    print(state["messages"][-1].text)
asyncio.run(resume_conversation())
