"""What the page shows of a run beyond its journal: the sections of each event, and the content of each call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sim.analysis.attempts import Attempt, list_attempts
from sim.journal import events as e
from sim.llm.turns import parse_reply
from sim.report.calls import FindCall
from sim.report.html.conversations import ConversationIndex
from sim.report.html.exchanges import get_host, iter_request_sections, iter_response_sections
from sim.report.html.section_table import SectionTable
from sim.report.html.sections import iter_event_sections, split_model_call
from sim.runtime.result import RunResult


@dataclass
class CallContent:
    """A model call or a tool call."""

    attempt: Attempt
    sections: Sequence[int] = ()
    prompt: int | None = None  # the node of its conversation or request
    tools: Sequence[str] = ()  # the names of the tools that a model's reply calls
    previous_turn: int | None = None
    host: str = ""  # the lane of the external host that answers it


class RunContent(NamedTuple):
    sections: list[tuple[int, ...]]  # of each event
    calls: dict[int, CallContent]  # by the index of the start event


def collect_content(result: RunResult, find_call: FindCall, table: SectionTable) -> RunContent:
    """Return the content of `result`, whose calls `find_call` looks up, and add its texts to `table`."""
    files = dict(result.scenario.world.files) if result.scenario.world else {}
    sections = [tuple(map(table.add_section, iter_event_sections(event, files))) for event in result.events]
    conversations = ConversationIndex(table)
    calls = {
        attempt.index: _read_model_call(attempt, find_call, table, conversations)
        if isinstance(attempt.start, e.CallStarted)
        else _read_tool_call(attempt, attempt.start, find_call, table)
        for attempt in list_attempts(result.events)
    }
    return RunContent(sections, calls)


def _read_model_call(
    attempt: Attempt, find_call: FindCall, table: SectionTable, conversations: ConversationIndex
) -> CallContent:
    if not (call := find_call(attempt.start.key)):
        return CallContent(attempt)
    reply = parse_reply(call)
    turns, other_sections = split_model_call(call, reply)
    tools = list(dict.fromkeys(part.name for part in reply.parts if part.kind == "tool_call"))
    content = CallContent(
        attempt, list(map(table.add_section, other_sections)), table.add_prompt(turns), tools
    )
    if content.prompt is not None:
        reply_text = next((part.content for part in reply.parts if part.kind == "text"), "")
        content.previous_turn = conversations.add_turn(
            attempt.index, attempt.start.actor, content.prompt, reply_text, not attempt.has_succeeded
        )
    return content


def _read_tool_call(
    attempt: Attempt, start: e.RequestSent | e.OutsideCall, find_call: FindCall, table: SectionTable
) -> CallContent:
    # The keys differ if a fault rejected the request, or if the reply was recorded for another occurrence.
    end = attempt.end if isinstance(attempt.end, e.OutsideCall) else None
    answered = find_call(end.key) if end else None
    requested = find_call(start.key) or answered
    request_sections = list(iter_request_sections(requested)) if requested else []
    if end and end.assumed and requested is answered:
        request_sections = [
            each._replace(title=f"{each.title}, of the similar request") for each in request_sections
        ]
    return CallContent(
        attempt,
        list(map(table.add_section, iter_response_sections(answered))) if answered else (),
        table.add_prompt(request_sections),
        host=get_host(start.name, getattr(start, "protocol", ""), requested),
    )
