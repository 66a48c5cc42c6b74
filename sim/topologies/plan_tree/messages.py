"""Bus messages, tasks and replies. Field names, and the docstrings of reply types, are part of prompts."""

from typing import Literal

from msgspec import Struct


class Fact(Struct, frozen=True):
    """One tool result. If `text` is a company's name, it is a reference that a peer can follow."""

    company: str
    field: str
    text: str


class Job(Struct):
    """One call of `tool` for `company`, or the whole goal if `tool` is empty."""

    goal: str
    text: str  # the goal's text; in the tree, only the manager receives it
    tool: str
    company: str
    inputs: list[Fact]


class Answer(Struct, rename={"is_permanent": "lasting"}):
    facts: list[Fact]
    error: str = ""
    is_permanent: bool = False  # a retry would fail in the same way


class Request(Struct):
    id: int
    to: str
    job: Job


class Response(Struct):
    id: int
    answer: Answer


def has_drifted(company: str, facts: list[Fact]) -> bool:
    """Return True unless `facts` form a chain of references that starts at `company`."""
    expected = [company, *(fact.text for fact in facts)]
    return any(fact.company != name for fact, name in zip(facts, expected, strict=False))


def reject_drift(company: str, answer: Answer) -> Answer:
    """Return `answer` if it is about `company`, and otherwise an error."""
    is_rejected = has_drifted(company, answer.facts)
    return Answer([], "the answer was about another company") if is_rejected else answer


def contains_quote(text: str, quote: str) -> bool:
    """Return True if `text` contains `quote`, ignoring case and whitespace differences."""
    return " ".join(quote.casefold().split()) in " ".join(text.casefold().split())


class ToolDescription(Struct, omit_defaults=True):
    """A tool, as a prompt shows it."""

    name: str
    about: str
    gives: str
    seconds: float
    needs: tuple[str, ...] = ()


class Outcome(Struct):
    """The result of a request to call `tool` for `company`."""

    tool: str
    company: str
    answer: Answer


class Task(Struct):
    id: str
    tool: str
    company: str
    after: list[str]


class Plan(Struct):
    tasks: list[Task]
    final: bool  # False if the manager plans again after it sees the results


class ManagerTask(Struct):
    goal: str
    product: str
    tools: list[ToolDescription]
    accounts: list[str]
    finished: dict[str, Outcome]  # by task id
    failed: list[Outcome]
    rejected: str  # the validation error of the previous plan


class CoordinatorTask(Struct):
    tool: str
    company: str
    inputs: list[Fact]
    holders: dict[str, str]
    answers: list[Answer]
    attempts_left: int


class Decision(Struct):
    do: Literal["send", "accept", "escalate"]
    agent: str  # for `send`


class AgentTask(Struct):
    suggested_tool: str
    company: str
    inputs: list[Fact]
    your_tools: list[ToolDescription]
    accounts: list[str]


class ToolCall(Struct):
    tool: str
    company: str
    notes: str


class PeerRequest(Struct, frozen=True):
    tool: str
    company: str


class PeerTask(Struct, rename={"outcomes": "heard"}):
    goal: str
    product: str
    tools: list[ToolDescription]
    accounts: list[str]
    your_tools: list[str]
    suggested_tool: str  # empty, like `company`, for the peer that handles the whole goal
    company: str
    outcomes: list[Outcome]


class PeerReply(Struct):  # the docstring is part of the prompt
    """Ask peers, or else call a tool, or else deliver. With none of these, the peer gives up."""

    asks: list[PeerRequest]
    call: ToolCall | None
    deliver: list[str]  # companies
