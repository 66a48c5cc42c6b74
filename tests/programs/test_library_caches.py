"""A cached step of an SDK call gives the result of the stock SDK."""

import pickle
from importlib import import_module

import anthropic
import httpx2
import pytest
from anthropic import _base_client
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

import sim
from sim import result_cache
from sim.runtime import tested_versions
from sim.runtime.library_caches import LIBRARY_CACHES

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=2), children, max_size=2)
    ),
    max_leaves=4,
)
MESSAGE = {
    "id": "m",
    "type": "message",
    "content": [
        {"type": "text", "text": "Hi"},
        {"type": "tool_use", "id": "t", "name": "n", "input": {"a": [1]}},
    ],
    "usage": {"input_tokens": 1, "output_tokens": 2},
}
COMPLETION = {
    "id": "c",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"}}],
    "usage": {},
}


def describe_model(value):
    """Return all that a program can observe of `value`, including the order of each `model_fields_set`."""
    if hasattr(value, "model_fields_set"):
        return [
            type(value),
            list(value.model_fields_set),
            [(name, describe_model(item)) for name, item in value],
        ]
    return list(map(describe_model, value)) if isinstance(value, list) else repr(value)


def construct_repeatedly(module, model_type, value):
    """The third result is the first that can come from the cache."""
    with LIBRARY_CACHES:
        return [
            module.construct_type(type_=model_type, value=pickle.loads(pickle.dumps(value))) for _ in range(4)
        ]


@pytest.fixture
def constructed_values(monkeypatch):
    values, construct_type = [], _base_client.construct_type

    def record_call(*, type_, value):
        values.append(value)
        return construct_type(type_=type_, value=value)

    monkeypatch.setattr(_base_client, "construct_type", record_call)
    return values


@pytest.mark.parametrize(
    ("sdk", "module_name", "name", "reply"),
    [("anthropic", "types", "Message", MESSAGE), ("openai", "types.chat", "ChatCompletion", COMPLETION)],
)
@given(changes=st.dictionaries(st.sampled_from(["id", "usage", "content", "choices", "new"]), JSON_VALUES))
def test_cached_model_equals_stock_model(sdk, module_name, name, reply, changes):
    module, model_type = (
        import_module(f"{sdk}._base_client"),
        getattr(import_module(f"{sdk}.{module_name}"), name),
    )
    expected = describe_model(module.construct_type(type_=model_type, value=reply | changes))
    assert (
        list(map(describe_model, construct_repeatedly(module, model_type, reply | changes))) == [expected] * 4
    )


def test_cached_model_is_independent_copy(constructed_values):
    reply = MESSAGE | {"id": "edited"}
    for model in construct_repeatedly(_base_client, anthropic.types.Message, reply):
        assert model.content[1].input == {"a": [1]}
        model.content[1].input["a"].append(2)
    assert construct_repeatedly(_base_client, anthropic.types.Message, reply)[0].content[1].input == {
        "a": [1]
    }
    assert len(constructed_values) == 2


def test_class_of_user_is_not_cached(constructed_values):
    class Reply(anthropic.types.Message):
        pass

    construct_repeatedly(_base_client, Reply, MESSAGE)
    assert len(constructed_values) == 4


def test_untested_version_is_not_patched(monkeypatch):
    def list_functions():
        return _base_client.construct_type, _base_client.start_api_call_span, httpx2._urlparse._parse_url

    stock_functions = list_functions()
    with LIBRARY_CACHES:
        assert set(list_functions()).isdisjoint(stock_functions)
    monkeypatch.setattr(tested_versions, "TESTED_VERSIONS", {"anthropic": "1", "httpx2": "1"})
    monkeypatch.setattr(tested_versions, "_is_tested_version", tested_versions._is_tested_version.__wrapped__)
    with LIBRARY_CACHES:
        assert list_functions() == stock_functions


@given(st.text(":/@?#%.a1é \n", max_size=12), st.sampled_from(["raw_path", "query"]))
def test_cached_url_equals_stock_url(text, component):
    def describe_url():
        try:
            return repr(httpx2.URL(f"https://host/{text}").copy_with(**{component: text.encode()}))
        except (httpx2.InvalidURL, UnicodeError) as error:
            return repr(error)

    expected = describe_url()
    with LIBRARY_CACHES:
        assert [describe_url(), describe_url()] == [expected] * 2


def send_message(**client_options):
    """Return the headers of a request that a run has sent."""
    headers = []

    async def record_request(request):
        headers.append(request.headers)

    async def main(run):
        http_client = httpx2.AsyncClient(event_hooks={"request": [record_request]})
        async with anthropic.AsyncAnthropic(http_client=http_client, **client_options) as client:
            await client.messages.create(
                model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
            )

    sim.simulate(main)
    return headers[0]


def test_parent_span_is_propagated_without_provider():
    assert "traceparent" not in send_message()
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=True))):
        assert send_message()["traceparent"] == f"00-{1:032x}-{2:016x}-00"


@pytest.mark.parametrize("is_global", [True, False])
def test_provider_receives_span(is_global, monkeypatch):
    names = []

    class Tracer(trace.NoOpTracer):
        def start_span(self, name, *args, **options):
            names.append(name)
            return trace.INVALID_SPAN

    class Provider(trace.NoOpTracerProvider):
        def get_tracer(self, *args, **options):
            return Tracer()

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", Provider() if is_global else None)
    send_message(**{} if is_global else {"open_telemetry": {"tracer_provider": Provider()}})
    assert len(names) == 1


def test_result_cache_is_emptied_at_limit():
    for index in range(40):
        result_cache.store_result(f"large/{index}", bytes(1 << 20))
    stored_indexes = [index for index in range(40) if result_cache.find_result(f"large/{index}")]
    assert stored_indexes[-1] == 39 and len(stored_indexes) <= 16
    result_cache.store_result("too large", bytes(17 << 20))
    assert result_cache.find_result("too large") is None
