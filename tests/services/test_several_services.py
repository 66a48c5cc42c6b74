import pytest

import sim
from sim.journal.events import CallStarted, Connected, Delivered, ServiceRequest, ServiceResponse
from sim.report.html.content import collect_content
from sim.report.html.marks import build_marks
from sim.report.html.section_table import SectionTable
from sim.report.otel.spans import build_spans
from sim.report.redaction import OutputRedactor

API = """
    import socket, anthropic, uvicorn
    from fastapi import FastAPI
    app = FastAPI()

    @app.get("/name")
    def get_name():
        return socket.gethostname()

    @app.get("/ask")
    async def ask():
        messages = [{"role": "user", "content": "hi"}]
        await anthropic.AsyncAnthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages)

    uvicorn.run(app, host="0.0.0.0", port=8000)
"""
NATS_WORKER = """
    import asyncio, anthropic, nats

    async def main():
        client = await nats.connect("nats://nats:4222")
        stream = client.jetstream()
        await stream.add_stream(name="jobs", subjects=["jobs"])
        subscription = await stream.pull_subscribe("jobs", "workers")
        while True:
            for message in await subscription.fetch(1, timeout=None):
                messages = [{"role": "user", "content": message.data.decode()}]
                await anthropic.AsyncAnthropic().messages.create(
                    model="claude-haiku-4-5", max_tokens=9, messages=messages
                )
                print("done", message.data.decode())
                await message.ack()

    asyncio.run(main())
"""
NATS_MAIN = """
    import asyncio, nats

    async def main():
        client = await nats.connect("nats://localhost:4222")
        for job in "ab":
            await client.jetstream().publish("jobs", job.encode(), headers={"Correlation-Id": job})
        await asyncio.sleep(100)

    asyncio.run(main())
"""


def test_services_have_separate_interpreter_state(simulate_services):
    source = """
        import atexit, logging, os, random, socket, sys, time, _state
        logging.basicConfig(stream=sys.stdout, format=os.environ["TAG"] + ":%(message)s")
        logging.getLogger("app").setLevel(os.environ.get("LEVEL", "ERROR"))
        atexit.register(print, "exit")
        _state.names.append(socket.gethostname())
        random.seed(1)
        time.sleep(1)
        import _state as again, __main__
        print(again.names, os.environ["TAG"], sys.argv, __main__.__file__ == __file__, random.randrange(100))
        logging.getLogger("app").info("log")
        time.sleep(float(os.environ.get("WAIT", 0)))
    """
    tables = """
        [services.main]
        env = { TAG = "m", WAIT = "1" }
        [services.other]
        env = { TAG = "o", LEVEL = "INFO" }
    """
    state = "import time\ntime.sleep(1)\nnames = []"
    services = simulate_services(tables, main=source, other=source, _state=state).services
    assert services["main"].stdout == "['main'] m ['main.py'] True 17\nexit\n"
    assert services["other"].stdout == "['other'] o ['other.py'] True 17\no:log\nexit\n"
    assert services["other"].exit_code == 0


def test_connections_rotate_among_replicas(simulate_services):
    main = """
        from urllib.request import urlopen
        for host in ("api", "api", "api", "api-2", "localhost"):
            print(urlopen(f"http://{host}:8000/name").read().decode().strip('"'), end=" ")
    """
    result = simulate_services("[services.api]\nreplicas = 2\n", main=main, api=API)
    assert result.services["main"].stdout == "api-1 api-2 api-1 api-2 api-1 "
    assert [each.server for each in result.of(Connected)] == result.services["main"].stdout.split()


def test_wait_for_delays_start_until_port_listens(simulate_services):
    server = "import socket, time\ntime.sleep(7)\nlistener = socket.create_server(('', 80))\ntime.sleep(99)"
    main = "import socket\nsocket.create_connection(('server', 80))"
    result = simulate_services('[services.main]\nwait_for = ["server:80"]\n', main=main, server=server)
    assert (result.ok, result.virtual_seconds, result.services["server"].exit_code) == (True, 7, None)


def test_http_request_causes_model_call_of_server(simulate_services):
    main = "import httpx\nhttpx.get('http://api:8000/ask', headers={'X-Correlation-Id': 'job'}, timeout=99)"
    result = simulate_services(main=main, api=API)
    [request], [call], [response] = map(result.of, (ServiceRequest, CallStarted, ServiceResponse))
    assert (request.server, request.method, request.path) == ("api", "GET", "/ask")
    assert (call.actor, call.subjects, result.events[call.cause]) == ("api", ("job",), request)
    assert (response.status, result.events[response.request]) == (200, request)


def test_trace_and_page_show_http_request_between_services(simulate_services, cli):
    result = simulate_services(main="import httpx\nhttpx.get('http://api:8000/ask?q=1', timeout=99)", api=API)
    spans = {span.kind: span for span in build_spans(result, lambda key: None, None)}
    server, call = spans["SERVER"], spans["CLIENT"]
    assert (server.service, server.attributes["url.path"], server.error) == ("api", "/ask", None)
    assert call.parent == server.id and server.start_ns <= call.start_ns < call.end_ns <= server.end_ns
    content = collect_content(result, lambda key: None, SectionTable(OutputRedactor()))
    marks = build_marks(result, content.calls)
    arrows = [(mark.from_lane, mark.lane) for mark in marks if mark.from_lane]
    assert arrows == [("main", "api"), ("api", "main")]
    assert cli("run", "s.toml", "--record", "run.jsonl").code == 0
    assert cli("trace", "run.jsonl", "--out", "trace.json").code == 0
    assert cli("report", "run.jsonl", "--out", "run.html").code == 0


