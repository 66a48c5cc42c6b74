"""`sim hunt`: its plans, its commands, its JSON and its exit codes."""

import shlex
import shutil
import tomllib
from pathlib import Path

import hunt_topologies
import pytest

MAIN_TEMPLATE = """
import os, signal

class Settings(sim.Settings):
    abort: bool = False
    api_key: str = ""

async def main(run, settings: Settings):
    {}
"""


@pytest.fixture
def scenario(tmp_path):
    def write(function):
        shutil.copy(hunt_topologies.__file__, tmp_path / "agents.py")
        path = tmp_path / "a shop.toml"
        path.write_text(f'topology = "agents.py:{function}"\n[bus]\ndelivery = "at_most_once"\n')
        return path.name

    return write


def write_project(body, variants=""):
    source = Path(hunt_topologies.__file__).read_text()
    Path("agents.py").write_text(source + MAIN_TEMPLATE.format(body))
    Path("scenario.toml").write_text(
        f'topology = "agents.py:main"\nbus.delivery = "at_most_once"\n{variants}'
    )


def get_run_arguments(failure):
    arguments = shlex.split(failure["command"])
    assert arguments[:3] == ["python", "-m", "sim"]
    return arguments[3:]


@pytest.mark.parametrize(
    "function", ["deduplicate_in_memory", "run_race", "fail_on_seed", "use_special_characters"]
)
def test_command_repeats_failure_in_new_process(cli, command, scenario, function):
    hunt = cli("hunt", scenario(function), "--json")
    [failure] = hunt.json["failures"]
    repeated = command(*get_run_arguments(failure), "--json")
    assert (hunt.code, repeated.code) == (1, 1)
    assert repeated.json["runs"][0]["digest"] == failure["digest"]


def test_command_keeps_time_limit_of_hunt(cli, scenario):
    [failure] = cli("hunt", scenario("poll_for_reply"), "--json").json["failures"]
    repeated = cli(*get_run_arguments(failure), "--record", "run.jsonl")
    assert (repeated.code, failure["error"]) == (1, "TimeLimit")
    assert failure["digest"] in Path("run.jsonl").read_text()


def test_command_keeps_user_settings_for_expected_failures(cli):
    settings = ["--set", "scripted.invalid_rate=0", "--set", "faults.crash.when=during_call"]
    hunt = cli("hunt", "event_bus", "--variant", "nobody", "--draws", 2, "--json", *settings)
    assert hunt.code == 1
    assert {failure["check"] for failure in hunt.json["failures"]} == {"no_silent_loss", "processed_once"}
    for failure in hunt.json["failures"]:
        assert failure["model"] == "scripted"
        assert tomllib.loads(Path(failure["plan"]).read_text()) == failure["faults"]
        assert len(failure["faults"]) == 1
        assert cli(*get_run_arguments(failure), "--json").json["runs"][0]["digest"] == failure["digest"]


def test_passing_hunt_exits_0_and_prints_coverage(cli, scenario):
    result = cli("hunt", scenario("deduplicate_in_database"), "--runs", 60, "--out", "plans")
    assert result.code == 0
    assert "no failure in 60 runs" in result.out
    assert "Never broken: charged_at_most_once" in result.out
    assert "Model: scripted" in result.out
    assert not Path("plans").exists()


def test_starter_fails_until_fixed(cli):
    cli("init", "desk")
    [failure] = cli("hunt", "desk/scenario.toml", "--json").json["failures"]
    assert failure["detail"].endswith("was answered 2 times")
    assert cli("hunt", "desk/scenario.toml", "--set", "skip_sent=true", "--runs", 60).code == 0


def test_plan_never_overwrites_other_file(cli, scenario):
    def get_plan_path():
        return Path(cli("hunt", scenario("wait_for_reply"), "--json").json["failures"][0]["plan"])

    first = get_plan_path()
    assert get_plan_path() == first
    first.write_text("# mine")
    assert get_plan_path() != first
    assert first.read_text() == "# mine"


def test_uncovered_runs_exit_4(cli):
    platform = ["event_bus", "--variant", "platform", "--faults", "none"]
    cli(*platform, "--record", "calls.jsonl")
    before = Path("calls.jsonl").read_bytes()
    options = [*platform, "--cassette", "calls.jsonl", "--kinds", "malformed", "--runs", 40, "--json"]
    [continued] = cli("hunt", *options).json["hunts"]
    assert (continued["not_covered"], continued["continued_by_script"] > 10) == (0, True)
    result = cli("hunt", *options, "--strict-cassette")
    assert (result.code, result.json["failures"], result.json["hunts"][0]["inconclusive"]) == (4, [], True)
    assert result.json["hunts"][0]["not_covered"] > 10
    assert Path("calls.jsonl").read_bytes() == before
    assert cli("hunt", *platform, "--cassette", "calls.jsonl", "--max-faults", 0, "--runs", 10).code == 4
    result = cli("hunt", *platform, "--cassette", "calls.jsonl", "--seed", 1)
    assert (result.code, result.out) == (1, "")


