"""A hunt finds windows that are too narrow for random delays."""

import asyncio
from contextlib import suppress

import pytest

import sim


@sim.recorded(stand_in=1)
async def get_price(item):
    raise NotImplementedError


@pytest.mark.parametrize("window_s", [0.3, 0.005])
def test_timeout_fires_between_effect_and_return(window_s):
    async def main(run):
        charges = []

        async def charge():
            charges.append(await get_price("a"))
            await asyncio.sleep(window_s)

        for _ in range(2):
            with suppress(TimeoutError):
                await asyncio.wait_for(charge(), 17.3)
                break
            await asyncio.sleep(1.9)
        run.check("charged_once", len(charges) <= 1)

    [failure] = sim.hunt(main, runs=60, kinds="slow_reply").failures
    assert 17.3 - window_s <= failure.result.scenario.faults["slow_reply"].by.seconds <= 17.3
    assert not sim.hunt(main, runs=60, kinds="slow_reply", strategy="random").failures


def test_concurrent_updates_are_aligned():
    async def main(run):
        balance = [0]

        async def deposit(delay_s):
            await asyncio.sleep(delay_s)
            value = await get_price(delay_s) + balance[0]
            await asyncio.sleep(0.002)
            balance[0] = value

        await asyncio.gather(deposit(1.234), deposit(7.891))
        run.check("no_lost_update", balance == [2])

    [failure] = sim.hunt(main, runs=60, kinds="slow_reply").failures
    assert (failure.check, len(failure.faults)) == ("no_lost_update", 1)


def test_only_programming_errors_are_reported_after_failed_call():
    async def propagate_error(run):
        await get_price("a")

    async def use_missing_value(run):
        prices = {}
        with suppress(OSError):
            prices["a"] = await get_price("a")
        return prices["a"]

    hunt = sim.hunt(propagate_error, runs=30)
    assert (hunt.failures, hunt.loud_failures > 0) == ([], True)
    assert [failure.error for failure in sim.hunt(use_missing_value, runs=30).failures] == ["KeyError"]


def test_check_that_fails_before_miss_is_reported():
    @sim.recorded
    def send_alert():
        raise NotImplementedError

    async def main(run):
        if await get_price("a") is None:
            run.check("has_price", False)
            send_alert()

    assert [failure.check for failure in sim.hunt(main, runs=30).failures] == ["has_price"]


@pytest.mark.parametrize(("checks", "expected"), [((), "bounded_retries"), ("terminates", "terminates")])
def test_endless_retry_is_reported(checks, expected):
    async def main(run):
        while True:
            with suppress(OSError):
                return await get_price("a")
            await asyncio.sleep(600)

    assert [failure.check for failure in sim.hunt(main, runs=30, checks=checks).failures] == [expected]
