from pathlib import Path

import pytest

import sim

SCENARIO = Path(__file__).with_name("scenario.toml")


@pytest.mark.parametrize("seed", range(5))
def test_every_question_is_answered_once(seed):
    result = sim.simulate(SCENARIO, seed=seed)
    assert result.ok, result.checks
    assert all(fault.outcome != "not_hit" for fault in result.faults)
