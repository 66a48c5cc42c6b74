"""Explains a finished run or the runs of a cassette, which is only read."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.experiments.explain.findings import Explanation, explain_run
from sim.faults.kinds import AnyFault
from sim.runtime.api import PathName
from sim.runtime.program import Program
from sim.runtime.replay import load_program
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.stored_runs import StoredRun, read_runs

_PROGRESS_COLUMNS = 79


def explain(run: RunResult | PathName, *, reruns: int | None = None) -> Explanation:
    """Return the cause of each bad outcome in `run`: a result of `sim.simulate`, or the path of a cassette.

    `reruns` limits the reruns with faults disabled, for each run. They spend nothing, write nothing and
    perform no real effect. Raise `BadInput` if the cassette is unreadable or has no finished run.
    """
    if not isinstance(run, RunResult):
        return Explanation.combine(list(explain_stored(read_runs(Path(run)), Path(run), reruns)))
    if run.origin is None or reruns == 0:
        return explain_run(run)
    program, cassette, draws = run.origin
    with _open_offline_source(cassette) as source:
        source.draws = draws
        return explain_run(run, partial(_run_with_faults, program, run.seed, source, None), reruns=reruns)


def explain_stored(
    runs: Sequence[StoredRun],
    cassette: Path,
    reruns: int | None,
    only: Collection[str] = (),
    on_rerun: Callable[[str], None] | None = None,
) -> Iterator[Explanation]:
    """Yield an explanation of each of the `runs` of `cassette`.

    `reruns`, `only` and `on_rerun` are as for `explain_by_rerun`.
    """
    with _open_offline_source(cassette) as source:
        for stored in runs:
            stored.configure_source(source)
            program = partial(load_program, stored, cassette)
            yield explain_by_rerun(stored.result, program, source, reruns, stored.line.error, only, on_rerun)


def explain_by_rerun(
    result: RunResult,
    load: Callable[[], Program],
    source: Source,
    reruns: int | None,
    error: str | None = None,
    only: Collection[str] = (),
    on_rerun: Callable[[str], None] | None = None,
) -> Explanation:
    """Return the explanation of the stored `result`, with reruns that `source` answers.

    `load` is called only if a rerun is needed, and `on_rerun` receives a line of progress before each.
    `reruns`, `error` and `only` are as for `explain_run`.
    """
    explanation = explain_run(result, error=error, only=only)
    if not explanation.findings or reruns == 0 or not (result.scenario.faults or result.error):
        return explanation
    try:
        rerun = partial(_run_with_faults, load(), result.seed, source, on_rerun)
        if error:  # a cassette keeps only its name, and a rerun has its message too
            repeated = rerun(result.scenario.faults)
            result = repeated if repeated.digest == result.digest and repeated.error else result
        return explain_run(result, rerun, reruns=reruns, error=error, only=only)
    except (BadInput, RunFailed) as load_error:  # its code is missing, or no longer loads
        return replace(
            explanation, findings=[replace(each, unanswered=str(load_error)) for each in explanation.findings]
        )


def _open_offline_source(cassette: Path | None) -> Source:
    """Open `cassette`. The scripted model answers a call that it lacks only if the cassette is scripted."""
    source = Source(cassette=cassette, stand_ins=True)
    source.replays = not source.is_scripted
    return source


def _run_with_faults(
    program: Program,
    seed: int,
    source: Source,
    on_rerun: Callable[[str], None] | None,
    faults: dict[str, AnyFault],
) -> RunResult:
    if on_rerun:
        names = ", ".join(name for name, fault in faults.items() if fault.enabled)
        on_rerun(f"{program.scenario.variant}: rerun with {names or 'no fault'}"[:_PROGRESS_COLUMNS])
    return execute_run(program.replace_scenario(replace(program.scenario, faults=faults)), seed, source)
