"""LangGraph: when summarization fails, the error text replaces the conversation's history."""

import sys

from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

FIXED = "--fixed" in sys.argv
HISTORY = [("user", "My budget is 900 euros."), ("assistant", "Noted."), ("user", "Suggest a laptop.")]
model = ChatOpenAI(model="gpt-4.1-mini", timeout=60)
summaries = []


def request_text(messages):
    reply = model.invoke(messages)
    if reply.response_metadata["finish_reason"] != "stop" or not reply.text.strip():
        raise ValueError("the reply is incomplete")
    return reply.text


def compact_history(state: MessagesState):
    *old_messages, question = state["messages"]
    try:
        summary = request_text([*old_messages, HumanMessage("Summarize this conversation.")])
        summaries.append(summary)
    except Exception as error:
        if FIXED:
            return {}
        summary = f"Error generating summary: {error}"
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(summary), question]}


def answer_question(state: MessagesState):
    return {"messages": [("assistant", request_text(state["messages"]))]}


builder = StateGraph(MessagesState).add_sequence([compact_history, answer_question])
messages = builder.add_edge(START, "compact_history").compile().invoke({"messages": HISTORY})["messages"]
print(messages[-1].text)
assert messages[0].text in [HISTORY[0][1], *summaries], "the history was neither kept nor summarized"
