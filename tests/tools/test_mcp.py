import asyncio
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
from mcp import Client, ClientSession, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from process_harness import forbid_real_processes, mark_fault, record_and_replay, run_sim

import sim
from sim.journal.events import FaultInjected, OutsideCall, RequestSent
from sim.recording.miss import CassetteMiss
from sim.tools.value_faults import MAINTENANCE_PAGE

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
SERVER_PATH = str(Path(__file__).with_name("mcp_server.py"))


class Server:
    def __init__(self, directory, transport):
        self.cassette = directory / "calls.jsonl"
        self._log = directory / "effects.log"
        self._process = None
        arguments = [SERVER_PATH, str(self._log), transport]
        if transport == "stdio":
            self.address = StdioServerParameters(command=sys.executable, args=arguments)
        else:
            self._process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
            self.address = f"http://127.0.0.1:{int(self._process.stdout.readline())}/mcp"

    def get_effects(self):
        return self._log.read_text().splitlines()

    def stop(self):
        if self._process and self._process.poll() is None:
            with self._process:
                self._process.kill()

    def check(self, function):
        return record_and_replay(function, self.cassette, self.stop)


@pytest.fixture
def start_server(tmp_path):
    servers = []

    def create_server(transport):
        servers.append(Server(tmp_path, transport))
        return servers[-1]

    yield create_server
    for server in servers:
        server.stop()


async def call_tool(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
def test_session_replays_without_server(start_server, transport, mode):
    server = start_server(transport)

    async def use_server():
        notifications = []

        async def note_progress(progress, total, message):
            notifications.append((progress, time.monotonic()))

        async def note_log(params):
            notifications.append((params.data, time.monotonic()))

        async with Client(server.address, mode=mode, logging_callback=note_log, log_level="info") as client:
            assert "charge" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
            assert (await client.get_prompt("greet", {"name": "Ada"})).messages[0].content.text == "Greet Ada"
            assert (await client.call_tool("fail")).is_error
            with pytest.raises(MCPError):
                await client.read_resource("shop://missing")
            calls = (call_tool(client, "charge", amount=amount, delay_s=0.1 / amount) for amount in (1, 2))
            assert await asyncio.gather(*calls) == ["charged 1", "charged 2"]
            await client.call_tool("report", progress_callback=note_progress)
            with pytest.raises(MCPError):
                await client.call_tool("charge", {"amount": 3, "delay_s": 60}, read_timeout_seconds=1)
            await client.list_prompts()
            return client.protocol_version, notifications

    async def main(run):  # as an unchanged program runs: a stock loop in a thread
        return await asyncio.to_thread(asyncio.run, use_server())

    version, notifications = server.check(main)
    assert (version >= "2026") == (mode == "auto")
    if transport != "json":
        assert [value for value, _ in notifications] == [1, 2, "almost done"]
    is_cancellable = (transport, mode) != ("json", "auto")  # that server ignores a disconnection
    expected = ["cancelled 3"] * is_cancellable + ["charge 1", "charge 2", "charge 3"]
    assert sorted(server.get_effects()) == expected


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_server_requests_replay_and_reject_other_answers(start_server, transport):
    server = start_server(transport)
    colours = ["blue"]

    async def answer_sampling(context, params):
        await asyncio.sleep(0.01)
        content = types.TextContent(type="text", text=colours[-1])
        return types.CreateMessageResult(role="assistant", content=content, model="test")

    async def answer_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"note": "yes"})

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///shop")])

    async def main(run):
        callbacks = {
            "sampling_callback": answer_sampling,
            "elicitation_callback": answer_elicitation,
            "list_roots_callback": list_roots,
        }
        async with Client(server.address, mode="legacy", **callbacks) as client:
            return await call_tool(client, "ask")

    assert server.check(main) == "blue yes file:///shop"
    colours.append("red")
    with pytest.raises(CassetteMiss, match="other input"):
        sim.simulate(main, cassette=server.cassette)


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_replayed_session_initializes_server_for_new_call(start_server, transport):
    server = start_server(transport)

    def simulate_session(amounts, version, **options):
        async def main(run):
            client_info = types.Implementation(name="test", version=version)
            async with Client(server.address, mode="legacy", client_info=client_info) as client:
                for amount in amounts:
                    assert await call_tool(client, "charge", amount=amount) == f"charged {amount}"

        return sim.simulate(main, **options)

    simulate_session([1], "1.0", record=server.cassette)
    simulate_session([1, 2], "1.1", record=server.cassette)
    server.stop()
    with forbid_real_processes():
        events = simulate_session([2, 1], "1.2", cassette=server.cassette).events
        with pytest.raises(CassetteMiss):
            simulate_session([3], "1.2", cassette=server.cassette)
    assert server.get_effects() == ["charge 1", "charge 2"]
    effects = [event.name for event in events if isinstance(event, RequestSent) and event.is_effect]
    assert effects == ["charge", "charge"]
    assert not re.search("session-(id|1)", server.cassette.read_text())


