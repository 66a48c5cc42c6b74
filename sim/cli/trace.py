"""`sim trace FILE --out TRACES.json`, or `--endpoint URL`"""

import argparse
import gc
import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

from sim.cli import options
from sim.cli.report import add_run_filters, read_selected_runs
from sim.errors import BadInput
from sim.kernel.clock import EPOCH
from sim.recording.cassette import Cassette
from sim.recording.redaction import redact_secrets
from sim.report.otel.spans import build_spans
from sim.report.output import check_output, stream_output
from sim.report.redaction import OutputRedactor
from sim.report.text import format_source_label
from sim.runtime.result import RunResult
from sim.text import escape_controls
lazy from sim.report.otel import otlp
lazy from sim.report.otel.endpoint import Endpoint

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = range(1971, 2200)  # OTLP's times are nanoseconds in 64 bits
_NOW = "now"
_SPOOL_MEMORY_BYTES = 8 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("file", type=options.resolve_cassette_path, metavar="FILE", help="a cassette")
    add_destination = parser.add_mutually_exclusive_group(required=True).add_argument
    add_destination(
        "--out", type=Path, metavar="TRACES.json", help="write OTLP to this .json, .jsonl or .pb file"
    )
    add_destination(
        "--endpoint", metavar="URL", help="send OTLP over HTTP to this address; there is no default"
    )
    add(
        "--header",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a header for the endpoint; a VALUE of env:VARIABLE is read from that variable",
    )
    add_run_filters(parser)
    add(
        "--content",
        action="store_true",
        help="include prompts, replies, the bodies of messages, notes and logs",
    )
    add(
        "--start",
        type=_parse_start,
        metavar="TIME|now",
        help=f"the date of virtual time zero, or `now` to end now (default: {EPOCH:%Y-%m-%d} in a file, "
        "and now for an endpoint)",
    )


def execute(arguments: argparse.Namespace) -> int:
    """Export the runs that `arguments` select, and return 0.

    Raise `BadInput` for an invalid argument, and `GaveOut` if the endpoint does not accept the spans.
    """
    try:
        formats = {".json": otlp.encode_json, ".jsonl": otlp.encode_json_lines, ".pb": otlp.encode_protobuf}
        endpoint = None
        if arguments.out is None:
            endpoint = Endpoint(arguments.endpoint, dict(map(_parse_header, arguments.header)))
    except ImportError as error:
        raise BadInput(
            f"traces need the `otel` extra ({error}). In a clone of topology-sim: pip install '.[otel]'"
        ) from None
    if out := arguments.out:
        check_output(out, arguments.file)
        if out.suffix not in formats:
            raise BadInput(f"--out {out} must end in one of {', '.join(formats)}, which selects the format.")
        if arguments.header:
            raise BadInput("--header requires --endpoint.")
    if arguments.file.is_dir():
        raise BadInput(
            f"{arguments.file} is a directory, and traces come from a cassette. "
            "To trace a run of a sweep, run it again with --record FILE."
        )

    if arguments.owns_process:
        gc.disable()  # events and spans have no cycles, and live until the process exits
    runs = read_selected_runs(arguments)
    results = [run.result for run in runs]
    start_ns = _compute_start_ns(arguments.start or (_NOW if endpoint else EPOCH), results)
    redactor, traces = OutputRedactor(), []
    with Cassette.open(arguments.file) as cassette, SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
        for result, _, line_number, _ in runs:
            find_call = partial(cassette.find_call, before=line_number)
            redactor.scan_run(result)
            spans = build_spans(result, find_call, redactor if arguments.content else None, spool)
            traces.append(otlp.Trace(result, spans, start_ns, redactor))
        requests = (request for trace in traces for request in trace.iter_requests())
        if endpoint:
            endpoint.send(requests)
        else:
            stream_output(out, formats[out.suffix](requests))

    print(escape_controls(f"Sent to {endpoint.name}" if endpoint else f"Wrote {out}"))
    print(escape_controls(f"Model: {format_source_label(results[0].model)}"))
    for trace in traces:
        run = f"{trace.result.scenario.name}, {trace.result.variant}, seed {trace.result.seed}"
        print(escape_controls(f"  trace {trace.id.hex()}  {run}: {len(trace.spans):,} spans"))
    return 0


def _parse_start(text: str) -> datetime | str:
    if text == _NOW:
        return text
    try:
        start = datetime.fromisoformat(text)
    except ValueError:
        start = None
    if start is None or start.year not in _YEARS:
        raise argparse.ArgumentTypeError(
            f"expected `now`, or a time like 2027-01-31T12:00 between {_YEARS[0]} and {_YEARS[-1]}, not {text!r}"
        )
    return start if start.tzinfo else start.replace(tzinfo=UTC)


def _compute_start_ns(start: datetime | str, results: Sequence[RunResult]) -> int:
    max_duration_ns = max((result.events[-1].time_ns for result in results if result.events), default=0)
    if isinstance(start, datetime):
        start_ns = (start - _UNIX_EPOCH) // timedelta(microseconds=1) * 1000
    else:
        start_ns = time.time_ns() - max_duration_ns
    if start_ns < 0 or start_ns + max_duration_ns >= 2**64:
        raise BadInput(
            "the run is too long for OTLP's dates, which go from 1970 to 2554. Try --start 1971-01-01."
        )
    return start_ns


def _parse_header(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise BadInput("--header takes NAME=VALUE.")
    if not value.startswith("env:"):
        return name, value
    if (variable := value.removeprefix("env:")) not in os.environ:
        # After `env:$TOKEN`, the shell has replaced the name with the credential.
        label = redact_secrets(variable) if re.fullmatch("[A-Z_][A-Z0-9_]*", variable) else "after `env:`"
        raise BadInput(f"--header: the environment variable {label} is not set.")
    return name, os.environ[variable]
