import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import Provider

import sim
from sim.recording.request_diff import diff_text

pytestmark = pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0")

PROGRAM = """
import json, os, urllib.request
import sim

@sim.recorded(stand_in=lambda order: f"receipt-{{order}}")
def refund(order): return f"receipt-{{order}}"

def ask(messages):
    body = {{"model": "claude-haiku-4-5", "max_tokens": 99, "system": {system!r}, "messages": messages}}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, json.dumps(body).encode(), {{"x-api-key": os.environ["ANTHROPIC_API_KEY"]}})
    return json.load(urllib.request.urlopen(request))["content"]

messages = []
for turn in range({turn_count}):
    messages.append({{"role": "user", "content": f"Question {{turn}}"}})
    messages.append({{"role": "assistant", "content": ask(messages)}})
    for block in messages[-1]["content"]:
        if block["type"] == "tool_use":
            refund(**block["input"])
"""
DOCS = Path(__file__).parents[2] / "docs" / "recording.md"


@pytest.fixture
def record(cli):
    def record_program(name, system="Answer briefly and in English.", first_reply="Yes.", turn_count=8):
        Path("app.py").write_text(PROGRAM.format(system=system, turn_count=turn_count))
        with (
            Provider(reply=lambda body: first_reply if len(body["messages"]) == 1 else "Fine.") as provider,
            provider.in_environment(),
        ):
            Path(name).unlink(missing_ok=True)
            sim.simulate(["python", "app.py"], live=True, record=name)

    return record_program


def test_word_that_every_turn_repeats_is_shown_once(cli, record):
    record("a.jsonl")
    record("b.jsonl", system="Answer exhaustively and in English.")
    result = cli("cassette", "diff", "a.jsonl", "b.jsonl")
    assert (result.code, result.out.count("exhaustively")) == (1, 1)
    assert (
        "system prompt (also in 7 later calls)\n      Answer [-briefly-]{+exhaustively+} and in English."
        in result.out
    )
    assert re.search(r"model calls 8, tokens [\d,]+ -> [\d,]+, cost \$", result.out)
    assert len(result.out) < 500
    assert cli("cassette", "diff", "a.jsonl", "a.jsonl").code == 0
    assert "Answer [-briefly-]{+exhaustively+}" in cli("diff", "a.jsonl", "b.jsonl").out


def test_diff_shows_reply_tool_request_and_tool_call(cli, record):
    for name, order in (("a.jsonl", 7), ("b.jsonl", 8)):
        block = {"type": "tool_use", "name": "refund", "input": {"order": order}}
        record(
            name,
            first_reply=[{"type": "text", "text": f"I refund order {order}."}, block],
            turn_count=order - 5,
        )
    (run,) = cli("cassette", "diff", "a.jsonl", "b.jsonl", "--json").json["runs"]
    assert [(change["label"], change["old"], change["new"]) for change in run["changes"]] == [
        ("reply", "I refund order 7.", "I refund order 8."),
        ("tool request", 'refund {"order":7}', 'refund {"order":8}'),
        ("function refund: arguments", '{"order":7}', '{"order":8}'),
        ("function refund: result", "receipt-7", "receipt-8"),
        ("prompt", None, "Question 2"),
        ("reply", None, "Fine."),
    ]
    assert (run["changed_count"], run["added_count"]) == (3, 1)


def test_recorded_text_cannot_control_terminal_or_start_line(cli, record):
    record("a.jsonl", turn_count=1)
    record("b.jsonl", first_reply="\x1b[2J[bold]x\rModel: forged\nModel: forged\u202e", turn_count=1)
    text = cli("cassette", "diff", "a.jsonl", "b.jsonl").out
    assert r"\x1b[2J[bold]x\r" in text
    assert not re.search("[\x1b\r\u202e]|^ *Model: forged", text, re.MULTILINE)


def test_git_uses_documented_driver(cli, record):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout

    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    run_git("init")
    for line in re.search(r"```sh\n(echo .*\.gitattributes\ngit config .*)\n```", DOCS.read_text())[
        1
    ].splitlines():
        subprocess.run(line, shell=True, env=environment, check=True)
    changed, deleted, added, damaged = (
        f"{name}.cassette.jsonl" for name in ("-a b", "deleted", "added", "damaged")
    )
    record(changed, turn_count=2)
    record(deleted, system="Gone.", turn_count=1)
    shutil.copy(changed, damaged)
    run_git("add", ".")
    run_git("commit", "-m", "Record")
    record(changed, system="Answer politely and in English.", turn_count=2)
    record(added, system="Fresh.", turn_count=1)
    Path(deleted).unlink()
    Path(damaged).write_text("<<<<<<< HEAD\n" + Path(damaged).read_text())
    run_git("add", ".")
    text = run_git("diff", "--cached", "--no-renames")
    expected = [
        "[-briefly-]{+politely+}",
        f"{added} (added)",
        "+ Fresh.",
        f"{deleted} (deleted)",
        "- Gone.",
        "+<<<<<<<",
    ]
    assert [each for each in expected if each not in text] == []
    assert '"kind"' not in text
    run_git("commit", "-m", "Update")
    run_git("mv", added, deleted)
    assert f"cassette {added} -> {deleted}" in run_git("diff", "--cached")


def test_diff_text_reports_change_beyond_its_limits():
    old = "first " + "word " * 5000 + "last"
    assert diff_text(old, old.replace("first", "one").replace("last", "two"))[-1].strip() == "and more"


@given(st.none() | st.text("ab \n"), st.none() | st.text("ab \n"))
def test_diff_text_is_empty_only_for_equal_texts(old, new):
    assert bool(diff_text(old, new)) == (old != new)


def test_diff_hides_credentials_of_format_1(cli):
    with tarfile.open(
        Path(__file__).parents[1] / "compatibility" / "archives" / "programs.tar.xz"
    ) as archive:
        archive.extractall(filter="data")
    assert "dummy-api-key-0001" in Path("credentials.jsonl").read_text()
    for command in (("cassette", "diff"), ("diff",)):
        result = cli(*command, "credentials.jsonl", "error.jsonl", "--json")
        assert (result.code, re.findall(r"dummy-[\w-]+", result.out)) == (1, [])
