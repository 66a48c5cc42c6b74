"""`sim trace`, read back with the official protobuf definitions and semantic conventions."""

import gzip
import json
import threading
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes, messaging_attributes

import sim
from sim.kernel.clock import EPOCH

SKIP_REASON = "needs the `otel` extra"
service = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason=SKIP_REASON)
json_format = pytest.importorskip("google.protobuf.json_format", reason=SKIP_REASON)

STEWARD = ["event_bus_seed6", "--variant", "steward"]


def export_trace(cli, *arguments):
    result = cli("trace", *arguments, "--out", "trace.pb")
    assert result.code == 0, result.err
    return service.ExportTraceServiceRequest.FromString(Path("trace.pb").read_bytes())


def list_spans(request):
    return [
        span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans
    ]


def get_attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


@pytest.mark.parametrize("scenario", ["event_bus", "hierarchy", "plan_tree", "refunds", "tool_consumers"])
def test_run_is_one_tree_with_conventional_attribute_names(cli, scenario):
    runs = cli(scenario, "--record", "run.jsonl", "--json").json["runs"]
    spans = list_spans(export_trace(cli, "run.jsonl", "--content"))
    spans_by_id = {(span.trace_id, span.span_id): span for span in spans}
    assert len(spans_by_id) == len(spans)
    assert len([span for span in spans if not span.parent_span_id]) == len(runs)
    for span in spans:
        assert (len(span.trace_id), len(span.span_id)) == (16, 8)
        assert span.start_time_unix_nano <= span.end_time_unix_nano
        assert all((link.trace_id, link.span_id) in spans_by_id for link in span.links)
        if span.parent_span_id:
            assert (
                spans_by_id[span.trace_id, span.parent_span_id].start_time_unix_nano
                <= span.start_time_unix_nano
            )
    conventional = {*map(str, (vars(gen_ai_attributes) | vars(messaging_attributes)).values()), "error.type"}
    # The GenAI conventions renamed this attribute after they moved out of this package.
    conventional.remove("gen_ai.usage.cache_creation.input_tokens")
    conventional.add("gen_ai.usage.cache_write.input_tokens")
    assert {
        key for span in spans for key in get_attributes(span) if not key.startswith("sim.")
    } <= conventional


def test_span_times_and_tokens_match_run(cli):
    result = sim.simulate("event_bus", variant="steward", seed=6)
    root, *_ = spans = list_spans(export_trace(cli, *STEWARD))
    assert root.name == "invoke_workflow event_bus"
    assert root.start_time_unix_nano == EPOCH.timestamp() * 10**9
    assert root.end_time_unix_nano - root.start_time_unix_nano == result.events[-1].time_ns
    calls = [get_attributes(span) for span in spans if span.name.startswith("chat ")]
    assert len(calls) == result.model_calls
    assert {call["gen_ai.provider.name"] for call in calls} == {"scripted"}
    assert {call["gen_ai.output.type"] for call in calls} == {"json"}
    assert (
        sum(c["gen_ai.usage.input_tokens"] + c["gen_ai.usage.output_tokens"] for c in calls) == result.tokens
    )


def test_span_parents_cross_messages_and_agents(cli):
    cli("refunds", "--variant", "naive", "--record", "run.jsonl")
    spans = {span.span_id: span for span in list_spans(export_trace(cli, "run.jsonl"))}

    def get_ancestry(span):
        return (
            [*get_ancestry(spans[span.parent_span_id]), span.name.split()[0]] if span.parent_span_id else []
        )

    operations = max(map(get_ancestry, spans.values()), key=len)
    assert [step for step in operations if step in ("send", "process")] == ["send", "process"] * 4


def test_prompts_and_bodies_require_content_option(cli):
    export_trace(cli, *STEWARD)
    assert b"0.0.0.0/0" not in Path("trace.pb").read_bytes()
    export_trace(cli, *STEWARD, "--content")
    assert b"0.0.0.0/0" in Path("trace.pb").read_bytes()


