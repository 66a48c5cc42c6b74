import asyncio
import threading
import time
from dataclasses import dataclass

import pytest

import sim
from sim import events
from sim.codec import decode, encode


def build_crash_plan(**fields):
    return {"crash": {"agent": "worker", "at": 5} | fields}


def test_awaiting_agent_returns_its_value():
    async def compute_double(number):
        await asyncio.sleep(90)
        return 2 * number

    async def main(run):
        run.metric("answer", await run.agent("worker", compute_double, 21))

    result = sim.simulate(main)
    assert (result.metrics, result.virtual_seconds) == ({"answer": 42}, 90)


def test_crash_resets_locals_and_cancels_descendants():
    ticks = []

    async def count_ticks(run):
        for count in range(4):
            await asyncio.sleep(2)
            ticks.append((run.now, count))

    async def wait_for_child(run):
        await asyncio.wait([asyncio.create_task(count_ticks(run))])

    async def main(run):
        await run.agent("worker", wait_for_child, run)

    sim.simulate(main, faults=build_crash_plan(restart_after=10))
    assert ticks == [(2, 0), (4, 1), (17, 0), (19, 1), (21, 2), (23, 3)]


def test_crashed_agent_cleanup_has_no_effect():
    reached = []

    async def sleep_then_clean_up(run):
        try:
            await asyncio.sleep(10)
        finally:
            run.publish("ghosts", {})
            run.metric("ghost", 1)
            run.check("ghost", False)
            reached.append(True)
            await run.ask("any", "boo", str)

    async def main(run):
        assert await run.agent("worker", sleep_then_clean_up, run) is None
        await asyncio.sleep(1)

    result = sim.simulate(main, faults=build_crash_plan(restart=False), overrides={"roles.any.prompt": ""})
    assert reached
    assert [type(event).__name__ for event in result.events[-2:]] == ["AgentCrashed", "Ended"]


def test_agent_exception_stops_run_and_names_agent():
    async def raise_key_error():
        raise KeyError("oops")

    async def main(run):
        run.agent("worker", raise_key_error)
        await asyncio.sleep(1)

    with pytest.raises(KeyError) as raised:
        sim.simulate(main)
    assert "raised in the agent worker" in raised.value.__notes__


def test_deadlock_names_awaited_objects():
    async def main(run):
        await run.agent("worker", lambda: run.subscribe("never").next())

    with pytest.raises(sim.Deadlock, match=r"(?s)the agent worker to finish.*never"):
        sim.simulate(main)


def test_failed_check_fails_run_unless_expected():
    async def main(run):
        for value in (1, -1, 1):
            run.check("positive", value > 0, f"saw {value}")

    result = sim.simulate(main)
    assert (result.ok, result.checks["positive"].detail) == (False, "saw -1")
    assert sim.simulate(main, overrides={"expect_fail": ["positive"]}).ok


def test_top_level_keys_become_typed_settings():
    @dataclass
    class Settings:
        workers: int = 1

    async def main(run, settings: Settings):
        run.metric("workers", settings.workers)

    assert sim.simulate(main, overrides={"workers": 3}).metrics == {"workers": 3}
    with pytest.raises(sim.BadInput, match="Did you mean `workers`"):
        sim.simulate(main, overrides={"wrokers": 3})
    with pytest.raises(sim.BadInput, match="workers: expected a whole number"):
        sim.simulate(main, overrides={"workers": "many"})


def test_event_limit_stops_run():
    async def main(run):
        while True:
            run.note("again")

    with pytest.raises(sim.RunFailed, match=r"limits\.events"):
        sim.simulate(main, overrides={"limits.events": 100})


def test_cost_is_none_until_model_has_price():
    async def main(run):
        await run.ask("oracle", "Why?", str)

    role = {"roles.oracle.model": "homemade"}
    assert sim.simulate(main, overrides=role).cost is None
    priced = sim.simulate(main, overrides=role | {"prices.homemade": {"input": 1e6, "output": 1e6}})
    assert priced.cost == priced.tokens == priced.of(events.CallFinished)[0].tokens


