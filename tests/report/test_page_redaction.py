"""No credential reaches a page or a trace, even if the input contains one."""

import gzip
import re
from base64 import b64decode
from pathlib import Path

import pytest

from sim.report.redaction import OutputRedactor

# Recorded by the format 1 release, which redacted only the provider's key. Every credential starts with "dummy-".
FORMAT_1 = Path(__file__).with_name("unredacted")


def read_page(path):
    page = Path(path).read_text()
    blocks = re.findall(r'type="application/gzip"[^>]*>([^<]*)', page)
    return page + "".join(gzip.decompress(b64decode(block)).decode() for block in blocks)


@pytest.fixture(autouse=True)
def secret_variable(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "dummy-environment-1234567890-1234567890")


@pytest.mark.parametrize("name", ["run.jsonl", "sweep"])
def test_page_omits_stored_credentials(cli, name):
    result = cli("report", FORMAT_1 / name, "--reruns", 0, "--out", "page.html")
    assert result.code == 0, result.err
    assert "first used [key]" in read_page("page.html")
    assert re.findall(".{0,30}dummy-.{0,20}", read_page("page.html") + result.err) == []


@pytest.mark.parametrize("options", [[], ["--content"]])
def test_trace_omits_stored_credentials(cli, options):
    pytest.importorskip("opentelemetry.proto")
    assert cli("trace", FORMAT_1 / "run.jsonl", *options, "--out", "trace.json").code == 0
    assert "[key]" in Path("trace.json").read_text()
    assert re.findall(".{0,30}dummy-.{0,20}", Path("trace.json").read_text()) == []


def test_page_omits_credentials_in_traceback(cli):
    Path("scenario.toml").write_text('topology = "agents.py:main"')
    Path("agents.py").write_text("""
import os
def connect(password):
    raise ValueError(f"{password} and {os.environ['SERVICE_API_KEY']} were rejected")
async def main(run):
    connect(password="dummy-literal")
""")
    cli("scenario.toml", "--record", "run.jsonl")
    cli("report", "run.jsonl", "--out", "page.html")
    assert "ValueError: [key] and [key] were rejected" in read_page("page.html")
    assert "dummy-" not in read_page("page.html")


@pytest.mark.parametrize("scenario", ["hierarchy", "plan_tree", "refunds"])
def test_page_without_credentials_is_not_redacted(cli, scenario):
    cli(scenario, "--record", "run.jsonl")
    cli("report", "run.jsonl", "--reruns", 0, "--out", "page.html")
    assert re.findall(r".{0,60}\[key\]", read_page("page.html")) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{'x-api-key': 'abc'}", "{'x-api-key': '[key]'}"),
        (r'{"body": "{\"password\":\"abc\"}"}', r'{"body": "{\"password\":\"[key]\"}"}'),
        ("Authorization: Bearer abcdefgh.12345678", "Authorization: Bearer [key]"),
        ("sent dummy-environment-123...", "sent [key]..."),
        ('{"key": "orders", "max_tokens": "5"}', '{"key": "orders", "max_tokens": "5"}'),
    ],
)
def test_redact_text(text, expected):
    assert OutputRedactor().redact_text(text) == expected


@pytest.mark.parametrize(
    "text", ["dummy-environment-1234567890-1234567890", "https://host/?api_key=dummy-0123456789"]
)
def test_long_text_is_redacted(text):
    padding = "word \ud800 " * 500
    redacted = OutputRedactor().redact_text(f"{padding}{text} {padding}")
    assert "dummy-" not in redacted and redacted.count(padding) == 2
