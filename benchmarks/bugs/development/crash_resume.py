"""LangGraph: a crash between a node's effect and its checkpoint repeats the effect on resume."""

import os
import sys
from typing import TypedDict

import httpx
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

FIXED = "--fixed" in sys.argv
CONFIG = {"configurable": {"thread_id": "invoice-9"}}
api = httpx.Client(base_url=os.environ["API_URL"])


class State(TypedDict):
    invoice: str
    receipt: int


def pay_invoice(state: State):
    headers = {"Idempotency-Key": f"pay-{state['invoice']}"} if FIXED else {}
    response = api.post("/payments", json={"invoice": state["invoice"]}, headers=headers)
    return {"receipt": response.raise_for_status().json()["id"]}


def close_invoice(state: State):
    api.put(f"/invoices/{state['invoice']}", json={"receipt": state["receipt"]}).raise_for_status()


builder = StateGraph(State).add_sequence([pay_invoice, close_invoice]).add_edge(START, "pay_invoice")
with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
    graph_input = None if checkpointer.get(CONFIG) else {"invoice": "9"}
    print(builder.compile(checkpointer=checkpointer).invoke(graph_input, CONFIG, durability="sync"))
