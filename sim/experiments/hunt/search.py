"""The search: single faults, timers and races from the baseline's journal, and then compound faults."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from difflib import get_close_matches
from itertools import count, takewhile
from time import monotonic

from msgspec.structs import replace

from sim.analysis.checks import CHECK_NAMES
from sim.config.files import format_suggestion
from sim.errors import BadInput, SimError
from sim.exchange.source import Source
from sim.experiments.hunt.compound import CompoundSearch
from sim.experiments.hunt.counterexamples import CounterexampleSet
from sim.experiments.hunt.enumeration import iter_fault_probes, iter_omitted_kinds, iter_planned_faults
from sim.experiments.hunt.failures import Failure
from sim.experiments.hunt.fault_generator import KINDS, RandomStream, get_default_kinds, get_hunt_kind
from sim.experiments.hunt.grid import CoverageGrid
from sim.experiments.hunt.options import HuntOptions
from sim.experiments.hunt.parallel import BatchRunner
from sim.experiments.hunt.result import Hunt, PhaseCoverage
from sim.experiments.hunt.runner import TrialRunner
from sim.experiments.hunt.single_faults import escape_pattern, list_call_sites
from sim.experiments.hunt.timing import list_untimed_endpoints
from sim.experiments.hunt.trial import Probe, Trial, get_injected_names, probe_once
from sim.journal.events import CallStarted
from sim.recording.miss import CassetteMiss
from sim.recording.redaction import Redactor
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.tracebacks import describe_error
from sim.text import format_count

_MAX_FAULT_FREE_RUNS = 20
_SMALLER_PLAN_RUNS = 200  # shrinking only removes faults, and an unrelated plan may need fewer
_OTHER_FAILURE_RUNS = 25  # how long the enumeration continues after a failure, for another built-in check
_SYSTEMATIC_SHARE = 2 / 3  # of the runs, so that a large baseline leaves some for compound faults
_BATCH_SIZE = 16  # fixed, so that the number of jobs does not change which trials run


class Search:
    """A hunt in `program`, whose calls `source` answers, that first tries the `saved` trials.

    Raises `BadInput` if `options` are invalid.
    """

    def __init__(
        self, program: Program, source: Source, options: HuntOptions, saved: Sequence[Trial] = ()
    ) -> None:
        options.validate()
        if options.cluster and (source.records or program.functions):
            raise BadInput(
                "a cluster only replays, and needs its code in files. Record on this machine first."
            )
        self.grid: CoverageGrid | None = None  # set after the baseline run
        self._runner = TrialRunner(program, source, options)
        self._options = options
        self._saved = saved
        self._model = source.name
        self._kinds = options.kinds or get_default_kinds(program.scenario.faults.values(), options.checks)
        self._seeds: Callable[[int], int] = lambda offset: options.seed + offset
        self._on_run: Callable[[str, int], None] | None = None
        self._compound: CompoundSearch | None = None
        self._deadline = float("inf")
        self._is_enumerating = True
        self._run_count = self._stopped_count = self._miss_count = self._loud_count = self._call_count = 0
        self._scripted_count = self._invalid_count = 0
        self._first_miss: str | None = None
        self._first_error: str | None = None
        self._abort_reason: str | None = None
        self._evaluated_checks: dict[str, None] = {}
        self._assumed_endpoints: dict[str, None] = {}
        self._untimed_endpoints: dict[str, None] = {}
        self._injection_counts: Counter[str] = Counter()
        self._coverage: dict[str, PhaseCoverage] = defaultdict(PhaseCoverage)
        self._omitted: list[str] = []
        self._redactor = Redactor()
        self._redactor.redact(program.scenario.settings)  # learns the credentials among the settings
        self._found = CounterexampleSet(self._runner, options, self._redactor)

    def run(self, on_run: Callable[[str, int], None] | None = None) -> None:
        """Search until each check has a small counterexample, or until the run limit or the time budget.

        `on_run` receives a line of progress and the run count. Raise `CassetteMiss` if the fault-free run
        is not covered, and `BadInput` for a misspelt check. `get_result` works after any exception.
        """
        self._on_run = on_run
        self._deadline = monotonic() + (self._options.time_budget_s or float("inf"))
        source = self._runner.source
        try:
            with ExitStack() as stack:
                stack.callback(setattr, source, "draws", source.draws)
                self._search_plans(BatchRunner(self._runner, self._options, stack))
        except (KeyboardInterrupt, SimError, OSError, MemoryError) as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            self._abort_reason = "interrupted" if is_interrupt else self._describe_error(error)
            raise
        if self._invalid_count:
            self._omitted.append(
                "What follows a request with an invalid value from a fault "
                f"({format_count(self._invalid_count, 'run')}): no cassette holds it."
            )
        if monotonic() > self._deadline:
            self._omitted.append(f"Runs after the first {self._run_count:,}: the time budget ended.")
            if self._is_enumerating and not self._found:  # a pass must not depend on the speed of the machine
                self._abort_reason = "the time budget ended during the enumeration. Raise --time-budget."
        if not (self._found or self._stopped_count or self._miss_count):
            for name in self._options.checks:
                others = self._evaluated_checks.keys() - self._options.checks
                if name not in self._evaluated_checks and get_close_matches(name, others, cutoff=0.8):
                    variant = self._runner.scenario.variant
                    raise BadInput(f"{variant} has no check `{name}`. {format_suggestion(name, others)}")

    def get_result(self) -> Hunt:
        """Return the result so far."""
        scenario, requested = self._runner.scenario, self._options.checks
        held = [
            name
            for name in requested or self._evaluated_checks
            if name in self._evaluated_checks and not self._found.has_check(name)
        ]
        if any(each.result.get_facts().stall for each in self._found):
            held = [name for name in held if name != "terminates"]
        return Hunt(
            scenario.variant,
            self._model,
            sorted(self._found, key=lambda each: (each.check is None, each.found_in_run)),
            [name for name in held if requested or scenario.services or name not in CHECK_NAMES],
            self._run_count,
            self._runner.run_count,
            self._miss_count,
            self._stopped_count,
            {kind: self._injection_counts[kind] for kind in KINDS if self._injection_counts[kind]},
            [name for name in requested if name not in self._evaluated_checks],
            self._first_miss,
            self._first_error,
            self._abort_reason,
            [name for name in held if name in CHECK_NAMES],
            self._call_count,
            dict(self._coverage),
            self._omitted,
            self._loud_count,
            self._scripted_count,
            [escape_pattern(name) for name in self._assumed_endpoints],
            list(self._untimed_endpoints),
        )

    # What to run

    def _search_plans(self, batches: BatchRunner) -> None:
        runner, options = self._runner, self._options
        trial = Trial(options.seed, runner.scenario.schedule)
        baseline = runner.run_trial(trial)
        runner.set_limits(baseline)
        self._record_run(trial, baseline)
        if isinstance(baseline.error, CassetteMiss):
            raise baseline.error
        self._call_count = len(list_call_sites(baseline))
        self._select_seeds()
        for kinds, reason in () if options.kinds else iter_omitted_kinds(runner, baseline):
            self._kinds = [kind for kind in self._kinds if kind not in kinds]
            self._omitted += [reason] if reason else []
        kinds_to_plan = self._kinds if options.max_faults and not baseline.error else ()
        planned = iter_planned_faults(baseline, kinds_to_plan, "terminates" in options.checks)
        self.grid = CoverageGrid(trial, baseline, (fault for _, fault in planned))
        compound = self._compound = CompoundSearch(
            trial, baseline, self._kinds, self._get_max_faults, self._is_terminal
        )
        saved = [each for each in self._saved if self._restrict_plan(each) == each]
        self._run_probes(batches, self._plan_probes([("saved_failures", probe_once(each)) for each in saved]))
        if options.strategy == "systematic":
            probes = self._plan_probes(self._list_systematic_probes(trial, baseline))
            limit = options.runs * _SYSTEMATIC_SHARE
            self._run_probes(batches, takewhile(lambda _: self._run_count < limit, probes))
        self._is_enumerating = options.strategy == "systematic" and monotonic() > self._deadline
        self._run_probes(batches, self._iter_random_probes(compound))

    def _select_seeds(self) -> None:
        """With a cassette, make other seeds share the recorded draws, or else use only the recorded seeds."""
        source, first = self._runner.source, self._options.seed
        if not (source.replays and source.cassette) or source.draws or first < 0:
            return
        if self._options.max_faults == 0 and not self._runner.scenario.services:
            return  # this hunt searches a topology's model samples, so a missing one is a miss
        draws = list(dict.fromkeys([first, *sorted({call.draw for call in source.cassette.iter_calls()})]))
        period = source.draws = max(draws) + 1
        # This run only finds out whether the program's requests depend on its random values.
        other = self._runner.run_trial(Trial(first + period, self._runner.scenario.schedule))
        if isinstance(other.error, CassetteMiss):
            source.draws, period = None, 0
            self._omitted.append("Seeds that the cassette lacks: the program's requests depend on the seed.")
        self._seeds = lambda offset: draws[offset % len(draws)] + period * (offset // len(draws))

    def _restrict_plan(self, trial: Trial) -> Trial:
        """Return as much of the plan of `trial` as the options allow."""
        kinds = self._options.kinds
        allowed = [item for item in trial.faults.items() if not kinds or get_hunt_kind(item[1]) in kinds]
        return replace(trial, faults=dict(allowed[: self._options.max_faults]))

    def _list_systematic_probes(self, trial: Trial, baseline: RunResult) -> list[tuple[str, Probe]]:
        """Return each probe with its phase, interleaved so that any prefix has many calls and kinds."""
        options = self._options
        # A failure with a fault ends the search for a check, so a topology's check first gets its fault-free runs.
        first, step = (-1, 0) if self._list_stated_checks() and not baseline.scenario.services else (1, 5)
        ranked = [
            (first + step * offset, "seeds_and_schedules", probe_once(Trial(self._seeds(offset), "random")))
            for offset in range(min(_MAX_FAULT_FREE_RUNS, options.runs // 10))
        ]
        if (planned := self._restrict_plan(Trial.from_scenario(self._runner.scenario, options.seed))).faults:
            ranked.append((-1, "scenario_plan", probe_once(planned)))
        if options.max_faults and not baseline.error:
            ranked += iter_fault_probes(
                trial, baseline, self._kinds, is_endless="terminates" in options.checks
            )
        return [(phase, probe) for _, phase, probe in sorted(ranked, key=lambda each: each[0])]

    def _iter_random_probes(self, compound: CompoundSearch) -> Iterator[tuple[str, Probe]]:
        options = self._options
        for offset in count():
            random = RandomStream(options.seed, str(offset))
            trial = Trial(self._seeds(offset), random.choose((self._runner.scenario.schedule, "random")))
            if options.strategy == "random":
                yield "random_faults", compound.inject_randomly(trial, random)
            else:
                yield "compound_faults", compound.grow_plan(trial, random, 2 * options.max_faults)
                yield (
                    "compound_faults",
                    compound.extend_novel_plan(RandomStream(options.seed, f"novel/{offset}")),
                )

    # Running it

    def _plan_probes(self, probes: list[tuple[str, Probe]]) -> list[tuple[str, Probe]]:
        for phase, _ in probes:
            self._coverage[phase].planned += 1
        return probes

    def _run_probes(self, batches: BatchRunner, probes: Iterable[tuple[str, Probe]]) -> None:
        """Advance several probes in turn, so that their trials can run in parallel."""
        waiting = iter(probes)
        active: list[tuple[PhaseCoverage, Probe, Trial]] = []
        while not self._is_finished():
            while len(active) < _BATCH_SIZE and (entry := next(waiting, None)):
                with suppress(StopIteration):
                    active.append((self._coverage[entry[0]], entry[1], next(entry[1])))
            if not active:
                return
            batch, active = active[: self._options.runs - self._run_count], []
            results = batches.run_trials([trial for _, _, trial in batch])
            for (coverage, probe, trial), result in zip(batch, results, strict=True):
                coverage.runs += 1
                coverage.not_injected += len(get_injected_names(result)) < len(trial.faults)
                self._record_run(trial, result)
                try:
                    active.append((coverage, probe, probe.send(result)))
                except StopIteration:
                    coverage.completed += bool(coverage.planned) and self._runner.is_covered(result)
                if self._is_finished():
                    return

    def _record_run(self, trial: Trial, result: RunResult) -> None:
        self._run_count += 1
        failures, is_loud = self._runner.judge_run(result)
        self._loud_count += is_loud
        self._scripted_count += any(event.is_scripted for event in result.of(CallStarted))
        hunted = self._select_hunted(failures)
        self._untimed_endpoints |= dict.fromkeys(list_untimed_endpoints(result))
        is_judged = is_covered = self._runner.is_covered(result)
        if not is_covered and self._runner.has_invalid_value(result):
            self._invalid_count += 1
        elif not is_covered:
            self._miss_count += 1
            self._assumed_endpoints |= dict.fromkeys(self._runner.list_unapproved_endpoints(result))
            if isinstance(result.error, CassetteMiss):
                self._first_miss = self._first_miss or self._describe_error(result.error)
        elif (
            self._options.checks
            and result.error
            and not is_loud
            and Failure("check", "terminates") not in hunted
        ):
            self._stopped_count += 1
            is_judged = False
            self._first_error = self._first_error or self._describe_error(result.error)
        if self.grid:
            self.grid.add_run(trial, result, hunted, is_judged, is_loud)
        self._evaluated_checks |= dict.fromkeys(result.checks)
        self._injection_counts.update({trial.faults[name].kind for name in get_injected_names(result)})
        self._found.add_run(trial, result, hunted, self._run_count)
        if self._compound and self._options.strategy == "systematic":
            self._compound.observe_run(trial, result)
        if self._on_run:
            progress = f"{result.variant}: run {self._run_count:,} of {self._options.runs:,}"
            self._on_run(f"{progress}, failures: {len(self._found)}", self._run_count)

    def _describe_error(self, error: BaseException) -> str:
        return str(self._redactor.redact(describe_error(error)))

    # When to stop

    def _select_hunted(self, failures: list[Failure]) -> list[Failure]:
        checks = self._options.checks
        return [each for each in failures if not checks or (each.type == "check" and each.name in checks)]

    def _is_terminal(self, result: RunResult) -> bool:
        return bool(
            result.error
            or (self._options.keep_going and self._select_hunted(self._runner.list_failures(result)))
        )

    def _list_stated_checks(self) -> Sequence[str]:
        """Return the checks that must all fail before the search can end. Few programs can fail every built-in one."""
        return self._options.checks or [name for name in self._evaluated_checks if name not in CHECK_NAMES]

    def _has_all_failures(self) -> bool:
        all_failed = all(map(self._found.has_check, self._list_stated_checks()))
        return bool(self._found) and all_failed and not self._options.keep_going

    def _get_max_faults(self) -> int:
        """Return the limit on a plan's size. Once every check has failed, only a smaller plan is useful."""
        if not self._has_all_failures():
            return self._options.max_faults
        largest = max(len(each.result.scenario.faults) for each in self._found)
        return min(largest - 1, self._options.max_faults)

    def _is_finished(self) -> bool:
        if self._has_all_failures():
            runs_since_failure = self._run_count - max(each.found_in_run for each in self._found)
            if self._get_max_faults() >= 1:
                limit = _SMALLER_PLAN_RUNS
            else:
                limit = _OTHER_FAILURE_RUNS if self._is_enumerating and not self._list_stated_checks() else 0
            if runs_since_failure >= limit:
                return True
        return self._run_count >= self._options.runs or monotonic() > self._deadline