def test_user_globals_are_reset_between_runs(cli, tmp_path):
    (tmp_path / "tally.py").write_text("seen = []\n")
    (tmp_path / "agents.py").write_text(
        "import tally\nmine = []\nasync def main(run):\n"
        "    mine.append(1); tally.seen.append(1); run.metric('seen', len(mine + tally.seen))\n"
    )
    (tmp_path / "s.toml").write_text('topology = "agents.py:main"\n[variants.a]\n[variants.b]\n')
    assert [run["metrics"]["seen"] for run in cli("s.toml", "--json").json["runs"]] == [2, 2]


def test_exported_names_load():
    assert all(getattr(sim, name) is not None for name in dir(sim) if not name.startswith("_"))


async def run_in_executor_thread(work):
    await asyncio.get_running_loop().run_in_executor(None, work)


async def run_in_plain_thread(work):
    threading.Thread(target=work).start()
    await asyncio.sleep(30)


@pytest.mark.parametrize("offload", [asyncio.to_thread, run_in_executor_thread, run_in_plain_thread])
def test_agent_threads_inherit_actor_and_stop_at_build_crash_plan(offload):
    async def main(run):
        def log_around_sleep():
            run.log("before")
            time.sleep(10)
            run.log("after")

        run.agent("worker", offload, log_around_sleep)
        await asyncio.sleep(60)

    notes = sim.simulate(main, faults=build_crash_plan(restart=False)).of(events.Noted)
    assert [(note.actor, note.data["text"]) for note in notes] == [("worker", "before")]


def test_leaked_cancellation_stops_run():
    async def await_cancelled_task():
        task = asyncio.create_task(asyncio.sleep(1))
        task.cancel()
        await task

    async def main(run):
        await run.agent("worker", await_cancelled_task)

    with pytest.raises(asyncio.CancelledError) as stopped:
        sim.simulate(main)
    assert stopped.value.__notes__ == ["raised in the agent worker"]


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda run: run.check(False, "the name"),
        lambda run: run.check("name", lambda: False),
        lambda run: run.check("name", (each for each in [False])),
        lambda run: run.verdict("order", asyncio.Future(), "paid"),
        lambda run: run.metric(1, 3),
        lambda run: run.note("half", text="\udc80"),
    ],
)
def test_invalid_reporting_call_raises(invalid_call):
    async def main(run):
        invalid_call(run)

    with pytest.raises((TypeError, ValueError)):
        sim.simulate(main)


def test_reported_values_round_trip():
    async def main(run):
        run.check("one", False, "half: \udc80", subjects="q12")
        run.check("many", False, subjects=[1, 2])
        run.publish("jobs", {}, correlation=7)
        (await run.subscribe("jobs").next()).decline(ValueError("\udc80"))

    result = sim.simulate(main)
    assert decode(encode(result.events), list[events.AnyEvent]) == result.events
    assert [check.subjects for check in result.of(events.Checked)] == [("q12",), ("1", "2")]


@pytest.mark.parametrize("fault", [{"orphaned": {"target": "jobs"}}, build_crash_plan()])
def test_rate_applies_to_timed_and_orphaned_faults(fault):
    async def acknowledge_jobs(run):
        async for delivery in run.subscribe("jobs"):
            delivery.ack()

    async def main(run):
        run.agent("worker", acknowledge_jobs, run)
        run.publish("jobs", {})
        await asyncio.sleep(10)

    def count_injections(rate):
        plan = {name: table | {"rate": rate} for name, table in fault.items()}
        return sum(
            len(sim.simulate(main, seed=seed, faults=plan).of(events.FaultInjected)) for seed in range(40)
        )

    assert (count_injections(0), count_injections(1)) == (0, 40)
    assert 10 < count_injections(0.5) < 30
