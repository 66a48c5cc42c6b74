import pickle
from contextlib import suppress

import anthropic
import pytest
from tool_harness import record, replay

from sim.recording.call import KeyedRequest, Request
from sim.recording.miss import CassetteMiss
from sim.recording.request_diff import diff_words

PADDING = "Some words that stay the same. " * 200


def build_main(*texts, agent="rentals"):
    async def send_texts():
        client = anthropic.AsyncAnthropic(max_retries=5)
        for text in texts:
            with suppress(Exception):
                await client.messages.create(
                    model="m", max_tokens=200, messages=[{"role": "user", "content": text}]
                )

    async def main(run):
        await run.agent(agent, send_texts)

    return main


def capture_miss(path, main, **options):
    with pytest.raises(CassetteMiss) as failure:
        replay(main, path, **options)
    return failure.value


def test_miss_shows_word_diff_despite_retries_and_except(path):
    record(build_main("Something else", f"{PADDING}Be brief and kind. {PADDING}"), path)
    error = capture_miss(path, build_main("Something else", f"{PADDING}Be thorough and kind. {PADDING}"))
    assert "no answer to rentals's request" in str(error)
    assert "Be [-brief-]{+thorough+} and kind" in str(error)
    assert len(str(error)) < 600
    assert (error.agent, error.request["max_tokens"]) == ("rentals", 200)


@pytest.mark.parametrize(
    ("main", "options", "reason"),
    [
        (build_main("Hello", agent="billing"), {}, "but from rentals"),
        (build_main("Hello"), {"seed": 4}, "for draw 0, not 4"),
        (build_main("Hello", "Hello"), {}, "time 2 that rentals sends it"),
        (build_main("Hello"), {"overrides": {"scripted.invalid_rate": 0.5}}, "[scripted] settings"),
    ],
)
def test_miss_on_equal_request_names_other_key_part(path, main, options, reason):
    record(build_main("Hello"), path)
    assert reason in str(capture_miss(path, main, **options))


def test_draws_share_recording_between_seeds(path):
    recording = record(build_main("Hello"), path, draws=3, seed=1)
    assert replay(build_main("Hello"), path, draws=3, seed=7).run.digest == recording.run.digest


def test_miss_is_picklable_and_escapes_controls(path):
    record(build_main("Hello"), path)
    error = capture_miss(path, build_main("Hello \x1b[2J"))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.key) == (str(error), error.key)
    assert "\\x1b[2J" in str(error)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a b", "a b", []),
        ("a b", "a  b", ["a[- -]{+  +}b"]),
        ("one two three", "one", ["one[- two three-]"]),
        ("keep red fox", "keep blue hen", ["keep [-red fox-]{+blue hen+}"]),
    ],
)
def test_diff_words(old, new, expected):
    assert diff_words(old, new) == expected


def test_miss_names_mcp_tool():
    request = Request("mcp", {"server": {}, "method": "tools/call", "params": {"name": "refund"}})
    assert "main's call to the MCP tool refund" in str(
        CassetteMiss(KeyedRequest(request, "main", 0, 0), None, "")
    )
