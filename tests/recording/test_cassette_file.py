import json
import os
import subprocess
import sys
from codecs import BOM_UTF8

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.errors import BadInput
from sim.llm.providers.anthropic.stream import iter_events
from sim.recording.call import KeyedRequest, Request
from sim.recording.cassette import Cassette, RunLine
from sim.recording.cassette.lines import SharedLine
from sim.recording.cassette.sharing import compute_shared_id

LONG = "A système prompt that every call repeats. " * 10
REPLY = {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}

TASK = msgspec.json.encode({"file": LONG, "like": "$shared:abc"}).decode()

TRANSCRIPT = "".join(f"$shared:{index} {LONG[:index]}\r\n" for index in range(99))

texts = st.text(max_size=5) | st.sampled_from(
    [LONG, TRANSCRIPT, TASK, f" {TASK}", "$shared:", "$shared:abc", 'x"$shared:abc', "a\\"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)


def build_call(body, streamed=False):
    chunks = [(5, event) for event in iter_events(REPLY)] if streamed else None
    return KeyedRequest(Request("/v1/messages", body), "main", 0, 0, "").build_call(REPLY, 30, chunks=chunks)


def build_conversation(count):
    messages = [{"role": "user", "content": f"turn {number}"} for number in range(count)]
    return {"model": "m", "system": LONG, "messages": messages}


def build_run(seed=0):
    scenario = msgspec.json.encode({"name": "study", "prompt": LONG})
    return RunLine(msgspec.Raw(scenario), seed, None, "digest", msgspec.Raw(b'[{"event":"Noted"}]'))


def write_cassette(path):
    with Cassette.open_for_writing(path, "scripted") as cassette:
        for call in (build_call(build_conversation(1)), build_call(build_conversation(2), streamed=True)):
            if not cassette.find_call(call.key):
                cassette.add_call(call)
        if not list(cassette.iter_runs()):
            cassette.add_run(build_run())
    return path.read_bytes()


def read_contents(path):
    cassette = Cassette.open(path)
    calls = [(call.key, call.request, call.reply, call.chunks) for call in cassette.iter_calls()]
    return calls, [
        (json.loads(bytes(run.scenario)), json.loads(bytes(run.journal))) for _, run in cassette.iter_runs()
    ]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cassettes")


@given(st.dictionaries(st.sampled_from(["messages", "system", "tools"]), values))
def test_request_round_trip(directory, body):
    path, call = directory / "any.jsonl", build_call(body)
    path.unlink(missing_ok=True)
    with Cassette.open_for_writing(path, "scripted") as cassette:
        cassette.add_call(call, durable=False)
    assert msgspec.json.encode(Cassette.open(path).find_call(call.key).request) == msgspec.json.encode(body)


def test_large_text_is_stored_once(path):
    assert write_cassette(path).count(LONG.encode()) == 1


def test_file_in_two_tasks_is_stored_once(path):
    with Cassette.open_for_writing(path, "scripted") as cassette:
        for task in (TASK, TASK.replace("like", "other")):
            cassette.add_call(build_call({"messages": [{"role": "user", "content": task}]}))
    assert path.read_bytes().count(LONG.encode()) == 1


def test_conversation_size_is_linear(tmp_path):
    def measure_size(length):
        with Cassette.open_for_writing(tmp_path / f"{length}.jsonl", "scripted") as cassette:
            for count in range(1, length + 1):
                cassette.add_call(build_call(build_conversation(count)), durable=False)
        return cassette.path.stat().st_size

    assert measure_size(200) < 4.2 * measure_size(50)


@pytest.mark.parametrize("separator", ["\n", " "])
def test_transcript_size_is_linear(tmp_path, separator):
    def measure_size(line_count):
        with Cassette.open_for_writing(tmp_path / f"{line_count}.jsonl", "scripted") as cassette:
            transcript = ""
            for index in range(line_count):
                transcript += f"{index} {LONG}{separator}"
                cassette.add_call(build_call({"messages": [{"content": transcript}]}), durable=False)
        *_, last_call = Cassette.open(cassette.path).iter_calls()
        assert last_call.request["messages"] == [{"content": transcript}]
        return cassette.path.stat().st_size

    assert measure_size(200) < 6 * measure_size(50)


def test_run_round_trip(path):
    with Cassette.open_for_writing(path, "scripted") as cassette:
        for seed in (0, 0, 1):
            cassette.add_run(build_run(seed))
    assert [run for _, run in Cassette.open(path).iter_runs()] == [build_run(0), build_run(1)]


def reformat_json(data):
    return "".join(json.dumps(json.loads(line)) + "\n" for line in data.splitlines()).encode()


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"\r\n").rstrip(b"\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        reformat_json,
    ],
)
def test_resaved_file_reads_and_appends(tmp_path, resave):
    clean, resaved = tmp_path / "clean.jsonl", tmp_path / "my cassettes é.jsonl"
    resaved.write_bytes(resave(write_cassette(clean)))
    for path in (clean, resaved):
        with Cassette.open_for_writing(path, "scripted") as cassette:
            cassette.add_call(build_call(build_conversation(3)))
            cassette.add_run(build_run())
    assert read_contents(resaved) == read_contents(clean)
    assert len(read_contents(clean)[0]) == 3


