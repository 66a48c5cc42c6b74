"""A hunt of unchanged programs: the built-in checks, correct loud failures, and the options for CI."""

import json
import shlex
from pathlib import Path
from textwrap import dedent
from xml.etree import ElementTree

import pytest
from http_server import HttpServer

pytestmark = pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0")

PRELUDE = """
import http.client, json, os, sys, time, uuid

PORT, replies = {port}, []

def send(method, path, body=None, timeout=5, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=timeout)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        replies.append(response.read())
        return response.status == 200
    except OSError, http.client.HTTPException:
        return False

def retry(*arguments, **headers):
    return any(send(*arguments, **headers) for _ in range(3))
"""
CORRECT = "sys.exit(not retry('POST', '/orders', idempotency_key=str(uuid.uuid4())))"
DUPLICATING = "print('paying'); sys.exit(not retry('POST', '/orders'))"


@pytest.fixture
def hunt(cli):
    """Return a function that records a program, and then hunts it offline."""
    server = HttpServer()

    def run_hunt(source, *options):
        Path("app.py").write_text(PRELUDE.format(port=server.server_port) + dedent(source))
        if not Path("calls.jsonl").exists():
            assert cli("run", "--live", "--record", "calls.jsonl", "--", "python", "app.py").code == 0
        request_count = len(server.requests)
        defaults = ["--cassette", "calls.jsonl", "--runs", 30, "--jobs", 1]
        result = cli("hunt", *defaults, *options, "--", "python", "app.py")
        assert len(server.requests) == request_count
        return result

    yield run_hunt
    server.stop()


@pytest.mark.parametrize(
    ("source", "check"),
    [
        (DUPLICATING, "no_duplicate_write"),
        ("send('POST', '/orders')", "no_lost_write"),
        ("while not send('GET', '/orders'): time.sleep(1)", "bounded_retries"),
        (
            "sys.exit(not any(send('POST', '/orders', str(uuid.uuid4())) for _ in range(3)))",
            "no_duplicate_write",
        ),
        (
            "sys.exit(not send('PUT', '/notes', 'old new' if send('GET', '/notes') else 'new'))",
            "no_lost_write",
        ),
        (
            "while b'done' not in replies: send('GET', '/job') or sys.exit(1); time.sleep(60)",
            "bounded_retries",
        ),
        ("if not send('GET', '/orders'): retry('GET', '/orders'); sys.exit(1)", "exit_code"),
        ("if not send('GET', '/orders'): __import__('threading').Event().wait()", "terminates"),
        (
            """
            if not os.path.exists("paid"):
                retry("POST", "/orders", idempotency_key=str(uuid.uuid4())) or sys.exit(1)
                open("paid", "w").close()
            """,
            "no_duplicate_write",
        ),
        (
            """
            if not os.path.exists("paid"):
                open("paid", "w").close()
                retry("POST", "/orders", idempotency_key="1") or sys.exit(1)
            """,
            "no_lost_write",
        ),
    ],
)
def test_builtin_check_fails_and_command_repeats_it(cli, hunt, source, check):
    [failure] = hunt(source, "--json", "--runs", 15).json["failures"]
    assert (failure["check"], len(failure["faults"])) == (check, 1)
    arguments = shlex.split(failure["command"])[4:]
    repeated = cli("run", "--json", *arguments)
    assert repeated.code == 1
    if check != "terminates":  # a stopped run prints only its error
        [run] = repeated.json["runs"]
        assert run["digest"] == failure["digest"]
        assert check in [each["name"] for each in run["checks"] if not each["ok"]]


@pytest.mark.parametrize(
    "source",
    [
        CORRECT,
        f"open('report.txt', 'w').close(); {CORRECT}",
        "sys.exit(not all([send('POST', '/orders'), send('POST', '/orders')]))",
        "sys.exit(not any(send('GET', '/job') and b'done' in replies or time.sleep(9) for _ in range(99)))",
        "sys.exit(not all([retry('GET', f'/orders?page={page}') for page in range(2)]))",
    ],
)
def test_loud_failure_is_not_reported(hunt, source):
    result = hunt(source, "--json")
    [summary] = result.json["hunts"]
    assert (result.code, result.json["failures"]) == (0, [])
    assert summary["loud_failures"] > 0
    assert summary["coverage"]["single_faults"]["completed"] > 10
    assert any("Crashes" in each for each in summary["omitted"])


def test_assumed_reply_passes_only_if_user_names_its_endpoint(hunt):
    source = "sys.exit(not send('POST', '/notes', 'in stock' if send('GET', '/orders') else 'unknown'))"
    result = hunt(source, "--runs", 12)
    assert result.code == 4
    option = shlex.split(result.out.partition("add: ")[2].splitlines()[0])
    assert hunt(source, "--runs", 12, *option).code == 0
    [summary] = hunt(source, "--runs", 12, "--strict-cassette", "--json").json["hunts"]
    assert (summary["assumed_endpoints"], "/notes" in summary["first_miss"]) == ([], True)