@pytest.mark.parametrize("name", ["trace.json", "trace.jsonl"])
def test_json_equals_protobuf(cli, name):
    def convert_ids_to_base64(table):  # OTLP writes ids in hex, where protobuf's own JSON has base64
        ids = table.keys() & {"traceId", "spanId", "parentSpanId"}
        return table | {key: urlsafe_b64encode(bytes.fromhex(table[key])).decode() for key in ids}

    cli("trace", "event_bus_seed6", "--out", name)
    request = service.ExportTraceServiceRequest()
    for line in Path(name).read_text().splitlines():
        request.MergeFrom(
            json_format.ParseDict(json.loads(line, object_hook=convert_ids_to_base64), type(request)())
        )
    assert request == export_trace(cli, "event_bus_seed6")


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
            server.received.append(
                (self.path, self.headers, service.ExportTraceServiceRequest.FromString(body))
            )
            status, reply = server.responses.pop(0) if server.responses else (200, b"")
            self.send_response(status)
            self.send_header("location", f"{server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.responses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_endpoint_receives_file_contents_after_retry(cli, collector, monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", "dummy-token")
    collector.responses = [(503, b"")]
    arguments = [*STEWARD, "--start", "2030-01-01"]
    result = cli("trace", *arguments, "--endpoint", collector.url, "--header", "x-team=env:TEAM_TOKEN")
    _, (path, headers, request) = collector.received
    assert (result.code, path, headers["x-team"]) == (0, "/v1/traces", "dummy-token")
    assert request == export_trace(cli, *arguments)
    assert "dummy-token" not in result.out + result.err


def encode_rejection():
    return service.ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((401, b"no token"), "401: no token"),
        ((307, b""), "not followed"),
        ((200, encode_rejection()), "rejected 3 spans"),
    ],
)
def test_rejected_request_exits_3_with_reason(cli, collector, response, message):
    collector.responses = [response]
    result = cli("trace", *STEWARD, "--endpoint", collector.url)
    assert (result.code, result.out, len(collector.received)) == (3, "", 1)
    assert message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "trace.txt"], ".json, .jsonl, .pb"),
        (["--endpoint", "collector"], "http://"),
        (["--out", "trace.json", "--start", "soon"], "expected `now`"),
        ([], "--out"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(cli, arguments, message):
    result = cli("trace", *STEWARD, *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_free_text_requires_content_option(cli):
    Path("scenario.toml").write_text('topology = "agents.py:main"')
    Path("agents.py").write_text("""
async def main(run):
    run.publish("jobs", "SECRET")
    (await run.subscribe("jobs").next()).decline("SECRET")
    run.log("SECRET")
    run.problem("odd", "SECRET")
    run.verdict("job", False, "failed", "SECRET")
    run.check("fine", False, "SECRET")
""")
    cli("scenario.toml", "--record", "run.jsonl")
    assert str(export_trace(cli, "run.jsonl")).count("SECRET") == 0
    assert str(export_trace(cli, "run.jsonl", "--content")).count("SECRET") == 6


def test_collector_error_omits_echoed_credentials(cli, collector):
    collector.responses = [
        (401, b"rejected dummy-header-value for /v1/traces?sig=dummy%2Fquery (dummy/query)")
    ]
    url = f"{collector.url}/v1/traces?sig=dummy%2Fquery"
    result = cli("trace", *STEWARD, "--endpoint", url, "--header", "x-team=Key dummy-header-value")
    assert "401: rejected" in result.err
    assert "dummy" not in result.err


def test_unset_header_variable_error_omits_expanded_credential(cli, collector):
    result = cli("trace", *STEWARD, "--endpoint", collector.url, "--header", "x-team=env:dummy-token")
    assert result.code == 2
    assert "dummy" not in result.err


def test_tool_loop_has_tool_call_and_response_parts(cli):
    cli("tool_consumers", "--variant", "nobody", "--record", "run.jsonl")
    spans = list_spans(export_trace(cli, "run.jsonl", "--content"))
    prompts = [json.loads(get_attributes(span).get("gen_ai.input.messages", "[]")) for span in spans]
    _, call, response, *_ = (message["parts"][0] for message in max(prompts, key=len))
    assert (call["type"], call["name"]) == ("tool_call", "read_file")
    assert (response["type"], response["id"]) == ("tool_call_response", call["id"])


def test_long_prompts_are_exported_whole_from_disk(cli, monkeypatch):
    monkeypatch.setattr("sim.cli.trace._SPOOL_MEMORY_BYTES", 1)
    prompts = [f"{index} caf\N{LATIN SMALL LETTER E WITH ACUTE} " * 500 for index in range(3)]

    Path("app.py").write_text(f"""
import anthropic
for prompt in {prompts!r}:
    anthropic.Anthropic().messages.create(model="any", max_tokens=99, messages=[dict(role="user", content=prompt)])
""")
    cli("run", "--record", "run.jsonl", "--", "python", "app.py")
    spans = list_spans(export_trace(cli, "run.jsonl", "--content"))
    exported = filter(None, (get_attributes(span).get("gen_ai.input.messages") for span in spans))
    assert [json.loads(text)[0]["parts"][0]["content"] for text in exported] == prompts
