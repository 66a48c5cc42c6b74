import pytest
import yaml
from harbour import SPEC, fix_risk, make_journal, make_world, replace_text, write_file
from hypothesis import given
from hypothesis import strategies as st

from sim.world import World
from sim.world.shared import apply_changes, read_platform, shared_only

PRICING, PAYMENTS = SPEC.needs
SHARED = SPEC.files["platform.yaml"]


@pytest.mark.parametrize(
    ("need", "value", "holds"),
    [
        (PRICING, "300ms", True),
        (PRICING, 0.2, True),
        (PRICING, None, True),
        (PRICING, "301ms", False),
        (PRICING, "15s", False),
        (PRICING, 0, False),
        (PRICING, "quick", False),
        (PAYMENTS, 20, True),
        (PAYMENTS, "50/s", True),
        (PAYMENTS, None, True),
        (PAYMENTS, 19, False),
    ],
)
def test_need_allows_agrees_with_broken_needs(need, value, holds):
    world = make_world()
    world.set_default(need.key, value)
    assert need.allows(value) is holds
    assert list(world.broken_needs()) == ([] if holds else [need.id])


def test_override_satisfies_need_until_removed():
    world = make_world()
    world.change_platform({"http_timeout": "15s"}, {"pricing-engine": {"http_timeout": "250ms"}})
    assert world.broken_needs() == {} and world.why_open("bookings-api/no-timeout") is None
    world.set_override("pricing-engine", "http_timeout", None)
    assert list(world.broken_needs()) == [PRICING.id] and world.platform().overrides == {}


def test_need_checks_fallback():
    world = make_world()
    replace_text(world, "pricing-engine/config.json", "250ms", "5s")
    assert "`demand.fallback_timeout`" in world.broken_needs()[PRICING.id]


def test_invalid_shared_file_breaks_needs_and_rejects_changes():
    world = World(SPEC, journal := make_journal())
    write_file(world, "platform.yaml", "defaults: [")
    assert len(world.broken_needs()) == 2 and world.platform() == ({}, {})
    assert not world.set_default("rate_limit", 30)
    assert journal.events[-1].kind == "edit_refused"


def test_set_default_rejects_change_that_invalidates_file():
    world = make_world()
    assert not world.set_default("k" * 5000, 1)
    assert world.read("platform.yaml") == SHARED


def test_shared_only_rejects_local_value():
    world = make_world(shared_only(SPEC, ["http_timeout"]))
    for risk in SPEC.risks:
        fix_risk(world, risk)
    reasons = world.open_risks()
    assert list(reasons) == ["bookings-api/no-timeout", "notifications/no-timeout"]
    assert all("only platform.yaml may set it" in reason for reason in reasons.values())


def test_with_changes_without_changes_preserves_text():
    assert apply_changes(SHARED) == SHARED


texts = st.text(max_size=12) | st.sampled_from(
    ["null", "No", "10", "1.5", "15s", "a: b", "<<", "\x85", "é #"]
)


@given(texts, texts, texts | st.integers(-(10**9), 10**9) | st.booleans() | st.floats(-1e30, 1e30))
def test_with_changes_round_trips_any_value(service, key, value):
    text = apply_changes(SHARED, {key: value}, {service: {key: value}})
    expected = {**read_platform(SHARED).defaults, key: value}, {service: {key: value}}
    assert read_platform(text) == expected
    assert tuple(yaml.safe_load(text).values()) == expected