@pytest.mark.parametrize(
    "source",
    [
        """
        text = "in stock" if send("GET", "/binary") else "unknown"
        send("POST", "/echo", text) or sys.exit(1)
        assert replies[-1] == text.encode() or b"stock" not in replies[-1]
        """,
        """
        text = "x" * (8 if send("GET", "/binary") else 7)
        send("POST", "/notes", text) and send("GET", "/orders") or sys.exit(1)
        assert len(text) == 8
        """,
    ],
    ids=["echo", "later_read"],
)
def test_failure_that_assumed_reply_may_have_caused_is_not_reported(hunt, source):
    assert hunt(source, "--runs", 12, "--kinds", "http_error").code == 4


def test_writes_that_differ_only_in_their_time_are_no_duplicates(hunt):
    source = "sys.exit(not all([send('POST', '/orders', str(time.time())) for _ in range(2)]))"
    assert hunt(source, "--set", 'scripted.assume_replies=["*"]').code == 0


def test_request_with_invalid_value_is_listed_as_not_tried(hunt):
    source = """
        send("GET", "/status/200") or sys.exit(1)
        sys.exit(not send("GET", f"/orders?name={json.loads(replies[0])['detail']}"))
    """
    result = hunt(source, "--runs", 60)
    assert (result.code, "Not tried: What follows a request" in result.out) == (0, True)
    assert hunt(source, "--runs", 6, "--kinds", "wrong_shape").code == 4


@pytest.mark.parametrize("timeout", [None, 5])
def test_missing_timeout_is_named_and_fails_on_request(hunt, timeout):
    source = f"sys.exit(not send('GET', '/orders', timeout={timeout}))"
    result = hunt(source, "--runs", 12)
    assert (result.code, "No timeout within 11 minutes: GET" in result.out) == (0, not timeout)
    failures = hunt(source, "--runs", 12, "--check", "terminates", "--json").json["failures"]
    assert [list(each["faults"]) for each in failures] == ([] if timeout else [["no_reply"]])


@pytest.mark.parametrize(("lock", "expected_code"), [("nullcontext()", 1), ("threading.Lock()", 0)])
def test_threads_race_on_file(cli, lock, expected_code):
    source = f"""
        import threading
        from contextlib import nullcontext
        from pathlib import Path

        def append_letter():
            with lock:
                path.write_text(path.read_text() + "x")

        lock, path = {lock}, Path("letters.txt")
        path.write_text("")
        threads = [threading.Thread(target=append_letter) for _ in range(2)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        assert path.read_text() == "xx"
    """
    Path("app.py").write_text(dedent(source))
    assert cli("run", "--", "python", "app.py").code == 0
    assert cli("hunt", "--runs", 10, "--jobs", 1, "--", "python", "app.py").code == expected_code


@pytest.mark.parametrize(("kind", "has_ended"), [("timeout", True), ("no_reply", False)])
def test_provider_closes_connection_only_after_timeout_fault(cli, kind, has_ended):
    source = """
        import json, urllib.request
        body = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        try:
            urllib.request.urlopen("https://api.anthropic.com/v1/messages", json.dumps(body).encode())
        except OSError:
            print("closed")
    """
    Path("app.py").write_text(dedent(source))
    Path("plan.toml").write_text(f"[{kind}]\n" + 'endpoint = "model"' * (kind == "no_reply"))
    result = cli("run", "--faults", "plan.toml", "--", "python", "app.py")
    assert ("closed" in result.out, "Deadlock" in result.err) == (has_ended, not has_ended)


def test_deadline_after_slow_reply_is_not_reported(hunt):
    source = """
        start = time.monotonic()
        send("GET", "/orders") or sys.exit(1)
        if time.monotonic() - start > 2:
            raise TimeoutError
    """
    assert hunt(source, "--json", "--kinds", "slow_reply").json["failures"] == []
    unrelated = source.replace("TimeoutError", "KeyError")
    assert hunt(unrelated, "--json", "--kinds", "slow_reply").json["failures"][0]["check"] == "exit_code"


def test_chosen_exit_after_refusal_is_not_reported(cli):
    source = """
        import json, sys, urllib.request
        answers = []
        for question in "abc":
            messages = [{"role": "user", "content": f"{question} {answers}"}]
            body = json.dumps({"model": "claude-haiku-4-5", "max_tokens": 500, "messages": messages}).encode()
            headers = {"content-type": "application/json", "x-api-key": "dummy"}
            request = urllib.request.Request("https://api.anthropic.com/v1/messages", body, headers)
            answers.append(json.load(urllib.request.urlopen(request))["stop_reason"])
            if answers[:2] == ["refusal", "end_turn"]:
                break
        sys.exit("refusal" in answers)
    """
    Path("app.py").write_text(dedent(source))
    result = cli("hunt", "--runs", 15, "--jobs", 1, "--kinds", "refusal", "--json", "--", "python", "app.py")
    assert (result.code, result.json["hunts"][0]["loud_failures"] > 0) == (0, True)


