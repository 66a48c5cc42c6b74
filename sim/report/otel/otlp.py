"""Converts spans to OTLP export requests, and encodes the requests for a file."""

import json
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version
from itertools import chain
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest as Request
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.trace.v1 import trace_pb2

from sim.codec import encode
from sim.report.otel.genai import Attributes
from sim.report.otel.spans import SYSTEM, Span
from sim.report.otel.spool import Spooled
from sim.report.redaction import OutputRedactor, RedactedJson
from sim.runtime.result import RunResult

_MAX_SPAN_EVENT_COUNT = 1_000
_BATCH_BYTES = 256_000  # far below what collectors accept in one request, or in one line of JSON
_ID_FIELDS = ("traceId", "spanId", "parentSpanId")


class Trace:
    """The `spans` of `result`, with virtual time zero at `start_ns`. `redactor` filters every string.

    The same run and `start_ns` always give the same ids.
    """

    def __init__(
        self, result: RunResult, spans: Sequence[Span], start_ns: int, redactor: OutputRedactor
    ) -> None:
        self._redactor = redactor
        self._redact = lru_cache(maxsize=4096)(redactor.redact_text)  # most strings repeat
        self.result = result
        self.spans = spans
        self._start_ns = start_ns
        identity = result.scenario.name, result.variant, result.seed, result.digest, start_ns
        self.id = sha256(encode(identity)).digest()[:16]

    def iter_requests(self) -> Iterator[Request]:
        """Yield the spans as export requests of about `_BATCH_BYTES` each."""
        scope = InstrumentationScope(name=SYSTEM, version=version(SYSTEM))
        request, size = Request(), 0
        services: dict[str, trace_pb2.ScopeSpans] = {}
        for span in self.spans:
            if size >= _BATCH_BYTES:
                yield request
                request, size, services = Request(), 0, {}
            if span.service not in services:
                resource_spans = request.resource_spans.add()
                self._add_attributes(resource_spans.resource, self._get_resource_attributes(span.service))
                services[span.service] = resource_spans.scope_spans.add(scope=scope)
                size += resource_spans.ByteSize()
            size += self._add_span(services[span.service], span).ByteSize()
        yield request

    def _get_resource_attributes(self, service: str) -> Attributes:
        result = self.result
        return {
            "service.name": service,
            "service.namespace": result.scenario.name,
            "sim.variant": result.variant,
            "sim.seed": result.seed,
            "sim.model": result.model,
            "sim.digest": result.digest,
        }

    def _add_span(self, scope: trace_pb2.ScopeSpans, span: Span) -> trace_pb2.Span:
        """Messages are built in their parent, because protobuf copies any that is passed as an argument."""
        message = scope.spans.add(
            trace_id=self.id,
            span_id=self._compute_span_id(span.id),
            parent_span_id=b"" if span.parent is None else self._compute_span_id(span.parent),
            name=self._redact(span.name),
            kind=f"SPAN_KIND_{span.kind}",
            start_time_unix_nano=self._start_ns + span.start_ns,
            end_time_unix_nano=self._start_ns + span.end_ns,
            dropped_events_count=max(0, len(span.events) - _MAX_SPAN_EVENT_COUNT),
        )
        self._add_attributes(message, span.attributes)
        if span.error:
            self._add_attributes(message, {"error.type": span.error[0]})
            message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
            message.status.message = self._redact(span.error[1])
        for event, text in span.events[:_MAX_SPAN_EVENT_COUNT]:
            name, time_ns = f"sim.{type(event).__name__}", self._start_ns + event.time_ns
            attributes: Attributes = {"sim.text": text, "sim.subjects": event.subjects or None}
            self._add_attributes(message.events.add(name=name, time_unix_nano=time_ns), attributes)
        for span_index, relation in span.links:
            link = message.links.add(trace_id=self.id, span_id=self._compute_span_id(span_index))
            self._add_attributes(link, {"sim.link": relation})
        return message

    def _compute_span_id(self, span_index: int) -> bytes:
        return sha256(b"%s%d" % (self.id, span_index)).digest()[:8]

    def _add_attributes(self, message: Any, attributes: Attributes) -> None:
        add, redact = message.attributes.add, self._redact
        for key, value in attributes.items():
            match value:
                case None:
                    pass
                case bool():
                    add(key=redact(key)).value.bool_value = value
                case int() if -(2**63) <= value < 2**63:
                    add(key=redact(key)).value.int_value = value
                case float():
                    add(key=redact(key)).value.double_value = value
                case Spooled():
                    add(key=key).value.string_value = self._redactor.redact_values(value.read())
                case tuple():
                    items = add(key=redact(key)).value.array_value.values
                    for item in value:
                        items.add(string_value=redact(item))
                case RedactedJson():
                    add(key=key).value.string_value = self._redactor.redact_values(value)
                case _:
                    add(key=redact(key)).value.string_value = redact(str(value))


def encode_protobuf(requests: Iterable[Request]) -> Iterator[bytes]:
    """Yield each of `requests`. Protobuf parses their concatenation as one merged request."""
    return (request.SerializeToString() for request in requests)


def encode_json_lines(requests: Iterable[Request]) -> Iterator[bytes]:
    """Yield each of `requests` as a line of OTLP JSON."""
    return (_encode_json({"resourceSpans": _to_resource_spans(request)}) + b"\n" for request in requests)


def encode_json(requests: Iterable[Request]) -> Iterator[bytes]:
    """Yield the parts of one OTLP JSON document that merges `requests`."""
    yield b'{"resourceSpans":['
    for index, resource in enumerate(chain.from_iterable(map(_to_resource_spans, requests))):
        yield b"," * bool(index) + _encode_json(resource)
    yield b"]}\n"


def _to_resource_spans(request: Request) -> list[dict[str, Any]]:
    """OTLP differs from protobuf's JSON in two ways: enums are numbers, and ids are hex."""
    resources: list[dict[str, Any]] = MessageToDict(request, use_integers_for_enums=True)["resourceSpans"]
    for span in (
        span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]
    ):
        for span_or_link in (span, *span.get("links", ())):
            span_or_link |= {
                name: b64decode(span_or_link[name]).hex() for name in _ID_FIELDS if name in span_or_link
            }
    return resources


def _encode_json(value: object) -> bytes:
    # ASCII escapes keep a model's control characters out of a terminal.
    return json.dumps(value, separators=(",", ":")).encode()
