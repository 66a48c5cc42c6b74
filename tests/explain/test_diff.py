"""`sim diff`: the first difference between two runs, and the differences in their results."""

from pathlib import Path

import pytest

import sim
from sim.codec import encode


def group_by_name(rows):
    return {row["name"]: (row["a"], row["b"]) for row in rows}


def test_equal_runs_exit_0_in_any_order(cli):
    cli("refunds", "--record", "a.jsonl")
    cli("refunds", "--variant", "idempotent", "--variant", "naive", "--record", "b.jsonl")
    result = cli("diff", "a.jsonl", "b.jsonl")
    assert result.code == 0
    assert result.out.count("The same, event for event") == 2


def test_first_difference_is_first_unequal_event(cli):
    a = sim.simulate("refunds", variant="naive", faults="none", record="a.jsonl")
    b = sim.simulate("refunds", variant="naive", record="b.jsonl")
    result = cli("diff", "a.jsonl", "b.jsonl", "--json")
    [pair] = result.json["pairs"]
    index = pair["first_difference"]["event"]
    assert result.code == 1
    assert encode(a.events[:index]) == encode(b.events[:index])
    assert "crash fault" in pair["first_difference"]["b"]
    assert list(group_by_name(pair["inputs"])) == ["faults.crash"]
    assert group_by_name(pair["outcomes"])["check refunded_at_most_once"] == ("holds", "fails")


def test_two_variants_in_one_file(cli):
    runs = cli("event_bus", "--seed", 6, "--record", "run.jsonl", "--json").json["runs"]
    arguments = ["diff", "run.jsonl", "--variant", "steward", "--variant", "platform"]
    [pair] = cli(*arguments, "--json").json["pairs"]
    assert "failed validation" in pair["first_difference"]["b"]
    assert group_by_name(pair["outcomes"])["metric processed_twice"] == (1, 0)
    for cost in ("tokens", "cost", "model_calls"):
        assert group_by_name(pair["costs"])[cost] == (runs[1][cost], runs[2][cost])
    output = cli(*arguments)
    assert output.code == 1
    assert "Model: scripted" in output.out


def test_events_with_equal_text_show_differing_field(cli):
    cli("refunds", "--record", "run.jsonl")
    assert "body.transfer" in cli("diff", "run.jsonl").out


def test_unpaired_run_is_difference(cli):
    cli("refunds", "--record", "a.jsonl")
    cli("refunds", "--variant", "naive", "--record", "b.jsonl")
    result = cli("diff", "a.jsonl", "b.jsonl")
    assert result.code == 1
    assert "Only in A: refunds, idempotent" in result.out
    assert cli("diff", "a.jsonl", "b.jsonl", "--variant", "naive").code == 0


def record_program(cli, name, line):
    Path(f"{name}.py").write_text(f"import asyncio\nasync def main(run):\n    {line}\n")
    Path("own.toml").write_text(f'topology = "{name}.py:main"')
    cli("own.toml", "--record", f"{name}.jsonl")


@pytest.mark.parametrize("other", ["pass", "await asyncio.Future()"])
def test_different_errors_are_difference(cli, other):
    record_program(cli, "a", "raise KeyError")
    record_program(cli, "b", other)
    result = cli("diff", "a.jsonl", "b.jsonl")
    assert result.code == 1
    assert "KeyError" in result.out


def test_special_characters_are_escaped(cli):
    record_program(cli, "a", "run.verdict('[red]\\x1b[2J', True, '[/x]\\x1b[1m\\nModel: anthropic')")
    record_program(cli, "b", "pass")
    output = cli("diff", "a.jsonl", "b.jsonl").out
    assert "[red]\\x1b[2J" in output
    assert "\x1b" not in output
    assert "\nModel: anthropic" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--variant X --variant Y"),
        (["--variant", "nobody"] * 3, "two sides"),
        (["none.jsonl"], "none.jsonl"),
    ],
)
def test_bad_input_exits_2_with_cause(cli, arguments, message):
    cli("event_bus", "--record", "run.jsonl")
    result = cli("diff", "run.jsonl", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
