"""LangGraph: a tool's exception leaves its call in the checkpoint with no result, so the next turn is invalid."""

import os
import sys

import httpx
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

FIXED = "--fixed" in sys.argv
CONFIG = {"configurable": {"thread_id": "support"}, "recursion_limit": 11}


def get_shipment(shipment: str) -> str:
    """Return the status of a shipment."""
    return httpx.get(f"{os.environ['API_URL']}/shipments/{shipment}").raise_for_status().json()["status"]


def call_model(state: MessagesState):
    reply = model.invoke(state["messages"])
    if reply.invalid_tool_calls or not (reply.content or reply.tool_calls):
        raise ValueError("the model's reply is malformed")
    return {"messages": reply}


model = ChatOpenAI(model="gpt-4.1-mini").bind_tools([get_shipment])
builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode([get_shipment], handle_tool_errors=FIXED))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile(checkpointer=InMemorySaver())

exit_code = 0
for question in ('Where is shipment "S-1"?', "When will it arrive?"):
    try:
        print(graph.invoke({"messages": question}, CONFIG)["messages"][-1].text)
    except Exception as error:
        print("the turn failed:", error)
        exit_code = 1
sys.exit(exit_code)
