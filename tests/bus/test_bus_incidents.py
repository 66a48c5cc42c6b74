from pathlib import Path

import pytest

import sim
from sim.scenario.loading import ScenarioFile

INCIDENTS = Path(__file__).parents[2] / "scenarios" / "incidents"

# For each variant: orders paid, extra charges, orders parked.
EXPECTED = {
    # A charge ends every 40 s, and the one that would end as the hour does is cut off: 89 in all.
    "slow_handler": {"incident": (1, 88, 0), "longer_lease": (1, 0, 0), "heartbeat": (1, 0, 0)},
    "swallowed_retry": {"incident": (0, 0, 0), "shorter_window": (1, 0, 0), "correction": (1, 0, 0)},
    "late_duplicate": {"incident": (3, 1, 0), "longer_window": (3, 0, 0), "idempotent": (3, 0, 0)},
    "silent_loss": {"incident": (1, 0, 0), "dead_letters": (1, 0, 2)},
    "poison_neighbours": {"incident": (1, 0, 5), "one_at_a_time": (5, 0, 1)},
}


@pytest.mark.parametrize("path", sorted(INCIDENTS.glob("*.toml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("seed", range(3))
def test_incident_reproduces_and_variants_fix_it(path, seed):
    runs = {name: sim.simulate(path, variant=name, seed=seed) for name in ScenarioFile.open(path).variants}
    names = ("orders_paid", "extra_charges", "orders_parked")
    assert {name: tuple(map(run.metrics.get, names)) for name, run in runs.items()} == EXPECTED[path.stem]
    for run in runs.values():
        assert tuple(name for name, check in run.checks.items() if not check.ok) == run.scenario.expect_fail


def test_setting_overrides_preset():
    bus = ScenarioFile.open(INCIDENTS / "swallowed_retry.toml").resolve("shorter_window").bus
    assert (bus.dedup_window, bus.on_disconnect) == (sim.Duration(30), "wait")
