import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from http_server import HttpServer
from provider import Provider, Rejection

from sim.recording.cassette import Cassette

SCENARIO = """
topology = "agents.py:main"
greeting = "hello"
[roles.writer]
prompt = "Answer {style}."
[roles.editor]
prompt = "Edit the text."
"""
AGENTS = """
async def main(run, settings):
    for topic in ("tea", "coffee"):
        await run.ask("writer", f"{settings['greeting']} {topic}", str)
        await run.ask("editor", topic, str)
    run.check("holds", True)
"""
PROGRAM = """
import json, os, sys, urllib.request

def post(url, body):
    headers = {"content-type": "application/json", "x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))

url = os.environ.get("ANTHROPIC_BASE_URL", "http://127.0.0.1:9") + "/v1/messages"
messages = []
for question in sys.stdin.read().split():
    messages.append({"role": "user", "content": question})
    body = {"model": "claude-haiku-4-5", "max_tokens": 99, "system": "Answer briefly.", "messages": messages}
    messages.append({"role": "assistant", "content": post(url, body)["content"]})
"""


@pytest.fixture
def provider():
    with Provider(reply=lambda body: '"Fine."') as server, server.in_environment():
        yield server


def edit_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def write_project():
    Path("scenario.toml").write_text(SCENARIO.format(style="briefly"))
    Path("agents.py").write_text(AGENTS)


@pytest.fixture
def project(cli, provider, path):
    write_project()
    assert cli("scenario.toml", "--live", "--record", path, "--set", "greeting=hi").code == 0
    provider.requests.clear()
    edit_file("scenario.toml", "briefly", "politely")


def list_system_prompts(path):
    requests = (call.request for call in Cassette.open(path).iter_calls())
    return sorted(request["system"].partition(".")[0] for request in requests if "system" in request)


def test_update_sends_only_changed_calls_and_drops_superseded(cli, project, provider, path):
    result = cli("cassette", "update", path, "--live")
    assert result.code == 0, result.err
    assert "Expecting 2 live model calls (about $" in result.out
    assert "Dropped 1 superseded run and 2 calls" in result.out
    assert all("hi " in str(body["messages"]) for body in provider.requests)  # the recorded --set
    assert len(provider.requests) == 2
    assert list_system_prompts(path) == ["Answer politely"] * 2 + ["Edit the text"] * 2
    assert "1 of 1 runs match" in cli("replay", path).out
    content = path.read_bytes()
    assert "seed 0: unchanged" in cli("cassette", "update", path, "--live").out
    assert (path.read_bytes(), len(provider.requests)) == (content, 2)


@pytest.mark.parametrize(("options", "expected_code"), [((), 1), (("--live", "--dry-run"), 0)])
def test_update_without_live_never_scripts_real_recording(
    cli, project, provider, path, options, expected_code
):
    content = path.read_bytes()
    result = cli("cassette", "update", path, *options)
    assert (result.code, path.read_bytes(), provider.requests) == (expected_code, content, [])
    assert "Expecting 2 live model calls" in result.out


def test_update_needs_no_live_option_if_no_call_is_missing(cli, project, provider, path):
    edit_file("scenario.toml", "politely", "briefly")
    edit_file("agents.py", '"holds"', '"renamed"')
    assert "seed 0: updated" in cli("cassette", "update", path).out
    assert (cli("replay", path).code, provider.requests) == (0, [])


def test_update_of_scripted_cassette_refuses_live(cli, provider, path):
    write_project()
    cli("scenario.toml", "--record", path)
    edit_file("scenario.toml", "briefly", "politely")
    assert (cli("cassette", "update", path, "--live").code, provider.requests) == (2, [])
    assert "Expecting 2 scripted model calls" in cli("cassette", "update", path).out
    assert list_system_prompts(path) == ["Answer politely"] * 2 + ["Edit the text"] * 2


def test_update_obeys_cap_and_does_not_store_it(cli, project, provider, path):
    result = cli("cassette", "update", path, "--live", "--set", "budget.dollars=0.0001")
    assert (result.code, provider.requests) == (3, [])
    assert "The cap is $0.0001" in result.out
    assert cli("cassette", "update", path, "--live", "--set", "budget.dollars=77").code == 0
    ((_, run),) = Cassette.open(path).iter_runs()
    assert (json.loads(bytes(run.scenario))["budget"].get("dollars"), run.overrides) == (
        None,
        [{"greeting": "hi"}],
    )


