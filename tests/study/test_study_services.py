"""The event bus study as services, in the simulator. Every result here comes from the scripted model."""

import ast
import base64
import gzip
import json
import re
from pathlib import Path

import pytest

import sim
from sim import events

NAME = "event_bus_services"
DIRECTORY = Path(__file__).parents[2] / "scenarios" / NAME
pytestmark = pytest.mark.filterwarnings("ignore:PYTHONHASHSEED is not 0")


def get_outcomes(result):
    return {fault.name: fault.outcome for fault in result.faults}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Return the cassette of both variants, and their results by variant."""
    path = tmp_path_factory.mktemp("study") / "run.jsonl"
    variants = ("nobody", "platform")
    return path, {name: sim.simulate(NAME, variant=name, seed=1, record=path) for name in variants}


def find_job(result, kind):
    return next(fault.target for fault in result.faults if fault.kind == kind)


def test_services_import_nothing_from_sim():
    paths = [path for path in DIRECTORY.glob("*.py") if path.stem not in ("checks", "scripted")]
    modules = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules.update(
                [node.module] if isinstance(node, ast.ImportFrom) else (a.name for a in node.names)
            )
    packages = {name.partition(".")[0] for name in modules}
    assert packages >= {"nats", "anthropic"} and not packages & {"sim", "checks", "scripted"}


@pytest.mark.parametrize("variant", ["nobody", "platform"])
def test_outcomes_match_in_process_study(recording, variant):
    result = recording[1][variant]
    lost = {"malformed": "absorbed", "misrouted": "lost", "crash": "lost", "orphaned": "lost"}
    expected_outcomes, expected_count = {
        "nobody": (lost | {"duplicate": "processed_twice"}, 7),
        "platform": (dict.fromkeys(lost, "recovered") | {"duplicate": "deduplicated"}, 11),
    }[variant]
    assert (get_outcomes(result), result.metrics["fixed"]) == (expected_outcomes, expected_count)
    assert get_outcomes(sim.simulate("event_bus", variant=variant, seed=1)) == expected_outcomes
    assert all(check.ok != check.expected_to_fail for check in result.checks.values())


def test_nobody_fixes_every_risk_without_faults():
    result = sim.simulate(NAME, variant="nobody", seed=1, faults={})
    assert result.metrics == {"fixed": 11, "processed_twice": 0}


def test_crash_loses_every_buffered_message_of_core_nats():
    faults, overrides = (
        {"crash": {"agent": "rentals", "at": "1s"}},
        {"services.scanner.env.SCAN_INTERVAL_S": "0"},
    )
    result = sim.simulate(NAME, variant="nobody", seed=1, faults=faults, overrides=overrides)
    lost = [event for event in result.of(events.Settled) if event.state == "lost"]
    assert (len(lost), result.metrics["fixed"]) == (3, 8)


def test_replay_is_identical(recording, command):
    path, results = recording
    replay = command("replay", path, "--json")
    assert replay.code == 0, replay.err
    assert [run["digest"] for run in replay.json["runs"]] == [result.digest for result in results.values()]


def test_hunt_finds_crash_between_work_and_ack(command):
    options = ("--variant", "platform", "--check", "processed_once", "--runs", 40, "--json")
    hunt = command("hunt", NAME, *options)
    [failure] = hunt.json["failures"]
    [(kind, fault)] = failure["faults"].items()
    assert (hunt.code, kind, fault["when"]) == (1, "crash", "after_work")


def test_explain_blames_each_loss_on_its_fault(recording, command):
    path, results = recording
    explanation = command("explain", path, "--variant", "nobody", "--reruns", 0).out
    jobs = {kind: find_job(results["nobody"], kind) for kind in ("misrouted", "crash")}
    for kind, job in (jobs | {"orphaned": "fleet-telemetry/no-owner"}).items():
        assert f"{job} stayed open. First problem: {kind}" in explanation


def test_journal_links_job_across_services(recording):
    result = recording[1]["platform"]
    job = find_job(result, "malformed")
    *_, event = (each for each in result.events if type(each) is events.Delivered and job in each.subjects)
    senders = []
    while event.cause is not None:
        event = result.events[event.cause]
        assert event.subjects == (job,)
        if type(event) is events.Published:
            senders.insert(0, event.actor)
    team = senders[1]
    assert senders == ["scanner", team, "owner", "scanner", team]
    causes = [(each, result.events[each.cause]) for each in result.events if each.cause is not None]
    assert all(each.subjects == cause.subjects for each, cause in causes if type(each) is events.Published)


def test_trace_nests_job_across_services(recording, command, tmp_path):
    pytest.importorskip("opentelemetry.proto", reason="needs the `otel` extra")
    path, results = recording
    assert command("trace", path, "--variant", "platform", "--out", "trace.json").code == 0
    spans = {
        span["spanId"]: span
        for resource in json.loads((tmp_path / "trace.json").read_text())["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    }
    job = find_job(results["platform"], "misrouted")
    [span] = (each for each in spans.values() if each["name"] == "process results" and job in str(each))
    names = []
    while not span["name"].startswith("invoke_"):
        names.insert(0, span["name"].partition(".")[0])
        span = spans[span["parentSpanId"]]
    subjects = ("risks", "parked", "risks", "results")
    assert names == [f"{operation} {subject}" for subject in subjects for operation in ("send", "process")]


def test_report_shows_job_in_each_service(recording, command, tmp_path):
    path, results = recording
    assert command("report", path, "--variant", "platform", "--reruns", 0, "--out", "run.html").code == 0
    page = (tmp_path / "run.html").read_text()
    payload = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="run-0">([^<]+)', page)[1])))
    job = find_job(results["platform"], "misrouted")
    deliveries = [each for each in payload["events"] if job in str(each) and "Delivered" in str(each)]
    assert [each["actor"] for each in deliveries] == ["growth", "owner", "rentals", "main"]
