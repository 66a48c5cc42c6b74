import json
import random
from pathlib import Path

import pytest
from provider import KEY, Provider

ROOT = Path(__file__).parents[2]


def write_project(directory, code, scenario=""):
    directory.mkdir(exist_ok=True)
    (directory / "agents.py").write_text(code)
    (directory / "s.toml").write_text(f'topology = "agents.py:main"\n{scenario}')


def get_digests(result):
    return [run["digest"] for run in result.json["runs"]]


def test_run_prints_results_faults_and_next_step(cli):
    result = cli(ROOT / "scenarios/event_bus.toml", "--seed", 6)
    assert (result.code, result.err) == (0, "")
    for expected in (
        "7 of 11",
        "11 of 11",
        "scripted",
        "processed twice",
        "no team subscribes",
        "$0.0",
        "Next:",
    ):
        assert expected in result.out
    assert len(result.out.splitlines()) <= 40


def test_json_has_contract_fields(cli):
    (run,) = cli("event_bus", "--seed", 6, "--variant", "platform", "--json").json["runs"]
    assert (run["scenario"], run["variant"], run["seed"], run["model"]) == (
        "event_bus",
        "platform",
        6,
        "scripted",
    )
    assert (run["model_calls"], run["live_calls"], run["metrics"]["fixed"]) == (13, 0, 11)
    assert [fault["kind"] for fault in run["faults"]] == [
        "malformed",
        "misrouted",
        "crash",
        "duplicate",
        "orphaned",
    ]


def test_digest_is_equal_across_processes(cli, command):
    here = get_digests(cli("event_bus", "--seed", 3, "--json"))
    assert get_digests(command("event_bus", "--seed", 3, "--json", PYTHONHASHSEED="1")) == here
    assert get_digests(command("event_bus", "--seed", 3, "--json", cwd=ROOT, PYTHONHASHSEED="2")) == here
    assert get_digests(cli("event_bus", "--seed", 4, "--json")) != here


@pytest.mark.parametrize("cassette", sorted((ROOT / "replays").glob("*.jsonl")), ids=lambda path: path.name)
def test_shipped_cassette_replays(cli, cassette):
    result = cli("replay", cassette)
    assert (result.code, result.err) == (0, "")


def test_second_recording_appends_nothing(cli, tmp_path):
    first = cli("event_bus", "--record", "run.jsonl", "--json")
    before = (tmp_path / "run.jsonl").read_bytes()
    assert get_digests(cli("event_bus", "--record", "run.jsonl", "--json")) == get_digests(first)
    assert (tmp_path / "run.jsonl").read_bytes() == before
    assert get_digests(cli("event_bus", "--cassette", "run.jsonl", "--json")) == get_digests(first)
    assert str(tmp_path).encode() not in before and str(ROOT).encode() not in before


def test_live_run_records_by_default_and_replays(cli, tmp_path):
    generator = random.Random(1)

    def choose_reply(body):
        return generator.choice(
            ["no JSON", {"answer": "not_mine", "files": [], "reason": ""}, {"actions": []}]
        )

    with (
        Provider(choose_reply, latency=lambda body: generator.random() / 50) as provider,
        provider.in_environment(),
    ):
        live = cli("event_bus", "--model", "anthropic", "--set", "faults.crash.when=during_call", "--json")
    assert sum(run["live_calls"] for run in live.json["runs"]) == len(provider.requests) > 0
    replayed = cli("replay", "event_bus.cassette.jsonl", "--json")
    assert (replayed.code, get_digests(replayed)) == (0, get_digests(live))
    assert {(run["model"], run["live_calls"]) for run in replayed.json["runs"]} == {("custom", 0)}
    assert KEY not in (tmp_path / "event_bus.cassette.jsonl").read_text() + live.out + live.err


def test_edited_prompt_misses_with_word_diff(cli):
    cli("refunds", "--record", "run.jsonl")
    result = cli("refunds", "--cassette", "run.jsonl", "--set", "roles.triage.prompt=Read the angry ticket.")
    assert result.code == 1 and "triage" in result.err and "angry" in result.err


def test_replay_names_changed_code_and_first_difference(cli, tmp_path):
    write_project(tmp_path / "desk", "async def main(run):\n    run.metric('x', 1)\n")
    cli("desk/s.toml", "--record", "run.jsonl")
    assert cli("replay", "run.jsonl").code == 0
    write_project(tmp_path / "desk", "async def main(run):\n    run.metric('x', 2)\n")
    result = cli("replay", "run.jsonl")
    assert result.code == 1
    assert (
        "desk/agents.py has changed" in result.err and "event 0" in result.err and '"value":2' in result.err
    )


def test_replay_loads_code_only_from_working_directory(cli, tmp_path, monkeypatch):
    write_project(tmp_path, "async def main(run): pass\n")
    cli("s.toml", "--record", "run.jsonl")
    write_project(tmp_path, "raise SystemExit('was loaded')\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    result = cli("replay", "../run.jsonl")
    assert result.code == 2 and "not inside the working directory" in result.err


def test_hash_seed_is_pinned_for_user_code(command, tmp_path):
    write_project(tmp_path, "async def main(run):\n    run.note('order', of=list(set('abcdefghij')))\n")
    assert len({get_digests(command("s.toml", "--json", PYTHONHASHSEED=seed))[0] for seed in ("1", "2")}) == 1


def test_verify_reports_nondeterminism(command, tmp_path):
    write_project(tmp_path, "import random\nasync def main(run):\n    run.metric('x', random.random())\n")
    assert command("s.toml", "--verify").code == 0
    write_project(tmp_path, "import os\nasync def main(run):\n    run.metric('pid', os.getpid())\n")
    result = command("s.toml", "--verify")
    assert result.code == 1 and "event 0" in result.err and "pid" in result.err


def test_traceback_shows_only_user_frames(cli, tmp_path):
    write_project(tmp_path, "async def main(run):\n    1 / 0\n")
    result = cli("s.toml")
    assert result.code == 1 and 'agents.py", line 2' in result.err and "ZeroDivisionError" in result.err
    assert str(ROOT) not in result.err


def test_user_output_is_not_in_json(cli, tmp_path):
    write_project(tmp_path, "print('importing')\nasync def main(run):\n    print('running')\n")
    result = cli("s.toml", "--json")
    assert json.loads(result.out)["runs"][0]["variant"] == "default" and "running" in result.err


def test_terminal_output_escapes_controls(cli, tmp_path):
    write_project(tmp_path, "async def main(run):\n    run.check('[red]x', False, '\\x1b[2J[/bold]')\n")
    result = cli("s.toml")
    assert (
        result.code == 1
        and "\x1b" not in result.out
        and "[red]x" in result.out
        and "\\x1b[2J[/bold]" in result.out
    )


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        (
            "faults.crash.agent=Rentals",
            "its agent `Rentals` matches nothing. Did you mean `rentals`?",
        ),
        ("faults.drop.target=risks.pricing", "Did you mean `risks.pricing-engine`?"),
        ("faults.overloaded.role=consumers", "Did you mean `consumer`?"),
        ("faults.candidates.sender=SCANNER", "Did you mean `scanner`?"),
    ],
)
def test_unmatched_fault_selector_is_reported(cli, setting, hint):
    assert hint in cli("event_bus", "--set", setting).err


def test_selector_matching_one_variant_is_not_reported(cli):
    assert cli("event_bus", "--set", "faults.overloaded.agent=owner").err == ""