def test_server_exit_replays(start_server):
    server = start_server("stdio")

    async def main(run):
        async with Client(server.address) as client:
            with pytest.raises(MCPError) as caught:
                await client.call_tool("crash")
        return str(caught.value)

    assert "closed" in server.check(main)


def test_late_handshake_is_recognized(start_server):
    server = start_server("stdio")

    async def main(run):
        async with stdio_client(server.address) as streams, ClientSession(*streams) as session:
            await asyncio.sleep(0.05)
            await session.initialize()
            return await call_tool(session, "charge", amount=1)

    assert server.check(main) == "charged 1"
    assert server.get_effects() == ["charge 1"]


@pytest.mark.parametrize("transport", ["stdio", "json"])
def test_session_repeats_after_fault_without_effects(start_server, transport):
    server = start_server(transport)

    def simulate_session(retried_amounts):
        async def charge_amount(amount):
            async with Client(server.address, mode="legacy") as client:
                assert await call_tool(client, "charge", amount=amount) == f"charged {amount}"

        async def main(run):
            await charge_amount(1)
            for amount in retried_amounts:
                mark_fault()
                await charge_amount(amount)

        return sim.simulate(main, record=server.cassette)

    calls = [event for event in simulate_session([1]).events if isinstance(event, OutsideCall)]
    assert [call.repeat for call in calls if call.name == "charge"] == [False, True]
    with pytest.raises(CassetteMiss):
        simulate_session([2])
    assert server.get_effects() == ["charge 1"]


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_subscription_replays(start_server, transport):
    server = start_server(transport)

    async def main(run):
        async with Client(server.address) as client, client.listen(tools_list_changed=True) as subscription:
            await client.call_tool("announce")
            return type(await anext(subscription)).__name__

    assert server.check(main) == "ToolsListChanged"


def test_server_in_another_language_is_recognized(tmp_path):
    script = """read line; echo 'starting' >&2; echo '{"jsonrpc":"2.0","id":1,"result":{}}'; read line"""

    def simulate_session(request_id, **options):
        async def main(run):
            params = {"protocolVersion": "2024-11-05"}
            request = {"jsonrpc": "2.0", "id": request_id, "method": "initialize", "params": params}
            output = subprocess.check_output(
                ["sh", "-c", script], input=json.dumps(request) + "\n", text=True
            )
            assert json.loads(output) == {"jsonrpc": "2.0", "id": request_id, "result": {}}

        return sim.simulate(main, **options)

    recorded = simulate_session(1, record=tmp_path / "calls.jsonl")
    with forbid_real_processes():
        assert simulate_session("other", cassette=tmp_path / "calls.jsonl").digest == recorded.digest


