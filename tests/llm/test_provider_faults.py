import asyncio

import anthropic
import pytest
from llm_harness import Verdict, ask, build_request, create_message, record, record_and_replay, simulate

from sim import BadReply, ModelUnavailable
from sim.duration import SECOND_NS
from sim.journal.events import AgentCrashed, CallFinished, CallStarted, FaultInjected, Problem

CRASH = {"kind": "crash", "when": "during_call", "agent": "rentals"}


async def call_sdk(run):
    return (await create_message(anthropic.AsyncAnthropic())).content[0].text


each_caller = pytest.mark.parametrize("main", [ask, call_sdk])


@each_caller
@pytest.mark.parametrize(
    ("fault", "min_delay_s", "max_delay_s"),
    [
        ({"kind": "rate_limited", "retry_after": "17s"}, 17, 17.1),
        ({"kind": "overloaded"}, 0.375, 0.6),
        ({"kind": "timeout"}, 600, 601),
    ],
)
def test_rejection_is_retried_in_virtual_time(main, fault, min_delay_s, max_delay_s):
    baseline, outcome = simulate(main), simulate(main, fault=fault)
    first, retry = outcome.get_events(CallStarted)
    assert (first.key, retry.key) == ("", baseline.get_events(CallStarted)[0].key)
    assert min_delay_s <= retry.time_ns / SECOND_NS <= max_delay_s
    assert outcome.statuses == [fault["kind"], "end_turn"]
    assert [(event.kind, event.call) for event in outcome.get_events(FaultInjected)] == [(fault["kind"], 0)]


@pytest.mark.parametrize(
    ("kind", "expected_error"),
    [
        ("rate_limited", anthropic.RateLimitError),
        ("overloaded", anthropic.OverloadedError),
        ("timeout", anthropic.APITimeoutError),
        ("stream_cut", anthropic.APIConnectionError),
        ("outage", anthropic.InternalServerError),
    ],
)
def test_exhausted_retries_raise_caller_error(kind, expected_error):
    fault = {"kind": kind} | ({"until": "60s"} if kind == "outage" else {"count": 3})
    with pytest.raises(expected_error):
        simulate(call_sdk, fault=fault)
    with pytest.raises(ModelUnavailable, match=f"3 tries: {kind}"):
        simulate(ask, fault=fault)


@pytest.mark.parametrize(("client_timeout_s", "caller_timeout_s"), [(20, 30), (30, 20)])
def test_hung_call_ends_at_first_timeout(client_timeout_s, caller_timeout_s):
    async def main(run):
        with pytest.raises((TimeoutError, anthropic.APITimeoutError)):
            async with asyncio.timeout(caller_timeout_s):
                await create_message(anthropic.AsyncAnthropic(timeout=client_timeout_s, max_retries=0))

    outcome = simulate(main, fault={"kind": "timeout"})
    assert (outcome.statuses, int(outcome.result.virtual_seconds)) == (["timeout"], 20)


def test_outage_applies_within_interval():
    async def main(run):
        client = anthropic.AsyncAnthropic(max_retries=0)
        for _ in range(3):
            await asyncio.gather(create_message(client), asyncio.sleep(20), return_exceptions=True)

    outcome = simulate(main, fault={"kind": "outage", "start": "10s", "until": "30s"})
    assert outcome.statuses == ["end_turn", "outage", "end_turn"]


@pytest.mark.parametrize(
    ("kind", "expected_problem"),
    [("truncated", "truncated_reply"), ("invalid_json", "invalid_reply"), ("refusal", "refused_reply")],
)
def test_retry_after_corruption_reuses_reply(provider, path, kind, expected_problem):
    async def main(run):
        with pytest.raises(BadReply):
            await ask(run, "task", Verdict)
        return await ask(run, "task", Verdict)

    provider.reply = lambda body: {"fixed": True, "note": "done"}
    outcome = record_and_replay(main, path, fault={"kind": kind})
    assert (outcome.value, len(provider.requests)) == (Verdict(True, "done"), 1)
    assert [event.kind for event in outcome.get_events(Problem)] == [expected_problem]
    finished = outcome.get_events(CallFinished)
    assert [(event.reused, event.tokens > 0) for event in finished] == [(False, True), (True, False)]


def test_stream_cut_delivers_prefix(provider, path):
    async def main(run):
        client, received = anthropic.AsyncAnthropic(), ""
        with pytest.raises(anthropic.APIConnectionError):
            async with client.messages.stream(**build_request()) as stream:
                async for text in stream.text_stream:
                    received += text
        async with client.messages.stream(**build_request()) as stream:
            return received, await stream.get_final_text()

    provider.reply = lambda body: "word " * 20
    prefix, text = record_and_replay(main, path, fault={"kind": "stream_cut"}).value
    assert text == "word " * 20 and text.startswith(prefix) and 0 < len(prefix) < len(text)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("kind", "expected_reason"), [("truncated", "max_tokens"), ("refusal", "refusal")])
def test_corrupted_stream_has_stop_reason(kind, expected_reason):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return await stream.get_final_message()

    assert simulate(main, fault={"kind": kind}).value.stop_reason == expected_reason


def test_shared_rate_limit_spans_agents():
    async def main(run):
        await asyncio.gather(*(run.agent(name, ask, run) for name in "abc"))

    outcome = simulate(main, fault={"kind": "shared_rate_limit", "requests": 2, "per": "60s"})
    assert [event.target for event in outcome.get_events(FaultInjected)] == ["c"]
    assert outcome.get_events(CallStarted)[-1].time_ns // SECOND_NS == 30


def test_two_faults_match_consecutive_attempts():
    outcome = simulate(ask, faults={"cut": {"kind": "stream_cut"}, "busy": {"kind": "overloaded"}})
    assert outcome.statuses == ["overloaded", "stream_cut", "end_turn"]


def test_role_selector_skips_other_roles():
    outcome = simulate(ask, {"roles.owner.prompt": "Decide."}, fault={"kind": "overloaded", "role": "owner"})
    assert outcome.statuses == ["end_turn"]


@each_caller
def test_crash_during_call_leaves_reply_unread(main):
    outcome = simulate(lambda run: run.agent("rentals", main, run), fault=CRASH)
    assert [event.time_ns for event in outcome.get_events(AgentCrashed)] == [SECOND_NS]
    assert {event.call: event.unheard for event in outcome.get_events(CallFinished)} == {0: True, 1: False}
    assert len({event.key for event in outcome.get_events(CallStarted)}) == 2


def test_crash_precedes_quick_reply(provider, path):
    outcome = record(lambda run: run.agent("rentals", ask, run), path, fault=CRASH | {"restart": False})
    assert (outcome.value, [event.unheard for event in outcome.get_events(CallFinished)]) == (None, [True])


def test_crash_ends_thread_that_retries():
    def retry_forever():
        while True:
            try:
                return create_message(anthropic.Anthropic())
            except Exception:
                continue

    outcome = simulate(
        lambda run: run.agent("rentals", asyncio.to_thread, retry_forever), fault=CRASH | {"restart": False}
    )
    assert len(outcome.get_events(CallStarted)) == 1
