"""Plain HTTP reads and effects."""

from sim.tools.http.connections import connect_to_host
from sim.tools.http.exchange import handle_http_request
from sim.tools.http.telemetry import is_telemetry_host, is_telemetry_request

__all__ = ["connect_to_host", "handle_http_request", "is_telemetry_host", "is_telemetry_request"]