PROGRAM = """
import asyncio, sys
from mcp import Client, StdioServerParameters

async def main():
    async with Client(%r) as client:
        print((await client.call_tool("charge", {"amount": 5})).content[0].text)

asyncio.run(main())
"""


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_unchanged_program_replays(start_server, tmp_path, transport):
    server = start_server(transport)
    (tmp_path / "app.py").write_text(PROGRAM % (server.address,))
    recorded = run_sim(tmp_path, "run", "--record", "calls.jsonl", "--json", "--", "python", "app.py")
    server.stop()
    assert recorded["services"]["main"]["stdout"] == "charged 5\n"
    assert run_sim(tmp_path, "replay", "calls.jsonl", "--json")["digest"] == recorded["digest"]
    assert server.get_effects() == ["charge 5"]


def test_http_credentials_are_not_stored(start_server):
    server = start_server("json")
    secret = "sk-test-0123456789abcdefghij"

    async def main(run):
        async with httpx2.AsyncClient(headers={"authorization": f"Bearer {secret}"}) as http_client:
            transport = streamable_http_client(f"{server.address}?api_key={secret}", http_client=http_client)
            async with Client(transport, mode="legacy") as client:
                return await call_tool(client, "charge", amount=1)

    assert server.check(main) == "charged 1"
    assert secret not in server.cassette.read_text()


def test_unreachable_http_server_replays_as_error(start_server):
    server = start_server("json")
    server.stop()

    async def main(run):
        with pytest.RaisesGroup(MCPError, flatten_subgroups=True, allow_unwrapped=True):
            async with Client(server.address):
                pass

    server.check(main)
    assert "ConnectError" in server.cassette.read_text()


def test_crashed_agent_repeats_recorded_call(start_server):
    server = start_server("stdio")
    call_times_s = []

    async def main(run):
        done = asyncio.Event()

        async def buy_item():
            async with Client(server.address) as client:
                call_times_s.append(time.monotonic())
                await call_tool(client, "charge", amount=1, delay_s=0.2)
            done.set()

        run.agent("buyer", buy_item)
        await done.wait()

    sim.simulate(main, record=server.cassette)
    crash = {"kind": "crash", "agent": "buyer", "at": f"{call_times_s[-1] + 0.1:.3f}s"}
    with forbid_real_processes():
        events = sim.simulate(main, cassette=server.cassette, faults={"crash": crash}).events
    calls = [event for event in events if isinstance(event, OutsideCall) and event.name == "charge"]
    assert [call.repeat for call in calls] == [False, True]
    assert server.get_effects() == ["charge 1"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_fault_reaches_client_and_new_session_recovers(start_server, transport, mode):
    server = start_server(transport)
    outcomes = []

    async def main(run):
        outcomes.clear()
        while "charged 1" not in outcomes and len(outcomes) < 3:
            try:
                async with Client(server.address, mode=mode) as client:
                    result = await client.call_tool("charge", {"amount": 1}, read_timeout_seconds=20)
                outcomes.append("tool error" if result.is_error else result.content[0].text)
            except* MCPError, httpx2.HTTPError:
                outcomes.append("exception")

    sim.simulate(main, record=server.cassette)
    server.stop()
    cases = [
        ("connection_reset", "charge", "exception"),
        ("reply_lost", "charge", "exception"),
        ("slow_reply", "charge", "exception"),
        ("no_reply", "charge", "exception"),
        ("http_error", "charge", "tool error"),
        ("empty_reply", "*", ""),  # it waits for the first tool call
        ("wrong_shape", "*", MAINTENANCE_PAGE),
        ("connection_reset", "*", "exception"),
        ("reply_lost", "*", "exception"),
        ("http_error", "*", "exception" if mode == "legacy" else "tool error"),
        ("http_error", "tools/list *", "exception"),
    ]
    for kind, endpoint, expected in cases:
        with forbid_real_processes():
            run = sim.simulate(main, cassette=server.cassette, faults={kind: {"endpoint": endpoint}})
        assert outcomes == [expected, "charged 1"], (kind, endpoint)
        assert [event.kind for event in run.of(FaultInjected)] == [kind]
    assert server.get_effects() == ["charge 1"]
