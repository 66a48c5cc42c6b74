"""Runs as OpenTelemetry traces. Only `otlp` and `endpoint` need the `otel` extra."""
