import json
import string
from base64 import b64decode, b64encode
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_harness import record

import sim
from sim.codec import encode_canonical, hash_bytes
from sim.recording import secret_patterns as patterns
from sim.recording.call import Request, _iter_property_orders
from sim.recording.redaction import Redactor, redact_secrets
from sim.recording.stream_redaction import redact_chunks

SECRET = "dummy-0123456789-abcdef"
AGENTS = """
import os
import sim

class Settings(sim.Settings):
    api_key: str = ""

@sim.recorded
def log_in(password: str, url: str) -> dict[str, str]:
    return {"access_token": os.environ["ISSUED"]}

@sim.recorded
def read_orders(headers: dict[str, str]) -> int:
    assert headers["Authorization"] == "Bearer " + os.environ["ISSUED"]
    raise PermissionError(f"rejected {os.environ['SHOP_TOKEN']}")

async def main(run, settings: Settings):
    run.log(f"using {settings.api_key}")
    session = log_in(os.environ["TYPED"], f"https://shop.invalid/?key={os.environ['QUERY']}")
    run.publish("sessions", session)
    try:
        read_orders({"Authorization": "Bearer " + session["access_token"]})
    except PermissionError as error:
        run.note("error", text=str(error))
    await run.ask("writer", f"Summarize {settings.api_key}", str)
    return session
"""


@pytest.mark.parametrize(
    "value",
    [
        {"api_key": SECRET},
        {"X-Api-Key": SECRET},
        {"clientSecret": SECRET},
        {"servers": [{"authorization_token": SECRET}]},
        {"token": SECRET},
        {"cookies": {"sessionid": SECRET}},
        {"credentials": {"key": SECRET}},
        {"name": "Authorization", "value": SECRET},
        f"host=db password={SECRET}",
        f"run --api-key={SECRET}",
        f"x-api-key: {SECRET}",
        ["deploy", "--token", SECRET],
        str(["deploy", "--token", SECRET]),
        f"grant_type=refresh&client_secret={SECRET}&scope=all",
        f"Authorization: Basic {SECRET}",
        f"https://{SECRET}@host/repository",
        {"openai_key": SECRET},
        {"key": f"sk-{SECRET}"},
        {"headers": [["Authorization", f"Bearer {SECRET}"]]},
        {"auth": ["user", SECRET]},
        {"password": SECRET, "message": f"{SECRET} was rejected"},
        f"postgres://user:{SECRET}@db/orders",
        f"https://host/path?page=2&access_token={SECRET}",
        f"https://host/path?X-Amz-Signature={SECRET}",
        json.dumps({"refresh_token": SECRET}),
        f"curl -H 'Authorization: Bearer {SECRET}'",
    ],
)
def test_redact_removes_credential(value):
    assert SECRET not in json.dumps(redact_secrets(value))
    assert Redactor().may_contain_secret(json.dumps(value, separators=(",", ":")).encode())


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 5, "next_page_token": SECRET, "idempotency_key": SECRET, "key": SECRET},
        {"token": "hello", "author": SECRET, "secretary": SECRET},
        {"authorization": "approved", "credentials": "MD", "secret": "banana", "token": "0x" + "a0" * 20},
        {"properties": {"credentials": {"description": "credential_file_name"}}},
        "https://host/?key=annual-report-2026-final",
        "client = Client(api_key=settings.openai_api_key, password=read_password_v20(path))",
        {"properties": {"password": {"type": "string"}}},
        "https://host:8080/path?page_token=0123456789abcdef0123",
    ],
)
def test_redact_keeps_ordinary_data(value):
    assert redact_secrets(value) == value


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("STRIPE_KEY", SECRET, True),
        ("GITHUB_TOKEN", SECRET, True),
        ("S3_OBJECT_KEY", "reports/20260101/q1.csv", False),
        ("DB_PASSWORD", "postgres", False),
        ("PWD", "/home/user/projects/shop", False),
        ("SHOP_REGION", SECRET, False),
    ],
)
def test_redactor_reads_environment_when_it_changes(monkeypatch, name, value, is_secret):
    redactor = Redactor()
    assert redactor.redact(value) == value
    monkeypatch.setenv(name, value)
    assert redactor.redact(f"<{value}>") == ("<[key]>" if is_secret else f"<{value}>")


@pytest.mark.parametrize("prefix", [b"", b"a", b"ab"])
def test_redact_finds_known_secret_in_bytes(prefix):
    redactor = Redactor()
    redactor.add_secret(SECRET)
    text = b64encode(prefix + SECRET.encode()).decode()
    assert redactor.may_contain_secret(text.encode())
    assert b64decode(redactor.redact(text)) == prefix + b"[key]"