def test_saved_failure_is_tried_first_and_opens_in_report(cli, hunt):
    [first] = hunt(DUPLICATING, "--json", "--junit", "ci/hunt.xml", "--runs", 8).json["failures"]
    assert (
        json.loads(Path(first["recording"]).with_suffix(".json").read_text())["command"] == first["command"]
    )
    assert first["command"] in ElementTree.parse("ci/hunt.xml").find(".//failure").text
    assert cli("report", first["recording"], "--out", "page.html").code == 0
    assert cli("replay", first["recording"]).out.count("paying") == 1
    second = hunt(DUPLICATING, "--runs", 2, "--strategy", "random")
    assert (second.code, (second.out + second.err).count("paying")) == (1, 1)
    assert first["digest"][:12] in second.out


def test_jobs_do_not_change_result(command, hunt):
    hunt(DUPLICATING, "--runs", 1)
    options = ["--cassette", "calls.jsonl", "--runs", "12", "--json", "--", "python", "app.py"]
    one, two = (command("hunt", "--jobs", jobs, "--out", jobs, *options).json for jobs in "12")
    assert one["hunts"] == two["hunts"]
    assert [each["digest"] for each in one["failures"]] == [each["digest"] for each in two["failures"]] != []


def test_failure_from_worker_is_saved_with_return_value(cli, command):
    Path("agents.py").write_text(
        dedent("""
        import contextlib, sim

        @sim.recorded(stand_in=lambda: "ok")
        async def charge() -> str: ...

        async def main(run):
            with contextlib.suppress(Exception):
                await charge()
            return 42
        """)
    )
    Path("s.toml").write_text('topology = "agents.py:main"')
    command("s.toml", "--record", "calls.jsonl")
    options = ["s.toml", "--cassette", "calls.jsonl", "--check", "no_lost_write", "--runs", "10", "--json"]
    command("hunt", *options, "--jobs", "1")
    (failure,) = command("hunt", *options, "--jobs", "2").json["failures"]  # saved, so it is already shrunk
    assert command("replay", failure["recording"]).code == 0


def test_poll_with_deadline_is_not_an_unbounded_retry(hunt):
    source = """
        deadline = time.monotonic() + 600
        while b'done' not in replies:
            if not send('GET', '/job') or time.monotonic() > deadline:
                sys.exit(1)
            time.sleep(1)
    """
    result = hunt(source, "--kinds", "empty_reply", "--check", "bounded_retries")
    assert result.code == 0, result.out
    assert "empty_reply" in result.out


def test_command_of_deadlock_prints_its_digest(cli, hunt):
    options = ["--check", "terminates", "--kinds", "no_reply", "--json"]
    (failure,) = hunt("send('GET', '/orders', timeout=None)", *options).json["failures"]
    result = cli("run", "--json", *shlex.split(failure["command"].partition(" run ")[2]))
    (run,) = result.json["runs"]
    assert (result.code, run["digest"]) == (1, failure["digest"])
    assert run["error"].startswith("Deadlock")


def test_exception_after_invalid_value_is_reported_only_on_request(hunt):
    source = """
    import json, urllib.request
    print(json.load(urllib.request.urlopen(f"http://127.0.0.1:{PORT}/status/200"))["detail"])
    """
    assert hunt(source).code == 0
    [failure] = hunt(source, "--json", "--kinds", "empty_reply").json["failures"]
    assert (failure["check"], list(failure["faults"])) == ("exit_code", ["empty_reply"])


def test_time_budget_ends_search(hunt):
    [summary] = hunt(CORRECT, "--time-budget", "1ns", "--json").json["hunts"]
    assert (summary["runs"], summary["inconclusive"]) == (1, True)
    assert "time budget" in summary["omitted"][-1]


@pytest.mark.parametrize(("acknowledges_early", "expected_code"), [(True, 1), (False, 0)])
def test_crash_of_worker_loses_job(cli, acknowledges_early, expected_code):
    Path("worker.py").write_text(
        dedent(f"""
        import redis, time
        queue = redis.Redis("redis", socket_timeout=None)
        while True:
            if job := queue.lpop("jobs") if {acknowledges_early} else queue.lindex("jobs", 0):
                time.sleep(1)
                queue.set("done", job)
                queue.lrem("jobs", 1, job)
            time.sleep(20)
        """)
    )
    Path("client.py").write_text(
        dedent("""
        import redis, time
        queue = redis.Redis("redis", socket_timeout=None)
        queue.rpush("jobs", "a")
        time.sleep(90)
        assert queue.get("done") == b"a"
        """)
    )
    Path("s.toml").write_text(
        dedent("""
        services.main.command = ["python", "client.py"]
        services.worker.command = ["python", "worker.py"]
        services.redis.builtin = "redis"
        """)
    )
    result = cli("hunt", "s.toml", "--runs", 45, "--jobs", 1)
    assert result.code == expected_code, result.out


def test_live_hunt_fills_missing_read(cli, hunt):
    source = "sys.exit(not (send('GET', '/orders') or retry('GET', '/binary')))"
    assert hunt(source, "--runs", 6).code == 4
    result = cli("hunt", "--live", "--record", "calls.jsonl", "--runs", 6, "--", "python", "app.py")
    assert result.code == 0, result.out