def test_update_resumes_after_provider_failure(cli, project, provider, path):
    provider.reply = lambda body: Rejection(401) if len(provider.requests) == 2 else '"Fine."'
    assert cli("cassette", "update", path, "--live").code == 3
    assert cli("replay", path).code == 0
    assert "Expecting 1 live model call " in cli("cassette", "update", path, "--live").out
    assert (len(provider.requests), len(Cassette.open(path))) == (3, 4)


@pytest.mark.parametrize("statement", ["1 / 0", 'run.check("holds", False)'])
def test_failed_run_keeps_old_recording_and_paid_calls(cli, project, provider, path, statement):
    edit_file("agents.py", 'run.check("holds", True)', statement)
    assert cli("cassette", "update", path, "--live").code == 1
    assert len(Cassette.open(path)) == 6
    assert cli("cassette", "update", path, "--live", "--accept-failures").code == 0
    assert (len(provider.requests), len(Cassette.open(path)), cli("replay", path).code) == (2, 4, 0)


def test_interrupted_update_keeps_call_in_progress(cli, project, provider, path):
    has_arrived = threading.Event()
    provider.latency = lambda body: has_arrived.set() or 0.5
    arguments = [sys.executable, "-m", "sim", "cassette", "update", path, "--live"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert has_arrived.wait(120)
        process.send_signal(signal.SIGTERM)
        assert b"Expecting 2 live model calls" in process.stdout.read()
    provider.latency = 0
    assert (process.returncode, cli("replay", path).code) == (130, 0)
    assert cli("cassette", "update", path, "--live").code == 0
    assert (len(provider.requests), len(Cassette.open(path))) == (2, 4)


@pytest.mark.parametrize(
    "target", [("--", "python", "app.py"), ("services.toml",)], ids=["command", "services"]
)
def test_update_repeats_program_with_its_input(cli, provider, path, target):
    Path("app.py").write_text(PROGRAM)
    Path("services.toml").write_text('[services.main]\ncommand = ["python", "app.py"]\n')
    arguments = [sys.executable, "-m", "sim", "run", "--live", "--record", path, *target]
    subprocess.run(arguments, input=b"one two three", check=True, capture_output=True)
    edit_file("app.py", "briefly", "politely")
    assert "Expecting 3 live model calls" in cli("cassette", "update", path, "--live").out
    assert (len(provider.requests), list_system_prompts(path)) == (6, ["Answer politely"] * 3)
    assert cli("replay", path).code == 0


def test_update_sends_effect_only_with_effects_real(cli, path):
    server = HttpServer()
    Path("app.py").write_text(
        f"import urllib.request\nurllib.request.urlopen('{server.url}/orders', b'one').read()"
    )
    cli("run", "--record", path, "--", "python", "app.py")
    edit_file("app.py", "one", "two")
    result = cli("cassette", "update", path)
    assert (result.code, server.order_count) == (1, 1)
    assert "1 new effect, which will miss" in result.out
    assert (cli("cassette", "update", path, "--effects", "real").code, server.order_count) == (0, 2)
    server.stop()
    assert cli("replay", path).code == 0


@pytest.mark.parametrize("options", [(), ("--scenario", "scenario.toml")])
def test_update_of_format_1_takes_prompts_from_scenario_file(cli, path, options):
    path.write_bytes((Path(__file__).parents[2] / "replays" / "event_bus_seed6.jsonl").read_bytes())
    assert json.loads(path.read_text().partition("\n")[0])["format"] == 1
    variants = [run["variant"] for run in cli("replay", path, "--json").json["runs"]]
    Path("scenario.toml").write_text(
        'extends = "event_bus"\nname = "event_bus"\nroles.consumer.prompt = "Fix it."\n'
    )
    assert cli("cassette", "update", path, *options).code == 0
    prompts = list_system_prompts(path)
    assert "Fix it" in prompts
    assert "You look after one team's services" not in prompts
    replay = cli("replay", path, "--json")
    assert (replay.code, [run["variant"] for run in replay.json["runs"]]) == (0, variants)


def test_update_refuses_override_that_merges_runs(cli, project, provider, path):
    edit_file("scenario.toml", "politely", "briefly")
    assert "Recorded 2 live calls" in cli("scenario.toml", "--live", "--record", path).err
    content = path.read_bytes()
    result = cli("cassette", "update", path, "--live", "--set", "greeting=hey")
    assert (result.code, path.read_bytes()) == (2, content)
    assert "merge 2 different runs into 1" in result.err
