"""The pipeline for external calls: key, faults, source, timing and journal events."""
