"""Sends OTLP over HTTP to the URL that the user specified. `OTEL_*` variables are not read."""

import gzip
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import unquote_plus

import urllib3
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from urllib3.exceptions import HTTPError, LocationParseError, MaxRetryError
from urllib3.util import Retry, parse_url

from sim.errors import BadInput, GaveOut
from sim.journal.formatting import truncate_line
from sim.recording.redaction import REDACTED, redact_secrets

_PROTOBUF = "application/x-protobuf"
_REQUIRED_HEADERS = {"content-type": _PROTOBUF, "content-encoding": "gzip"}
_TIMEOUT_SECONDS = 10
_MAX_REPLY_BYTES = 65_536
_MIN_SECRET_LENGTH = 4
_RETRY = Retry(
    total=3,
    read=False,  # the spans may have been stored, and a second copy would duplicate them
    allowed_methods=["POST"],
    status_forcelist=[429, 502, 503, 504],  # the retryable statuses in the OTLP specification
    backoff_factor=0.2,
    retry_after_max=30,
    raise_on_status=False,
)


class Endpoint:
    """The collector at `address`, which is sent_count `headers`. Raises `BadInput` if either is invalid."""

    def __init__(self, address: str, headers: Mapping[str, str]) -> None:
        try:
            url = parse_url(address)
        except LocationParseError:
            url = None
        # These messages omit the address and the values, which may contain a credential.
        if url is None or url.scheme not in ("http", "https") or not url.host:
            raise BadInput("--endpoint takes an http:// or https:// address that accepts OTLP over HTTP.")
        if url.auth:
            raise BadInput("--endpoint cannot contain a user or a password. Pass them with --header.")
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise BadInput("--header takes NAME=VALUE, in printable ASCII and on one line.")
        url = url._replace(path="/v1/traces") if url.path in (None, "", "/") else url
        # A collector may echo a header or a query value, and any of them may be a credential.
        query_values = [item.split("=", 1)[-1] for item in (url.query or "").split("&")]
        tokens = " ".join([*headers.values(), *query_values, *map(unquote_plus, query_values)]).split()
        self._secrets = sorted((token for token in tokens if len(token) >= _MIN_SECRET_LENGTH), key=len)[::-1]
        self.name: str = redact_secrets(url._replace(query=None, fragment=None).url)
        self._url = url.url
        self._headers = {name.lower(): value for name, value in headers.items()} | _REQUIRED_HEADERS

    def send(self, requests: Iterable[ExportTraceServiceRequest]) -> None:
        """Send `requests` in order. Raise `GaveOut` at the first that the collector does not accept."""
        with urllib3.PoolManager(timeout=_TIMEOUT_SECONDS) as pool:
            for sent_count, request in enumerate(requests):
                if error_message := self._post_request(pool, request):
                    accepted_note = f" It accepted {sent_count:,} earlier requests." if sent_count else ""
                    raise GaveOut(f"{self.name} {error_message}.{accepted_note}")

    def _format_reply(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return truncate_line(redact_secrets(text))

    def _post_request(self, pool: urllib3.PoolManager, request: ExportTraceServiceRequest) -> str | None:
        """Send `request`, and return an error message, or None on success."""
        body = gzip.compress(request.SerializeToString(), compresslevel=3)
        try:
            response = pool.request(
                "POST",
                self._url,
                body,
                headers=self._headers,
                retries=_RETRY,
                redirect=False,
                preload_content=False,
            )
            reply = response.read(_MAX_REPLY_BYTES)
        except HTTPError as error:
            reason = error.reason if isinstance(error, MaxRetryError) else error
            cause = self._format_reply(str(getattr(reason, "__cause__", None) or reason))
            return f"did not answer: {cause}. It must accept OTLP over HTTP, whose usual port is 4318"
        if response.status >= 300:
            # The body may be protobuf's `Status`, whose message is readable between its framing bytes.
            body_text = self._format_reply(re.sub(r"[^ -~]+", " ", reply.decode("latin-1")))
            redirect = ", and redirects are not followed" if response.status < 400 else ""
            return f"answered {response.status}{redirect}" + (f": {body_text}" if body_text else "")
        content_type = response.headers.get("content-type", "")
        if content_type.startswith("text/html"):
            return "answered with a web page, so it is not an OTLP endpoint"
        with suppress(DecodeError):  # some servers acknowledge in JSON
            partial = ExportTraceServiceResponse.FromString(reply).partial_success
            if partial.rejected_spans:
                return (
                    f"rejected {partial.rejected_spans:,} spans: {self._format_reply(partial.error_message)}"
                )
        return None
