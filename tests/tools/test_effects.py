"""When a recorded function is really called."""

import random
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from tool_harness import record, record_live, replay, simulate

import sim
from sim.journal.events import OutsideCall

DUPLICATE = {"duplicate": {"target": "orders", "after": "5s"}}
DELAY = {"delay": {"target": "orders"}}
AGENTS = """
import sim

@sim.recorded{options}
def charge_card(amount: int) -> str:
    with open("charges.log", "a") as log:
        log.write("charge\\n")
    return "real"

async def main(run):
    run.check("charged", charge_card(250))
"""
charges = []


@pytest.fixture(autouse=True)
def clear_charges():
    charges.clear()


def charge_card(key) -> str:
    charges.append(key)
    return "real"


def build_main(key="order", **options):
    async def main(run):
        return sim.recorded(charge_card, **options)(key() if callable(key) else key)

    return main


def build_consumer(**options):
    async def main(run):
        results = []

        async def consume_orders():
            async for delivery in run.subscribe("orders"):
                results.append(sim.recorded(charge_card, **options)(delivery.body))
                delivery.ack()

        run.agent("billing", consume_orders)
        run.publish("orders", "order")
        await run.quiet()
        return results

    return main


def test_scripted_recording_prefers_stand_in_and_live_does_not(path, tmp_path):
    main = build_main(stand_in="stand-in")
    assert (record(main, path).value, replay(main, path).value, charges) == ("stand-in", "stand-in", [])
    assert record_live(main, tmp_path / "live.jsonl").value == "real"


def test_stored_stand_in_is_not_the_real_result(path):
    record(build_main(stand_in="old"), path)
    assert record(build_main(stand_in="new"), path).value == "new"
    assert record(build_main(), path).value == "real"


def test_cassette_does_not_use_stand_in_before_fault(path):
    record_live(build_main("a", stand_in="stand-in"), path)
    with pytest.raises(sim.CassetteMiss, match=r"\[-a-\]\{\+b\+\}"):
        replay(build_main("b", stand_in="stand-in"), path)


def test_effect_after_fault_uses_stand_in_or_misses(path):
    assert record_live(build_consumer(stand_in="stand-in"), path, faults=DELAY).value == ["stand-in"]
    with pytest.raises(sim.CassetteMiss, match="--effects real"):
        record(build_consumer(), path.with_name("other.jsonl"), faults=DELAY)
    assert charges == []


def test_duplicate_does_not_repeat_real_effect(path):
    assert record(build_consumer(), path, faults=DUPLICATE).value == ["real"] * 2
    assert charges == ["order"]


@pytest.mark.parametrize("execute", [record, replay])
def test_repeat_after_fault_gets_recorded_result(path, execute):
    record(build_consumer(), path)
    results, run = execute(build_consumer(), path, faults=DUPLICATE)
    assert (results, charges) == (["real"] * 2, ["order"])
    assert [event.repeat for event in run.of(OutsideCall)] == [False, True]


def test_real_effects_option_lifts_restriction(path):
    record(build_consumer(), path, faults=DUPLICATE, effects="real")
    assert charges == ["order"] * 2
    with pytest.raises(sim.BadInput, match="needs --record"):
        simulate(build_consumer(), effects="real")


@pytest.mark.parametrize(
    "arguments", [("sweep", "--seeds", "1-2", "--jobs", 1, "--out", "out"), ("hunt", "--runs", 3)]
)
@pytest.mark.parametrize("options", ["", "(stand_in='stand-in')"])
def test_sweep_and_hunt_perform_no_effect(cli, path, arguments, options):
    Path("agents.py").write_text(AGENTS.format(options=options))
    Path("scenario.toml").write_text('topology = "agents.py:main"')
    result = cli(arguments[0], "scenario.toml", *arguments[1:], "--record", path)
    assert (result.code == 0, Path("charges.log").exists()) == (bool(options), False)


@pytest.mark.parametrize("execute", [record, record_live])
@pytest.mark.parametrize("create_key", [lambda: str(uuid.uuid4()), lambda: random.getrandbits(60)])
def test_entropy_is_salted_for_each_cassette(tmp_path, execute, create_key):
    paths = [tmp_path / "first.jsonl", tmp_path / "second.jsonl"]
    digests = [execute(build_main(create_key), path).run.digest for path in paths * 2]
    assert len(set(charges)) == len(charges) == 2
    assert [replay(build_main(create_key), path).run.digest for path in paths * 2] == digests


def test_recording_without_real_effect_has_no_salt(path):
    async def main(run):
        return uuid.uuid4()

    assert record(main, path).value == simulate(main).value


@pytest.mark.parametrize(
    ("error", "attempt_count", "expected_call_count"),
    [(ConnectionResetError(), 1, 2), (TimeoutError(), 1, 2), (KeyError(), 1, 1), (TimeoutError(), 2, 2)],
)
def test_transient_error_is_recorded_again_unless_retry_succeeded(
    path, error, attempt_count, expected_call_count
):
    @sim.recorded(ignore=["error"])
    def fetch_rate() -> int:
        charges.append("call")
        if len(charges) == 1:
            raise error
        return 7

    async def main(run):
        for _ in range(attempt_count):
            with suppress(Exception):
                return fetch_rate()
        return None

    digest = [record(main, path) for _ in range(3)][-1].run.digest
    assert len(charges) == expected_call_count
    assert replay(main, path).run.digest == digest


def test_generated_idempotency_key_is_not_sent_with_another_request(path):
    def build_order(amount):
        return build_main(lambda: {"idempotency_key": str(uuid.uuid4()), "amount": amount})

    record(build_order(1), path)
    with pytest.raises(sim.RunFailed, match="reuse an idempotency key"):
        record(build_order(2), path)
    assert len(charges) == 1
