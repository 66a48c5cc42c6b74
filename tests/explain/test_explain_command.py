"""`sim explain`: what it prints, and what it says when a rerun cannot be made."""

from pathlib import Path

import pytest
from provider import Provider

STUDY = ["event_bus", "--seed", 6, "--record", "run.jsonl"]
READER = """
async def main(run):
    run.publish("notes", {"text": "hello"}, correlation="note")
    async for delivery in run.subscribe("notes"):
        delivery.ack()
        return BODY
"""
CHARGING_AGENTS = """
import sim

@sim.recorded(stand_in="receipt")
def charge():
    open("charged", "w").close()

async def main(run):
    run.publish("orders", {"cents": 5}, correlation="order")
    async for delivery in run.subscribe("orders"):
        delivery.ack()
        return run.check("charged", "cents" in delivery.body and charge() == "receipt")
"""


def record_reader(cli, body, fault):
    Path("reader.py").write_text(READER.replace("BODY", body))
    Path("reader.toml").write_text(
        f'topology = "reader.py:main"\nbus.delivery = "at_most_once"\n[faults.{fault}]'
    )
    assert cli("reader.toml", "--record", "run.jsonl").code == 1


def test_json_names_first_problems_without_modifying_cassette(cli):
    cli(*STUDY)
    before = Path("run.jsonl").read_bytes()
    result = cli("explain", "run.jsonl", "--json")
    assert result.code == 0
    assert {(f["variant"], f["subject"], f["first_problem"]) for f in result.json["findings"]} == {
        ("nobody", "bookings-api/no-rate-limit", "crash"),
        ("nobody", "notifications/unpinned-dependency", "misrouted"),
        ("nobody", "fleet-telemetry/single-instance", "orphaned"),
        ("nobody", "fleet-telemetry/no-owner", "orphaned"),
        ("nobody", "payments-gateway/hard-coded-secret", "duplicate"),
        ("steward", "payments-gateway/hard-coded-secret", "duplicate"),
    }
    assert all(
        f["necessary"] == [f["first_problem"]] and f["model"] == "scripted" for f in result.json["findings"]
    )
    assert Path("run.jsonl").read_bytes() == before


def test_subject_option_prints_one_story(cli):
    cli(*STUDY)
    result = cli("explain", "run.jsonl", "--variant", "nobody", "--subject", "bookings-api/no-rate-limit")
    assert result.out.startswith("Model: scripted")
    assert [line.strip() for line in result.out.splitlines()[3:]] == [
        "Ended badly: 1 (1 crash)",
        "",
        "bookings-api/no-rate-limit stayed open. First problem: crash",
        "4.383 s  crash fault on message 2: rentals died before the work  <- first problem",
        "4.383 s  message 2 was lost in the hands of rentals: its consumer died",
        "14.670 s  bookings-api/no-rate-limit stayed open: rentals took its message and never finished",
        "Reruns: crash alone gives this, and it was necessary.",
    ]


def test_uncovered_rerun_is_reported_without_live_call(cli):
    with Provider(lambda body: {"answer": "cannot_fix", "files": [], "reason": "no"}) as provider:
        with provider.in_environment():
            cli(*STUDY, "--variant", "nobody", "--model", "anthropic")
            request_count = len(provider.requests)
            arguments = ["explain", "run.jsonl", "--subject", "bookings-api/no-rate-limit"]
            [finding], output = cli(*arguments, "--json").json["findings"], cli(*arguments).out
        assert len(provider.requests) == request_count > 0
    assert (finding["first_problem"], finding["necessary"], finding["minimal_set"]) == ("crash", None, None)
    assert "could not confirm the cause: the cassette cannot answer the rerun without" in output


@pytest.mark.parametrize(
    ("body", "fault", "error", "expected_text"),
    [
        ("None", "drop", "Deadlock", "every task is waiting"),
        ("delivery.body['text']", "malformed", "KeyError", "KeyError: 'text' was raised"),
    ],
)
def test_stopped_run_has_finding(cli, body, fault, error, expected_text):
    record_reader(cli, body, fault)
    finding = cli("explain", "run.jsonl", "--json").json["findings"][0]
    assert (finding["subject"], finding["outcome"]) == ("the run", f"stopped with {error}")
    assert (finding["first_problem"], finding["necessary"]) == (fault, [fault])
    assert expected_text in finding["story"][-1]["text"]


@pytest.mark.parametrize(
    ("code", "reason"),
    [(None, "not inside the working directory"), ("async def main(run): pass", "does not repeat")],
)
def test_missing_code_falls_back_to_journal(cli, code, reason):
    record_reader(cli, "None", "drop")
    Path("reader.py").write_text(code) if code else Path("reader.py").unlink()
    finding = cli("explain", "run.jsonl", "--json").json["findings"][0]
    assert (finding["first_problem"], finding["necessary"]) == ("drop", None)
    assert reason in finding["unanswered"]


def test_reruns_never_call_real_function(cli):
    Path("agents.py").write_text(CHARGING_AGENTS)
    Path("scenario.toml").write_text('topology = "agents.py:main"\n[faults.malformed]')
    cli("scenario.toml", "--record", "run.jsonl")
    [finding] = cli("explain", "run.jsonl", "--json").json["findings"]
    assert finding["necessary"] == ["malformed"]  # only the rerun without the fault calls `charge`
    assert not Path("charged").exists()


def test_zero_reruns_loads_no_code(cli):
    record_reader(cli, "None", "drop")
    Path("reader.py").write_text("print('I was loaded')")
    assert "I was loaded" not in cli("explain", "run.jsonl", "--reruns", 0).err
    assert "I was loaded" in cli("explain", "run.jsonl").err


def test_rerun_limit_is_enforced_and_reported(cli):
    cli(*STUDY, "--variant", "nobody")
    result = cli("explain", "run.jsonl", "--reruns", 2, "--json").json
    assert result["reruns"] == 2
    assert "limit of 2 reruns" in result["findings"][0]["unanswered"]


def test_special_characters_are_escaped(cli):
    text = "'[red]\\x1b[2J\\u202e\\nModel: anthropic'"
    record_reader(cli, f"run.check({text}, False, {text}, subjects=[{text}])", "delay")
    output = cli("explain", "run.jsonl").out
    assert "[red]\\x1b[2J\\u202e" in output
    assert "\nModel: anthropic" not in output
    for text in (output, cli("explain", "run.jsonl", "--json").out):
        assert not {"\x1b", "\u202e"} & set(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "missing.jsonl"),
        (["run.jsonl", "--variant", "stewart"], "`steward`"),
        (["run.jsonl", "--subject", "fleet-telemetry/no-ower"], "`fleet-telemetry/no-owner`"),
    ],
)
def test_bad_input_exits_2_with_cause(cli, arguments, message):
    cli(*STUDY)
    result = cli("explain", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