def test_request_hash_is_equal_with_and_without_credential():
    requests = [Request("outside", {"api_key": key}, redactor=Redactor()) for key in (SECRET, "", None)]
    assert len({request.hash for request in requests}) == 1


def test_real_call_with_redacted_credential_is_refused(path):
    @sim.recorded
    def send_request(url: str) -> dict[str, str]:
        return {"access_token": SECRET}

    async def log_in(run):
        return send_request("/login")["access_token"]

    async def read_orders(run):
        send_request(f"/orders/{await log_in(run)}")

    record(log_in, path)
    with pytest.raises(sim.RunFailed, match="in place of a credential"):
        record(read_orders, path)


@given(st.lists(st.sampled_from(["a", " text ", SECRET, "[key]"]), max_size=6), st.sets(st.integers(0, 80)))
def test_redact_chunks_handles_any_split(words, offsets):
    redactor, text = Redactor(), "".join(words)
    redactor.add_secret(SECRET)
    bounds = [0, *sorted(offsets), 999]
    chunks = [(start, {"delta": {"text": text[start:end]}}) for start, end in pairwise(bounds)]
    redacted = redact_chunks(chunks, redactor)
    assert "".join(event["delta"]["text"] for _, event in redacted) == text.replace(SECRET, "[key]")
    assert [gap_ns for gap_ns, _ in redacted] == bounds[:-1]


def test_recording_stores_no_credential_and_replays_with_others(cli, monkeypatch, path):
    Path("agents.py").write_text(AGENTS)
    Path("scenario.toml").write_text('topology = "agents.py:main"\n[roles.writer]\n')
    names = ("ISSUED", "TYPED", "QUERY", "SHOP_TOKEN")
    for name in names:
        monkeypatch.setenv(name, f"{SECRET}-{name}")
    recording = cli("scenario.toml", "--set", f"api_key={SECRET}-setting", "--record", path)
    assert recording.code == 0, recording.err
    assert SECRET not in path.read_text() + recording.out + recording.err
    assert "rejected [key]" in path.read_text()
    for name in names:
        monkeypatch.setenv(name, f"another-0123456789-{name}")
    assert cli("replay", path).code == 0


@given(
    st.one_of(
        *(
            st.from_regex(pattern.pattern, fullmatch=True, alphabet=string.ascii_lowercase + "_")
            for pattern in (patterns._SECRET_NAME, patterns._AMBIGUOUS_NAME, patterns._KEY_NAME)
        )
    ),
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from(["?{}={}", '"{}": "{}"', "'{}':'{}'", "{}={}", "{}: {}", "('{}', '{}')"]),
)
@settings(max_examples=500)
def test_text_hint_covers_every_secret_name(name, change_case, template):
    assert patterns.may_name_secret(template.format(change_case(name), "sk-0123456789abcdef"))


TEXT_PARTS = st.lists(
    st.sampled_from(
        [
            *"\n\"':=@ ",
            "x" * 20,
            "password",
            '"token": "',
            "'api_key':'",
            "Bearer ",
            "https://u:",
            "?key=",
            SECRET,
        ]
    ),
    max_size=14,
)


@given(TEXT_PARTS, st.integers(0, 12))
@settings(max_examples=2_000)
def test_segments_and_separator_check_do_not_change_redaction(parts, min_length):
    text = "".join(parts)
    with mock.patch.object(patterns, "_MIN_SEGMENT_LENGTH", min_length):
        assert "".join(patterns.split_text(text)) == text
        assert Redactor()._redact_text(text) == Redactor()._apply_patterns(text)


def test_quoted_secret_with_line_breaks_is_redacted_in_long_text():
    value = "dummy line of a key\n" * 1_000
    assert Redactor().redact(f'log\n"private_key": "{value}"\nend') == 'log\n"private_key": "[key]"\nend'


def test_repeated_text_with_secret_is_redacted_again():
    for _ in range(2):
        redactor = Redactor()
        assert redactor.redact(f"api_key={SECRET}") == "api_key=[key]"
        assert SECRET in redactor.secrets


@given(
    st.dictionaries(
        st.sampled_from(["properties", "tools", "a"]),
        st.recursive(
            st.sampled_from([1, '"properties"']),
            lambda children: (
                st.lists(children) | st.dictionaries(st.sampled_from(["properties", "b", "a"]), children)
            ),
        ),
    )
)
def test_property_order_hash_covers_whole_body(body):
    orders = list(_iter_property_orders(body))
    expected = hash_bytes(encode_canonical(orders))[:12] if orders else ""
    assert Request("/v1/messages", body).hash_property_order() == expected
