"""The `jetstream` preset and the built-in NATS server match a real NATS JetStream server."""

import asyncio

import pytest
from conformance import run_on_jetstream, run_simulated
from conformance_cases import FIXED, generate_case
from real_servers import start_real_server
from server_harness import run_client

SEEDS = range(60)

# A busy machine can make a step miss its tick. A case that differs is run again with a longer tick:
# that removes timing errors, but not a real difference.
TICKS_S = (0.5, 1, 2, 4)


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with start_real_server("nats", tmp_path_factory.mktemp("nats")) as url:
        yield url


@pytest.fixture(scope="module")
def cases():
    return {name: case for name, (case, _) in FIXED.items()} | {seed: generate_case(seed) for seed in SEEDS}


@pytest.fixture(scope="module")
def server_outcomes(server_url, cases):
    outcomes, remaining = {}, cases
    for tick_s in TICKS_S:
        outcomes.update(
            zip(
                remaining,
                asyncio.run(run_on_jetstream(list(remaining.values()), server_url, tick_s)),
                strict=True,
            )
        )
        remaining = {name: case for name, case in remaining.items() if outcomes[name] != run_simulated(case)}
        if not remaining:
            break
    return outcomes


@pytest.mark.parametrize("name", FIXED)
def test_simulated_broker_matches_expected(name):
    case, expected = FIXED[name]
    assert run_simulated(case) == expected


@pytest.mark.parametrize("name", FIXED)
def test_jetstream_matches_expected(name, server_outcomes):
    assert server_outcomes[name] == FIXED[name][1]


@pytest.mark.parametrize("seed", SEEDS)
def test_brokers_agree_on_random_script(seed, cases, server_outcomes):
    assert run_simulated(cases[seed]) == server_outcomes[seed], cases[seed]


def test_builtin_server_matches_jetstream(cases, server_outcomes):
    outcomes = run_client("nats", lambda url: run_on_jetstream(list(cases.values()), url, tick_s=1))
    assert dict(zip(cases, outcomes, strict=True)) == server_outcomes


def test_random_scripts_cover_end_states_and_redelivery(cases):
    outcomes = [run_simulated(cases[seed]) for seed in SEEDS]
    ends = {state for outcome in outcomes for state in outcome.ends.values()}
    attempts = [attempt for outcome in outcomes for take in outcome.takes for _, attempt in take]
    assert ends == {"acked", "declined", "exhausted", "duplicate", "pending"}
    assert sum(attempt > 1 for attempt in attempts) > 2 * len(SEEDS)


@pytest.mark.parametrize(
    "change",
    [
        {"late_answers": "ignore"},
        {"on_disconnect": "requeue"},
        {"max_pending": "unlimited"},
        {"max_deliveries": "unlimited"},
        {"backoff": []},
        {"dedup_window": 0},
    ],
    ids=str,
)
def test_random_scripts_detect_changed_semantics(change, cases, server_outcomes):
    assert any(run_simulated(cases[seed], **change) != server_outcomes[seed] for seed in SEEDS)
