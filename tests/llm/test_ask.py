import asyncio
import dataclasses
import enum
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest
from llm_harness import MODEL, PROMPT, Verdict, ask, simulate

from sim import BadInput, BadReply, ModelUnavailable, RunFailed
from sim.duration import SECOND_NS
from sim.journal.context import current_actor, current_cause
from sim.journal.events import CallFinished, CallStarted, Problem
from sim.llm.schema import build_output_config


class Color(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Plan:
    steps: list[Verdict]
    color: Color
    size: Annotated[int, msgspec.Meta(ge=3, le=9)]
    owner: str | None


class Order(pydantic.BaseModel):
    amount: float = pydantic.Field(gt=0, lt=1)
    state: Literal["open", "closed"]
    tags: list[str] = pydantic.Field(min_length=2)


class Tree(msgspec.Struct):
    children: list[Tree]


def simulate_ask(*arguments, **options):
    return simulate(lambda run: ask(run, *arguments), **options)


def test_ask_sends_prompt_task_and_schema():
    requests = []
    simulate_ask({"b": {3, 1, 2}, "a": 1}, Verdict, lambda prompt: requests.append(prompt.request))
    assert requests == [
        {
            "model": MODEL,
            "max_tokens": 4096,
            "system": PROMPT,
            "messages": [{"role": "user", "content": '{"a":1,"b":[1,2,3]}'}],
            "output_config": build_output_config(Verdict),
        }
    ]


@pytest.mark.parametrize(
    "value",
    [
        Verdict(True, "é"),
        Plan([Verdict(False, "")], Color.RED, 4, "money"),
        Order(amount=0.5, state="closed", tags=["a", "b"]),
    ],
)
def test_ask_round_trips_typed_value(value):
    assert simulate_ask(value, type(value), lambda prompt: prompt.task(type(value))).value == value


@pytest.mark.parametrize("reply_type", [Verdict, Plan, Order])
def test_placeholder_satisfies_reply_type(reply_type):
    assert isinstance(simulate_ask("task", reply_type).value, reply_type)


def test_output_config_has_only_supported_keywords():
    schema = build_output_config(Plan)["format"]["schema"]
    assert schema["properties"]["steps"]["items"]["additionalProperties"] is False
    assert schema["properties"]["size"] == {"type": "integer", "description": '{"minimum":3,"maximum":9}'}
    assert "$ref" not in str(schema)


@pytest.mark.parametrize(
    ("field", "expected_message"),
    [
        (dict[str, str], "Reply.it is a dict"),
        (Tree, r"Reply.it.children\[\] contains itself"),
        (Any, "Reply.it may hold anything"),
        (tuple[int, str], "Reply.it is a tuple"),
    ],
)
def test_ask_rejects_unsupported_reply_type(field, expected_message):
    with pytest.raises(BadInput, match=expected_message):
        simulate_ask("task", msgspec.defstruct("Reply", [("it", field)]))


@pytest.mark.parametrize(
    ("text", "expected_kind"),
    [("{", "invalid_reply"), ('{"fixed": 3}', "invalid_reply"), ("word " * 100, "truncated_reply")],
)
def test_ask_journals_bad_reply(text, expected_kind):
    async def main(run):
        with pytest.raises(BadReply):
            await ask(run, "task", Verdict, lambda prompt: text)

    outcome = simulate(main, {"roles.worker.max_tokens": 20})
    assert [problem.kind for problem in outcome.get_events(Problem)] == [expected_kind]


def test_ask_does_not_retry_overlong_prompt():
    async def main(run):
        with pytest.raises(ModelUnavailable, match="context window"):
            await ask(run, "word " * 1000)

    assert simulate(main, {"scripted.context_window": 1000}).statuses == ["prompt_too_long"]


def test_ask_sets_cause_to_reply():
    async def main(run):
        await ask(run)
        return current_cause.get()

    outcome = simulate(main)
    finished = outcome.result.events[outcome.value]
    assert (type(finished), type(outcome.result.events[finished.cause])) == (CallFinished, CallStarted)
    assert 3 * SECOND_NS <= finished.time_ns < 9 * SECOND_NS


def test_ask_from_crashed_actor_is_cancelled():
    async def main(run):
        current_actor.get().alive = False
        with pytest.raises(asyncio.CancelledError):
            await ask(run)

    assert simulate(main).get_events(CallStarted) == []


def test_abandoned_call_is_billed():
    async def main(run):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await ask(run)

    [finished] = simulate(main).get_events(CallFinished)
    assert finished.unheard
    assert finished.tokens > 0


def test_prompt_luck_depends_on_draw_and_repeat_only():
    async def main(run):
        return [await ask(run, "same", str, lambda prompt: str(prompt.luck("x"))) for _ in range(2)]

    first, second = simulate(main, seed=0).value, simulate(main, seed=1).value
    assert len({*first, *second}) == 4
    assert simulate(main, seed=7, draws=3).value == second
    assert simulate(main, {"scripted.rates.slip": 0.5, "scripted.latency": ["1s", "2s"]}).value == first


def test_scripted_rates_match_settings():
    async def main(run):
        slip_count = invalid_count = 0
        for number in range(2000):
            try:
                verdict = await ask(run, number, Verdict, lambda prompt: Verdict(prompt.chance("slip"), ""))
                slip_count += verdict.fixed
            except BadReply:
                invalid_count += 1
        return slip_count / (2000 - invalid_count), invalid_count / 2000

    rates = simulate(main, {"scripted.rates.slip": 0.3, "scripted.invalid_rate": 0.1}).value
    assert rates == pytest.approx((0.3, 0.1), abs=0.03)


def test_prompt_chance_rejects_unknown_rate():
    with pytest.raises(BadInput, match="Did you mean `slip`"):
        simulate_ask("task", str, lambda prompt: prompt.chance("slop"), settings={"scripted.rates.slip": 0.1})


def test_responder_error_stops_run():
    with pytest.raises(ZeroDivisionError):
        simulate(lambda run: asyncio.gather(ask(run, responder=lambda prompt: 1 / 0), return_exceptions=True))
    with pytest.raises(RunFailed, match="responder's answer cannot be sent"):
        simulate_ask("task", str, lambda prompt: object())


def test_offline_ask_imports_no_sdk(path):
    program = (
        "import sys; from llm_harness import *\n"
        "record_and_replay(lambda run: ask(run, 'task', Verdict), sys.argv[1], model='scripted')\n"
        "print(sorted({'anthropic', 'genai_prices', 'httpx2', 'pydantic'} & set(sys.modules)))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, path], cwd=Path(__file__).parent) == b"[]\n"
    )
