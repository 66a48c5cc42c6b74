"""LangGraph: a fallback for mismatched arguments catches every exception, and runs a failed tool again."""

import os
import sys

import httpx
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import ValidationError

FIXED = "--fixed" in sys.argv
FALLBACK_ERROR = ValidationError if FIXED else Exception


@tool
def buy_shares(symbol: str) -> int:
    """Buy ten shares, and return the trade's ID."""
    headers = {"Idempotency-Key": f"rebalance-7-{symbol}"} if FIXED else {}
    response = httpx.post(f"{os.environ['API_URL']}/trades", json={"symbol": symbol}, headers=headers)
    return response.raise_for_status().json()["id"]


def call_model(state: MessagesState):
    reply = ChatOpenAI(model="gpt-4.1-mini", timeout=60).bind_tools([buy_shares]).invoke(state["messages"])
    calls = [(call["name"], call["args"].get("symbol")) for call in reply.tool_calls]
    if reply.response_metadata["finish_reason"] != "tool_calls" or calls != [("buy_shares", "ACME")]:
        raise ValueError("the model did not request exactly one purchase of ACME")
    return {"messages": reply}


def call_tool(state: MessagesState):
    [call] = state["messages"][-1].tool_calls
    try:
        trade_id = buy_shares.invoke(
            {key: value for key, value in call["args"].items() if key in buy_shares.args}
        )
    except FALLBACK_ERROR:
        trade_id = buy_shares.invoke(call["args"])
    return {"messages": {"role": "tool", "tool_call_id": call["id"], "content": f"trade {trade_id}"}}


graph = (
    StateGraph(MessagesState).add_sequence([call_model, call_tool]).add_edge(START, "call_model").compile()
)
print(graph.invoke({"messages": 'Buy "ACME".'})["messages"][-1].text)