def test_truncated_file_resumes_to_same_content(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    complete, path = write_cassette(tmp_path / "complete.jsonl"), tmp_path / "cut.jsonl"
    line_ends = [index + step for index, byte in enumerate(complete) if byte == 10 for step in (-1, 0, 1)]
    for length in [*range(0, len(complete), 23), *line_ends]:
        path.write_bytes(complete[:length])
        assert write_cassette(path).splitlines() == complete.splitlines()


def test_damaged_line_is_reported_and_kept(path):
    lines = write_cassette(path).splitlines(keepends=True)
    for index in range(len(lines)):
        damaged = b"".join([*lines[:index], lines[index][:-9] + b"\n", *lines[index + 1 :]])
        path.write_bytes(damaged)
        with pytest.raises(BadInput, match=f"calls.jsonl:{index + 1}: "):
            Cassette.open_for_writing(path, "scripted")
        assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b"every call", b"any call", ":2: .* no longer matches its hash"),
        (b'"format":2', b'"format":3', ":1: .* format 3"),
        (b'"latency_ns":30', b'"latency_ns":-1', ":3: .*latency_ns"),
        (b'"system":"$shared:', b'"system":"$shared:0', ":3: .* no earlier line"),
    ],
)
def test_damage_in_valid_json_is_reported(path, old, new, expected_message):
    path.write_bytes(write_cassette(path).replace(old, new, 1))
    with pytest.raises(BadInput, match=expected_message):
        Cassette.open(path)


@pytest.mark.parametrize(
    "data",
    [
        b"notes without a line end",
        b'topology = "x"\n',
        b'{"a": 1}',
        b'{"a": 1',
        b"\n",
        b'{"format": 1, "source": "scripted", "versions": {}}\nmore',
        '{"kind":"cassette"}\n'.encode("utf-16"),
    ],
)
def test_other_file_is_not_modified(path, data):
    path.write_bytes(data)
    with pytest.raises(BadInput, match="not a cassette"):
        Cassette.open_for_writing(path, "scripted")
    assert path.read_bytes() == data


@settings(max_examples=300)
@given(st.data())
def test_mutated_file_reads_or_raises_bad_input(directory, data):
    original, path = directory / "original.jsonl", directory / "mutated.jsonl"
    lines = [json.loads(line) for line in write_cassette(original).splitlines()]
    container = lines
    while True:
        key = data.draw(
            st.sampled_from(list(container) if isinstance(container, dict) else range(len(container)))
        )
        if not (isinstance(container[key], dict | list) and container[key] and data.draw(st.integers(0, 3))):
            break
        container = container[key]
    container[key] = data.draw(values)
    mutated = bytearray("".join(json.dumps(line) + "\n" for line in lines).encode())
    for offset in data.draw(st.lists(st.integers(0, len(mutated) - 1), max_size=1)):
        mutated[offset] = data.draw(st.integers(0, 255))
    path.write_bytes(mutated)
    try:
        calls, _ = read_contents(path)
    except BadInput as error:
        assert str(error).removeprefix(f"{path}:")[0].isdigit()
    else:
        assert all(isinstance(request, dict) for _, request, *_ in calls)


def test_exponential_references_are_refused(path):
    lines, value = [write_cassette(path).decode()], "x" * 200
    for _ in range(12):
        name = compute_shared_id(SharedLine(id="", value=value))
        lines.append(json.dumps({"kind": "shared", "id": name, "value": value}) + "\n")
        value = [f"$shared:{name}"] * 10
    path.write_text("".join(lines))
    with pytest.raises(BadInput, match="unpacks to more than the limit"):
        Cassette.open(path)


def test_missing_file_and_directory_raise_bad_input(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        Cassette.open(tmp_path / "absent.jsonl")
    with pytest.raises(BadInput, match="not a regular file"):
        Cassette.open_for_writing(tmp_path, "scripted")


def test_other_source_cannot_append(path):
    write_cassette(path)
    with pytest.raises(BadInput, match="recorded from `scripted`, so `anthropic` may not"):
        Cassette.open_for_writing(path, "anthropic")


def test_second_writer_is_refused(path):
    program = "import sys; import sim; sim.simulate('event_bus', variant='nobody', record=sys.argv[1])"
    with Cassette.open_for_writing(path, "scripted"):
        second = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert "another process is recording" in second.stderr


def test_refresh_indexes_appended_calls(path):
    with Cassette.open_for_writing(path, "scripted") as writer:
        reader, call = Cassette.open(path), build_call(build_conversation(2))
        writer.add_call(call)
        assert reader.find_call(call.key) is None
        reader.refresh()
        assert reader.find_call(call.key).request == build_conversation(2)


@pytest.mark.parametrize(
    ("resave", "expected_message"),
    [
        (lambda data: data.replace(b"\n", b"\r"), ":1: .* bare CR"),
        (lambda data: data.replace(b"\n", b"\r").replace(b"\r", b"\n", 1), ":2: .* bare CR"),
        (lambda data: data.replace(b"\n", b" "), ":1: not a cassette"),
        (lambda data: data.replace(b"\n", b"").replace(b"}}{", b"}}\n{", 1), ":2: damaged"),
    ],
)
def test_joined_lines_are_not_truncated(path, resave, expected_message):
    path.write_bytes(data := resave(write_cassette(path)))
    with pytest.raises(BadInput, match=expected_message):
        Cassette.open_for_writing(path, "scripted")
    assert path.read_bytes() == data


def test_open_can_read_header_only(path):
    path.write_bytes(write_cassette(path) + b"damage\n")
    assert Cassette.open(path, max_line_count=1).source == "scripted"
