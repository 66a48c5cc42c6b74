"""One line of `runs.jsonl`."""

import re
from dataclasses import replace
from typing import Literal

import msgspec

from sim.codec import encode
from sim.errors import RunFailed
from sim.experiments.sweep.manifest import Manifest
from sim.journal.events import Measured
from sim.recording.call import get_draw
from sim.recording.miss import CassetteMiss
from sim.recording.redaction import redact_secrets
from sim.runtime.result import CheckResult, FaultResult, RunResult
from sim.text import to_storable_text

PASSED = "run.passed"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Row(msgspec.Struct, gc=False):
    """The fields of a row that summaries use."""

    cell: int
    seed: int
    status: Literal["done", "error", "not_covered"]
    digest: str | None
    virtual_seconds: float
    model_calls: int
    tokens: int
    cost: float | None
    metrics: dict[str, int | float]
    out_of: dict[str, int | float]
    faults: list[FaultResult]
    checks: list[CheckResult]
    error: str | None = None

    def get_measures(self) -> dict[str, float]:
        """Return every value that can be averaged, by name. An unfinished run has none, rather than zeros."""
        if self.status != "done":
            return {}
        measures: dict[str, float] = dict(self.metrics)
        measures[PASSED] = int(all(check.ok for check in self.checks))
        for check in self.checks:
            measures[f"checks.{check.name}"] = int(check.ok)
        measures["run.model_calls"] = self.model_calls
        measures["run.tokens"] = self.tokens
        if self.cost is not None:
            measures["run.cost"] = self.cost
        measures["run.virtual_seconds"] = self.virtual_seconds
        return measures


decode_row = msgspec.json.Decoder(Row).decode


def encode_row(manifest: Manifest, index: int, result: RunResult, code_directory: str = "") -> bytes:
    """Return the line for `result`, the run at `index` in `manifest`.

    `code_directory` and memory addresses are removed from its error, so that every process gives the same line.
    """
    cell, is_covered = manifest.get_run(index)[0], not isinstance(result.error, CassetteMiss)
    if not is_covered:  # its events and the reason for the miss depend on the cassette's current contents
        result = replace(result, events=[], error=RunFailed("the cassette lacks a call of this run"))
    row = result.to_json()
    row |= {
        "live_calls": 0,
        "status": "done",
        "out_of": {event.name: event.out_of for event in result.of(Measured) if event.out_of is not None},
        "cell": cell.index,
        "fault_set": cell.faults,
        "axes": cell.axes,
        "draw": get_draw(result.seed, manifest.draws),
        "arguments": manifest.get_run_arguments(cell, result.seed),
    }
    if result.error:
        row |= {
            "status": "error" if is_covered else "not_covered",
            "metrics": {},
            "out_of": {},
            "faults": [],
            "checks": [],
        }
        error = _ADDRESS.sub(
            "", row["error"].replace(code_directory, ".") if code_directory else row["error"]
        )
        # With the settings, a credential that only they name is found in the error too.
        row["error"] = to_storable_text(redact_secrets([result.scenario.settings, error])[1])
        row["digest"] = row["digest"] if result.events else None
    return encode(row) + b"\n"
