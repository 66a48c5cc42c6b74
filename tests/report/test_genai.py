"""The GenAI attributes of one call."""

from types import SimpleNamespace

from sim.journal.events import CallFinished, CallStarted
from sim.report.otel.genai import build_request_attributes, build_response_attributes


def test_request_parameters_have_conventional_names_and_types():
    request = {
        "model": "m",
        "max_tokens": "invalid",
        "temperature": 1,
        "stop_sequences": ["END"],
        "stream": True,
    }
    call = SimpleNamespace(endpoint="/v1/messages", request=request)
    attributes = build_request_attributes(CallStarted(1, "key", "m/fast"), call, "scripted", None)
    assert attributes["gen_ai.request.model"] == "m"
    assert attributes["gen_ai.request.max_tokens"] is None
    assert type(attributes["gen_ai.request.temperature"]) is float
    assert attributes["gen_ai.request.stop_sequences"] == ("END",)
    assert attributes["gen_ai.request.stream"] is True
    assert attributes["gen_ai.output.type"] is None


def test_input_tokens_include_cached_tokens():
    finished = CallFinished(1, "end_turn", input_tokens=10, cache_write_tokens=700, cache_read_tokens=50)
    attributes = build_response_attributes(
        finished, SimpleNamespace(reply={"content": []}, endpoint="/v1/messages", status=200), None
    )
    assert attributes["gen_ai.usage.input_tokens"] == 760
    assert attributes["gen_ai.usage.cache_write.input_tokens"] == 700
    assert attributes["gen_ai.usage.cache_read.input_tokens"] == 50