def test_delivery_causes_model_call_of_consumer(simulate_services):
    result = simulate_services('[services.nats]\nbuiltin = "nats"\n', main=NATS_MAIN, worker=NATS_WORKER)
    assert result.services["worker"].stdout == "done a\ndone b\n"
    assert [result.events[call.cause] for call in result.of(CallStarted)] == result.of(Delivered)
    assert [call.subjects for call in result.of(CallStarted)] == [("a",), ("b",)]


def test_crash_between_work_and_ack_repeats_work_and_replays(simulate_services, cli):
    tables = """
        faults.crash = { agent = "worker", when = "after_work" }
        services.nats.builtin = "nats"
    """
    result = simulate_services(tables, main=NATS_MAIN, worker=NATS_WORKER)
    assert sorted(result.services["worker"].stdout.splitlines()) == ["done a", "done a", "done b"]
    [recorded] = cli("run", "s.toml", "--record", "run.jsonl", "--json").json["runs"]
    [replayed] = cli("replay", "run.jsonl", "--json").json["runs"]
    assert recorded["digest"] == replayed["digest"]
    assert replayed["services"].keys() == {"main", "worker", "nats"}


def test_redis_list_connects_blocking_clients(simulate_services):
    worker = "import redis\nclient = redis.Redis('redis')\nclient.rpush('out', client.blpop('in')[1].upper())"
    main = (
        "import redis\nclient = redis.Redis('redis')\nclient.rpush('in', 'x')\nprint(client.blpop('out')[1])"
    )
    result = simulate_services('services.redis.builtin = "redis"', main=main, worker=worker)
    assert result.services["main"].stdout == "b'X'\n"


def test_check_function_gets_output_of_services(simulate_services):
    check = "def check(run):\n    run.check('quiet', not run.services['other'].stdout, 'it printed')"
    tables = 'checks.function = "_checks.py:check"'
    result = simulate_services(tables, main="", other="print(1)\nraise SystemExit(3)", _checks=check)
    assert [name for name, each in result.checks.items() if not each.ok] == ["quiet"]
    assert result.services["other"].exit_code == 3


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("services.a = {}", "either `command` or `builtin`"),
        ("services.a = { builtin = 'nats', replicas = 2 }", "takes no"),
        ("services.localhost.builtin = 'nats'", "host name"),
        ("[services.main]\nwait_for = ['nobody:80']\n", "another service"),
        ("[services.main]\nreplicas = 2\n", "takes no"),
        ("faults.pause = {}", "add `agent`"),
    ],
)
def test_invalid_service_is_bad_input(simulate_services, tables, expected):
    with pytest.raises(sim.BadInput, match=expected):
        simulate_services(tables, main="")


def test_idle_fetch_times_out_without_busy_wait(simulate_services):
    main = """
        import asyncio, sys, nats
        async def main():
            stream = (await nats.connect("nats://nats")).jetstream()
            await stream.add_stream(name="jobs")
            subscription = await stream.pull_subscribe("jobs", "workers")
            try:
                await subscription.fetch(1, timeout=5)
            except TimeoutError:
                print(asyncio.create_task(asyncio.sleep(0)).get_name().removeprefix("Task-"))
        asyncio.run(main())
    """
    result = simulate_services('services.nats.builtin = "nats"', main=main)
    task_count = int(result.services["main"].stdout)
    assert task_count < 200
    assert result.virtual_seconds == pytest.approx(5)


def test_wait_for_port_that_never_opens_ends_run(simulate_services):
    simulate_services(main="", server="import time\nwhile True: time.sleep(60)")
    with pytest.raises(sim.Deadlock, match="server:80"):
        sim.simulate("s.toml", overrides={"services.main.wait_for": ["server:80"]})


def test_concurrent_handlers_each_have_their_own_delivery_as_cause(simulate_services):
    worker = """
        import asyncio, anthropic, json, nats
        async def handle(message):
            messages = [{"role": "user", "content": json.loads(message.data)["job"]}]
            await anthropic.AsyncAnthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages)
            await message.ack()
        async def main():
            stream = (await nats.connect("nats://nats")).jetstream()
            await stream.add_stream(name="jobs")
            for job in ("apples", "bananas"):
                await stream.publish("jobs", json.dumps({"job": job}).encode(), headers={"Correlation-Id": job})
            subscription = await stream.pull_subscribe("jobs", "workers")
            await asyncio.gather(*map(handle, reversed(await subscription.fetch(2))))
        asyncio.run(main())
    """
    result = simulate_services('services.nats.builtin = "nats"', main=worker)
    assert [call.subjects for call in result.of(CallStarted)] == [("bananas",), ("apples",)]
