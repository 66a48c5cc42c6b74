"""A cassette replays from another checkout, and under other tracing variables."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import Provider

import sim
from sim.recording.call import KeyedRequest, Request
from sim.recording.directories import TextReplacer
from sim.recording.relocation import relocate_call

pytestmark = pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0")

PROGRAM = """
import json, subprocess, sys, urllib.request
from pathlib import Path
import anthropic, sim

@sim.recorded
def find_file(directory: str) -> str:
    return f"{directory}/data.txt"

def ask(text):
    request = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": [{"role": "user", "content": text}]}
    with anthropic.Anthropic().messages.stream(**request) as stream:
        return stream.get_final_message().content[0].input["path"]

path = ask(find_file(str(Path.cwd())))
path = ask(subprocess.run(["echo", path], capture_output=True, text=True).stdout.strip())
body = json.dumps({"model": "echo", "messages": [{"content": path}]}).encode()
request = urllib.request.Request(sys.argv[1], body, {"content-type": "application/json"})
path = json.load(urllib.request.urlopen(request))["content"][0]["input"]["path"]
print(path, Path(path).read_text())
ask(Path("settings.txt").read_text())
"""


def echo_path(body):
    return [{"type": "tool_use", "name": "read", "input": {"path": body["messages"][0]["content"]}}]


def test_paths_in_prompts_arguments_and_replies_follow_checkout(tmp_path, monkeypatch):
    laptop, ci = tmp_path / "laptop", tmp_path / "ci" / "a longer name"
    laptop.mkdir()
    monkeypatch.chdir(laptop)
    for name, text in {"app.py": PROGRAM, "data.txt": "content", "settings.txt": f"{laptop}/fixed"}.items():
        Path(name).write_text(text)
    with Provider(reply=echo_path) as provider, provider.in_environment():
        provider.requires_key = False
        recorded = sim.simulate(["python", "app.py", f"{provider.url}/echo"], live=True, record="calls.jsonl")
    assert recorded.services["main"].stdout == "[directory]/data.txt content\n"
    assert provider.requests[0]["messages"][0]["content"] == f"{laptop}/data.txt"
    ci.parent.mkdir()
    shutil.move(laptop, ci)
    monkeypatch.chdir(ci)
    (replayed,) = sim.replay("calls.jsonl")
    assert replayed.digest == recorded.digest
    assert replayed.calls(sim.ToolRequest)[0].arguments == {"path": f"{ci}/data.txt"}
    assert replayed.calls(sim.ToolCall, "find_file")[0].arguments == {"directory": str(ci)}


def test_diff_shows_no_change_for_other_checkout(cli, monkeypatch):
    for name in ("one", "second"):
        Path(name).mkdir()
        Path(name, "app.py").write_text(
            "import subprocess\nsubprocess.run(['pwd', '-P'], capture_output=True)\n"
        )
        with monkeypatch.context() as patch:
            patch.chdir(name)
            (call,) = sim.simulate(["python", "app.py"], record="calls.jsonl").calls()
        assert call.result["stdout"].endswith(f"/{name}\n")
    (run,) = cli("cassette", "diff", "one/calls.jsonl", "second/calls.jsonl", "--json").json["runs"]
    assert (run["changes"], run["metadata_count"]) == ([], 1)


def test_stand_in_and_scripted_prompt_follow_checkout(cli, tmp_path, monkeypatch):
    Path("one/src").mkdir(parents=True)
    Path("one/scenario.toml").write_text('topology = "src/agents.py:main"\n[roles.reader]\n')
    Path("one/src/agents.py").write_text(
        "import os, sim\n"
        "@sim.recorded(stand_in=lambda path: path)\n"
        "def find_file(path): ...\n"
        "async def main(run):\n"
        "    await run.ask('reader', [find_file(os.getcwd() + '/data'), __file__], str)\n"
    )
    shutil.copytree("one", "second")
    monkeypatch.chdir("one")
    assert cli("scenario.toml", "--record", "../second/calls.jsonl").code == 0
    monkeypatch.chdir("../second")
    assert cli("replay", "calls.jsonl").code == 0


@given(st.lists(st.sampled_from(["/a/b", "/a/bc", "/c", " ", "x"])).map("".join), st.sets(st.integers(0, 40)))
def test_relocated_stream_equals_relocated_text(text, offsets):
    relocator = TextReplacer({"/a/b": "/a/b/longer"})
    chunks = [(1, {"text": text[start:end]}) for start, end in pairwise([0, *sorted(offsets), None])]
    call = KeyedRequest(Request("model", {}), "main", 0, 0).build_call({"text": text}, 1, chunks=chunks)
    relocated = relocate_call(call, relocator)
    assert "".join(event["text"] for _, event in relocated.chunks) == relocated.visible_reply["text"]
    assert relocated.reply == {"text": text}


def test_replacer_matches_only_whole_paths():
    text = json.dumps("/app /app/a\n/app /apple /app.py https://host/app")
    assert TextReplacer({"/app": "P"}).replace(text) == json.dumps("P P/a\nP /apple /app.py https://host/app")


@pytest.mark.parametrize(("recorded", "replayed"), [("true", "false"), ("false", "true")])
def test_replay_is_independent_of_tracing_variables(command, tmp_path, recorded, replayed):
    (tmp_path / "app.py").write_text(
        "import uuid, langsmith\nlangsmith.traceable(str.strip)('a')\nprint(uuid.uuid4())\n"
    )
    variables = {"LANGSMITH_ENDPOINT": "http://127.0.0.1:9", "LANGSMITH_API_KEY": "dummy-key-0123456789"}
    command(
        "run", "--record", "calls.jsonl", "--", "python", "app.py", LANGSMITH_TRACING_V2=recorded, **variables
    )
    result = command("replay", "calls.jsonl", "--json", LANGSMITH_TRACING_V2=replayed, **variables)
    assert (result.code, result.json["runs"][0]["services"]["main"]["exit_code"]) == (0, 0)


def test_replay_names_only_changed_file_of_service_in_subdirectory(cli, path):
    Path("shop").mkdir()
    Path("shop/scenario.toml").write_text('[services.main]\ncommand = ["python", "app.py"]\n')
    Path("shop/app.py").write_text("open('data.txt').read()")
    Path("shop/data.txt").write_text("old")
    cli("shop/scenario.toml", "--record", path)
    Path("shop/data.txt").write_text("new")
    assert cli("replay", path).err == "shop/data.txt has changed since the recording.\n"
