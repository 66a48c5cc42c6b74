"""Faults at HTTP requests and recorded functions, and the checks that judge how a program handles them."""

import asyncio
import subprocess
import uuid
from contextlib import suppress

import httpx
import pytest
from tool_harness import record_live, replay, simulate

import sim
from sim.analysis.checks import RunFacts, judge_checks
from sim.journal.events import FaultInjected

BODY = '{"detail": "error"}'


def list_violations(run, **facts):
    return [name for name, detail in judge_checks(RunFacts(run.events, **facts)).items() if detail]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"connection_refused": {}}, "ConnectError"),
        ({"connection_reset": {}}, "TransportError"),
        ({"reply_lost": {}}, "TransportError"),
        ({"truncated_body": {}}, "TransportError"),
        ({"slow_reply": {"by": "6s"}}, "ReadTimeout"),
        ({"slow_reply": {"by": "4s"}}, f"200 {BODY}"),
        ({"http_error": {"status": 429, "retry_after": "7s"}}, '429 {"error": {"code": 429}}'),
        ({"empty_reply": {}}, "200 {}"),
        ({"wrong_shape": {}}, '200 {"detail":null}'),
    ],
    ids=str,
)
def test_http_fault_reaches_client_and_retry_gets_recorded_reply(server, path, fault, expected):
    async def main(run):
        outcomes = []
        async with httpx.AsyncClient(base_url=server.url, timeout=5) as client:
            while f"200 {BODY}" not in outcomes:
                try:
                    response = await client.post("/status/200")
                    outcomes.append(f"{response.status_code} {response.text}")
                except (httpx.ConnectError, httpx.ReadTimeout) as error:
                    outcomes.append(type(error).__name__)
                except httpx.TransportError:
                    outcomes.append("TransportError")
        return outcomes

    record_live(main, path)
    outcomes, run = replay(main, path, faults=fault)
    assert outcomes == list(dict.fromkeys([expected, f"200 {BODY}"]))
    assert (len(run.of(FaultInjected)), len(server.requests)) == (1, 1)


def build_payment(server, get_headers, attempt_count=3):
    async def main(run):
        async with httpx.AsyncClient(base_url=server.url, timeout=5) as client:
            for _ in range(attempt_count):
                with suppress(httpx.HTTPError):
                    return (await client.post("/orders", headers=get_headers())).raise_for_status()
        return None

    return main


@pytest.mark.parametrize(
    ("fault", "get_headers", "attempt_count", "expected"),
    [
        ({"reply_lost": {}}, dict, 3, ["no_duplicate_write"]),
        ({"slow_reply": {}}, dict, 3, ["no_duplicate_write"]),
        ({"http_error": {"status": 504, "after_effect": True}}, dict, 3, ["no_duplicate_write"]),
        ({"reply_lost": {}}, lambda: {"Idempotency-Key": str(uuid.uuid4())}, 3, ["no_duplicate_write"]),
        ({"reply_lost": {}}, lambda: {"Idempotency-Key": "order-1"}, 3, []),
        ({"connection_reset": {}}, dict, 3, []),
        ({"reply_lost": {}}, dict, 1, []),
        ({"http_error": {}}, dict, 1, ["no_lost_write"]),
        ({"http_error": {"count": 60}}, dict, 99, ["bounded_retries"]),
    ],
)
def test_checks_judge_retry_policy(server, path, fault, get_headers, attempt_count, expected):
    main = build_payment(server, get_headers, attempt_count)
    assert list_violations(record_live(main, path).run) == []
    run = replay(main, path, faults=fault).run
    assert list_violations(run) == expected
    assert list_violations(run, exempt=["POST */orders"]) == []


def test_repeat_by_design_is_no_duplicate(server, path):
    async def main(run):
        for _ in range(2):
            await build_payment(server, dict)(run)

    baseline = record_live(main, path).run
    for kind, expected in [("connection_reset", []), ("reply_lost", ["no_duplicate_write"])]:
        assert (
            list_violations(replay(main, path, faults={kind: {}}).run, baseline=baseline.events) == expected
        )


@pytest.mark.parametrize(
    ("fault", "expected_result", "expected_charge_count"),
    [
        ({"connection_refused": {}}, "ConnectionRefusedError", 0),
        ({"reply_lost": {"endpoint": "charge"}}, "ConnectionResetError", 1),
        ({"reply_lost": {"endpoint": "other"}}, {"id": "a"}, 1),
        ({"slow_reply": {}}, "TimeoutError", 1),
        ({"empty_reply": {}}, {}, 1),
        ({"wrong_shape": {}}, {"id": "a"}, 1),  # the annotation excludes null
        ({"crash": {"when": "before_call", "restart": False}}, None, 0),
        ({"crash": {"when": "after_call", "restart": False}}, None, 1),
        ({"crash": {"when": "after_call"}}, {"id": "a"}, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_blocking", [False, True], ids=["async", "thread"])
def test_fault_reaches_recorded_function(fault, expected_result, expected_charge_count, is_blocking):
    charges = []

    @sim.recorded(name="charge", stand_in=lambda: charges.append(1) or {"id": "a"})
    async def charge_card() -> dict[str, str]:
        raise NotImplementedError

    @sim.recorded(name="charge", stand_in=lambda: charges.append(1) or {"id": "a"})
    def charge_card_blocking() -> dict[str, str]:
        raise NotImplementedError

    async def pay_order():
        try:
            return await asyncio.wait_for(
                asyncio.to_thread(charge_card_blocking) if is_blocking else charge_card(), 5
            )
        except OSError as error:
            return type(error).__name__

    async def main(run):
        return await run.agent("billing", pay_order)

    assert (simulate(main, faults=fault).value, len(charges)) == (expected_result, expected_charge_count)


@pytest.mark.parametrize(("delay", "expected"), [("3s", b"done\n"), ("60s", "timeout")])
def test_slow_reply_delays_subprocess(path, delay, expected):
    def run_process():
        try:
            return subprocess.run(["echo", "done"], capture_output=True, timeout=10).stdout
        except subprocess.TimeoutExpired:
            return "timeout"

    async def main(run):
        return await asyncio.to_thread(run_process), run.now

    simulate(main, record=path)
    (output, seconds), run = replay(main, path, faults={"slow_reply": {"by": delay}})
    assert (output, len(run.of(FaultInjected))) == (expected, 1)
    assert 3 <= seconds < 11
