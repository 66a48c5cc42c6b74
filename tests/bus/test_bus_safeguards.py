"""Validation, deduplication, parking and corrections."""

import asyncio

import pytest
from bus_harness import run_jobs, run_script

from sim.bus import DEAD_LETTER, INVALID

DEDUPS = [{"dedup_window": 60}, {"dedup_at_receiver": True}]


def run_four_failures(**settings):
    async def run_steps(harness):
        harness.bus.declare("typed.*", int)
        harness.start_worker("reader", "typed.a")
        harness.start_worker("refuser", "refused", answer="decline")
        harness.start_worker("failer", "failed", answer="nak")
        harness.dead_letters = harness.start_worker("dead_letter_reader", DEAD_LETTER, answer="decline")
        harness.invalid = harness.start_worker("invalid_reader", INVALID)
        for subject in ("typed.a", "nowhere", "refused", "failed"):
            harness.bus.publish(subject, "text")
            await harness.bus.quiet()

    return run_script(run_steps, **settings)


def test_defaults_neither_validate_nor_park():
    harness = run_four_failures()
    assert (harness.list_states(), harness.bus.parked) == (
        ["acked", "unroutable", "declined", "exhausted"],
        [],
    )


def test_park_records_state_and_note():
    parked = run_four_failures(validate=True, park=True).bus.parked
    assert [(entry.message.subject, entry.state, entry.group, entry.note) for entry in parked] == [
        ("typed.a", "invalid", None, "Expected `int`, got `str`"),
        ("nowhere", "unroutable", None, ""),
        ("refused", "declined", "refuser", ""),
        ("failed", "exhausted", "failer", ""),
    ]


def test_park_publishes_notice_and_never_parks_it():
    harness = run_four_failures(validate=True, park=True)
    assert [delivery.body["state"] for delivery in harness.dead_letters] == [
        "unroutable",
        "declined",
        "exhausted",
    ]
    assert [(notice.body["body"], notice.message.correlation) for notice in harness.invalid] == [
        ("text", "main-1")
    ]


def test_wildcard_does_not_match_notice():
    async def run_steps(harness):
        harness.start_worker("everything", ">", answer="decline")
        harness.bus.publish("job", 1)

    assert run_script(run_steps, park=True).list_states() == ["declined"]


@pytest.mark.parametrize("dedup", DEDUPS)
def test_dedup_accepts_correction_and_rejects_its_duplicate(dedup):
    async def run_steps(harness):
        harness.start_worker("w", "job")
        first = harness.bus.publish("job", 1, id="same")
        harness.bus.publish("job", 2, id="same", corrects=first)

    harness = run_script(
        run_steps, faults={"twice": {"kind": "duplicate", "skip": 1, "corrective": True}}, **dedup
    )
    assert harness.list_states() == ["acked", "acked", "duplicate"]


def test_invalid_message_does_not_reserve_id():
    async def run_steps(harness):
        harness.bus.declare("job", int)
        harness.start_worker("w", "job")
        harness.bus.publish("job", "one", id="same")
        harness.bus.publish("job", 1, id="same")

    assert run_script(run_steps, validate=True, dedup_window=60).list_states() == ["invalid", "acked"]


@pytest.mark.parametrize(("answer", "states"), [("ack", ["acked", "duplicate"]), ("nak", ["exhausted"] * 2)])
def test_receiver_dedup_retains_only_processed_ids(answer, states):
    async def run_steps(harness):
        harness.start_worker("w", "job", answer=answer)
        harness.bus.publish("job", 1, id="same")
        await asyncio.sleep(86_400)
        harness.bus.publish("job", 1, id="same")

    assert run_script(run_steps, dedup_at_receiver=True).list_states() == states


def test_receiver_dedup_skips_work_after_ignored_ack():
    harness = run_jobs(work_s=40, late_answers="ignore", dedup_at_receiver=True)
    assert (len(harness.deliveries[0]), harness.list_states()) == (1, ["acked"])


def test_publish_rejects_unknown_corrects():
    async def run_steps(harness):
        with pytest.raises(ValueError, match="no message 0"):
            harness.bus.publish("job", 1, corrects=0)

    assert run_script(run_steps).events == []
