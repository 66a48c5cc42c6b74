import asyncio
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from http_server import HttpServer
from mcp import Client, StdioServerParameters

import sim
from sim.exchange.call_log import CallLog
from sim.recording.call import Request

pytestmark = pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0")

PROGRAM = """
import json, urllib.request

tool = {"name": "refund", "input_schema": {"type": "object", "properties": {"order": {"type": "integer"}}}}
body = {"model": "claude-haiku-4-5", "max_tokens": 99, "system": "Be fair.", "tools": [tool],
        "messages": [{"role": "user", "content": "Refund it."}]}
for _ in range(2):
    urllib.request.urlopen("http://127.0.0.1:9/v1/messages", json.dumps(body).encode()).read()
"""
CHECKS = """
import sim

def check_run(run):
    run.check("refund_once", len(run.calls(sim.ToolRequest, "refund")) <= 1)
"""
SCENARIO = '[services.main]\ncommand = ["python", "app.py"]\n[checks]\nfunction = "checks.py:check_run"\n'


@sim.recorded(stand_in=lambda order, api_key: f"receipt-{order}")
async def refund(order: int, api_key: str) -> str:
    raise AssertionError


async def refund_with_retry(run):
    for _ in range(2):
        with suppress(OSError):
            await refund(7, "sk-dummy-0123456789abcdef")
            break
    run.check("refund_once", len(run.calls(sim.ToolCall, "refund")) == 1)


def test_function_call_has_arguments_and_result_without_credential():
    (call,) = sim.simulate(refund_with_retry).calls()
    assert (call.name, call.protocol, call.agent, call.status) == ("refund", "function", "main", "ok")
    assert (call.arguments, call.result) == ({"order": 7, "api_key": "[key]"}, "receipt-7")


@pytest.mark.parametrize(
    ("kind", "expected"), [("connection_refused", ["ok"]), ("reply_lost", ["raised", "ok"])]
)
def test_calls_count_only_attempts_that_reach_host(kind, expected):
    result = sim.simulate(refund_with_retry, faults={"fault": {"kind": kind, "endpoint": "refund"}})
    assert result.faults[0].outcome != "not_hit"
    assert [call.status for call in result.calls()] == expected
    assert result.ok == (len(expected) == 1)


def test_call_in_progress_is_pending():
    async def main(run):
        task = asyncio.create_task(run.ask("writer", "a poem", str))
        await asyncio.sleep(1)
        statuses.extend((call.status, call.end, call.reply) for call in run.calls())
        await task

    statuses = []
    result = sim.simulate(main, overrides={"roles.writer.prompt": "Write."})
    (call,) = result.calls(sim.ModelCall)
    assert statuses == [("pending", None, None)]
    assert (call.status, call.tokens, call.end) == ("end_turn", result.tokens, result.virtual_seconds)
    assert call.cost == pytest.approx(result.cost, abs=1e-6)
    assert "a poem" in call.prompt
    assert call.text


def test_reply_that_arrives_after_timeout_is_billed_but_not_listed():
    async def main(run):
        with suppress(TimeoutError):
            await asyncio.wait_for(run.ask("writer", "a poem", str), 1)
        await asyncio.sleep(60)

    result = sim.simulate(main, overrides={"roles.writer.prompt": "Write."})
    (call,) = result.calls(sim.ModelCall)
    assert (call.reply, call.text) == (None, "")
    assert call.tokens == result.tokens > 0


def test_http_mcp_and_process_calls_are_equal_in_replay(path, tmp_path):
    server = HttpServer()
    arguments = [str(Path(__file__).parents[1] / "tools" / "mcp_server.py"), str(tmp_path / "log"), "stdio"]

    async def main(run):
        async with httpx2.AsyncClient() as client:
            await client.post(f"{server.url}/status/402", json={"order": 7})
        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
            await client.call_tool("charge", {"amount": 5})
        await asyncio.to_thread(subprocess.run, ["echo", "hello"], capture_output=True)

    result = sim.simulate(main, record=path)
    server.stop()
    (http,), (mcp,), (process,) = (
        result.calls(sim.ToolCall, name) for name in ("POST */402", "charge", "echo")
    )
    assert (http.status, http.arguments["json"], http.result) == ("402", {"order": 7}, {"detail": "error"})
    assert (mcp.arguments, mcp.result["content"][0]["text"]) == ({"amount": 5}, "charged 5")
    assert (process.result["stdout"], process.result["exit_code"]) == ("hello\n", 0)
    assert sim.simulate(main, cassette=path).calls() == result.calls()


def test_check_function_of_service_sees_tool_requests(cli, path):
    for name, text in {"app.py": PROGRAM, "checks.py": CHECKS, "scenario.toml": SCENARIO}.items():
        Path(name).write_text(text)
    (run,) = cli("scenario.toml", "--record", path, "--json").json["runs"]
    assert {check["name"] for check in run["checks"] if not check["ok"]} == {"refund_once"}
    (result,) = sim.replay(path)
    assert [request.name for request in result.calls(sim.ToolRequest)] == ["refund", "refund"]
    assert result.calls(sim.ToolCall) == []
    assert result.calls()[0].prompt == "Be fair.\nRefund it."


def test_calls_reject_name_as_kind_and_result_without_content():
    result = sim.simulate(refund_with_retry)
    with pytest.raises(TypeError, match="name comes second"):
        result.calls("refund")
    with pytest.raises(sim.BadInput, match="Repeat the run"):
        sim.RunResult(result.scenario, 0, "scripted", result.events).calls()


def test_log_shares_turns_of_interleaved_conversations():
    log, turn_count, bodies = CallLog(), 100, []
    for length in range(1, turn_count):
        for name in "ab":
            bodies.append(
                {"model": "m", "messages": [{"content": f"{name}{index}" * 500} for index in range(length)]}
            )
            log.add_call(Request("/v1/messages", bodies[-1]), "m", "main", 0)
    assert [call.request for call in log.calls] == bodies
    assert len(pickle.dumps(log.calls)) < len(pickle.dumps(bodies)) / 10
