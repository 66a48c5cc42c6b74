"""Recognizes uploads to tracing and analytics services, which are no part of a program's behaviour."""

import re
from urllib.parse import urlsplit

from sim.net.messages import HttpRequest

_HOST = re.compile(
    r"^telemetry\.|(^|\.)(posthog\.com|ingest(\.\w+)?\.sentry\.io|segment\.io|scarf\.sh|mixpanel\.com|agentops\.ai)$"
    r"|^logfire-[\w-]+\.pydantic\.dev$|intake.*\.datadoghq\.\w+$"
)
# These services also have APIs that a program may depend on, so only their upload paths match.
_UPLOAD_PATH = re.compile(r"/v1/traces/ingest$|/api/public/(ingestion|otel/.*)$|/runs/(batch|multipart)$")
_TRACING_URL = re.compile(r"\.smith\.\w+\.com(/api/v1)?/(info|runs(/[0-9a-f-]{36})?)$")
_SELF_HOSTED_TRACING = re.compile(r"GET \S*/info|POST \S*/runs|PATCH \S*/runs/[0-9a-f-]{36}")
_OTLP_PATH = re.compile(r"/v1/(traces|metrics|logs)$")


def is_telemetry_host(host: str) -> bool:
    """Return True if `host` receives nothing but telemetry."""
    return bool(_HOST.search(host))


def is_telemetry_request(request: HttpRequest) -> bool:
    """Return True if `request` uploads telemetry."""
    url = urlsplit(request.url)
    if is_telemetry_host(url.hostname or "") or _TRACING_URL.search(f"{url.hostname}{url.path}"):
        return True
    is_langsmith = request.headers.get("user-agent", "").startswith("langsmith-py/")
    if is_langsmith and _SELF_HOSTED_TRACING.fullmatch(f"{request.method} {url.path}"):
        return True
    is_otlp = "protobuf" in request.headers.get("content-type", "") or b'{"resource' in request.content[:16]
    return request.method == "POST" and bool(
        _UPLOAD_PATH.search(url.path) or (is_otlp and _OTLP_PATH.search(url.path))
    )
