"""The cassette format, request keys, misses and redaction. No module here depends on a provider."""