@pytest.mark.parametrize("option", ["--record", "--cassette"])
def test_command_repeats_failure_that_used_stand_in(cli, option):
    write_project("""
    async def charge_orders(run, charges, database):
        async for delivery in run.subscribe("orders"):
            charges[delivery.body["order"]] += charge(delivery.body["order"])
            delivery.ack()
    await run_orders(run, charge_orders)

@sim.recorded(stand_in=1)
def charge(order):
    open("charged", "w").close()
    return 1
""")
    cli("scenario.toml", "--record", "calls.jsonl" if option == "--cassette" else "other.jsonl")
    Path("charged").unlink(missing_ok=True)
    result = cli("hunt", "scenario.toml", option, "calls.jsonl", "--kinds", "duplicate", "--json")
    assert [each["check"] for each in result.json["failures"]] == [
        "charged_at_most_once",
        "no_duplicate_write",
    ]
    for failure in result.json["failures"]:
        repeated = cli(*get_run_arguments(failure), "--json")
        assert (repeated.code, repeated.json["runs"][0]["digest"]) == (1, failure["digest"])
    assert not Path("charged").exists()


def test_inconclusive_hunt_exits_4_with_cause_and_remedy(cli):
    write_project("run.check('solvent', True); {}['missing']")
    result = cli("hunt", "scenario.toml", "--check", "solvent", "--runs", 5)
    assert result.code == 4
    for expected in ("inconclusive", "not judged: 5 runs", "without --check", "KeyError: 'missing'"):
        assert expected in result.out


@pytest.mark.parametrize(
    ("statement", "exit_code"),
    [
        ("signal.raise_signal(signal.SIGINT)", 130),
        ("raise sim.GaveOut('no budget')", 3),
        ("raise sim.BadInput('bad')", 2),
    ],
)
def test_abort_keeps_failures_of_earlier_variants(cli, statement, exit_code):
    body = f"await deduplicate_in_memory(run)\n    if settings.abort: {statement}"
    write_project(body, "[variants.first]\n[variants.second]\nabort = true")
    result = cli("hunt", "scenario.toml", "--json")
    [failure] = result.json["failures"]
    assert result.code == exit_code
    assert [hunt["aborted"] is None for hunt in result.json["hunts"]] == [True, False]
    assert cli(*get_run_arguments(failure), "--json").json["runs"][0]["digest"] == failure["digest"]
    assert failure["command"] in cli("hunt", "scenario.toml").out


def test_unwritable_plan_is_inlined_in_command(cli, scenario):
    Path("plans").symlink_to("missing")
    [failure] = cli("hunt", scenario("deduplicate_in_memory"), "--out", "plans", "--json").json["failures"]
    assert failure["plan"] is None
    assert cli(*get_run_arguments(failure), "--json").json["runs"][0]["digest"] == failure["digest"]


@pytest.mark.parametrize("options", [[], ["--json"], ["--check", "absent"]])
def test_output_contains_no_credential(cli, monkeypatch, options):
    monkeypatch.setenv("SHOP_API_KEY", "dummy-0123-environment")
    write_project("raise ValueError(os.environ['SHOP_API_KEY'], settings.api_key)")
    result = cli("hunt", "scenario.toml", "--set", "api_key=dummy-0123-setting", "--runs", 2, *options)
    assert "ValueError" in result.out
    assert "dummy-0123" not in result.out + result.err


def test_plan_replaces_credential_in_target_with_wildcard(cli, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "dummy-0123-environment")
    write_project("ORDERS[1] += os.environ['SHOP_API_KEY']; await read_unvalidated_body(run)")
    source = (
        Path("agents.py")
        .read_text()
        .replace("charges[order] <= 1", "order[:7] != 'order-2' or charges[order] <= 1")
    )
    Path("agents.py").write_text(source)
    arguments = ["hunt", "scenario.toml", "--kinds", "duplicate", "--runs", 40]
    [failure] = cli(*arguments, "--json").json["failures"]
    assert failure["faults"]["duplicate"]["target"] == "order-2*"
    assert "dummy-0123" not in Path(failure["plan"]).read_text() + cli(*arguments).out
    assert cli(*get_run_arguments(failure), "--json").json["runs"][0]["digest"] == failure["digest"]


@pytest.mark.parametrize("content", ["", "# [crash]\n"])
def test_empty_plan_file_is_bad_input(cli, content):
    Path("plan.toml").write_text(content)
    result = cli("hunt", "refunds", "--faults", "plan.toml")
    assert result.code == 2
    assert "plan.toml is empty" in result.err


def test_special_characters_are_escaped(cli, scenario):
    result = cli("hunt", scenario("use_special_characters"), "--out", "plans")
    assert "[red]\\x1b[2J" in result.out
    assert "\x1b" not in result.out
    [plan] = Path("plans").glob("*.toml")
    assert list(tomllib.loads(plan.read_text())) == ["duplicate"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kinds", "crsh"], "`crash`"),
        (["--check", "procesed_once", "--runs", 3], "`processed_once`"),
        (["--runs", 0], "1 or more"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_input_exits_2_with_cause(cli, arguments, message):
    result = cli("hunt", "event_bus", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
