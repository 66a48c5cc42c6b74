"""The search for compound faults, and plain random fault injection to compare it with."""

from collections import deque
from collections.abc import Callable, Sequence

from sim.experiments.hunt.behaviour import get_behaviour
from sim.experiments.hunt.fault_generator import (
    ENUMERATED_KINDS,
    FaultGenerator,
    RandomStream,
    list_work_items,
)
from sim.experiments.hunt.trial import Probe, Trial, get_injected_names
from sim.journal.events import FaultInjected
from sim.recording.miss import CassetteMiss
from sim.runtime.result import RunResult

# Each plan omits some kinds, since a kind that ends the work at once hides the effects of the others.
_KIND_PROBABILITY = 0.7
_MAX_CORPUS_SIZE = 128
_EXTENSION_COUNT = 6
_MAX_RANDOM_FAULTS = 3


class CompoundSearch:
    """Makes probes with faults of `kinds`, from `baseline`, which is the result of `baseline_trial`.

    `get_max_faults` returns the current limit on a plan's size. `is_terminal(result)` is True if a plan must not be
    extended.
    """

    def __init__(
        self,
        baseline_trial: Trial,
        baseline: RunResult,
        kinds: Sequence[str],
        get_max_faults: Callable[[], int],
        is_terminal: Callable[[RunResult], bool],
    ) -> None:
        self._baseline_trial = baseline_trial
        self._baseline = baseline
        self._kinds = kinds
        self._get_max_faults = get_max_faults
        self._is_terminal = is_terminal
        self._seen_features = set(get_behaviour(baseline))
        self._corpus: deque[tuple[Trial, RunResult]] = deque(maxlen=_MAX_CORPUS_SIZE)

    def observe_run(self, trial: Trial, result: RunResult) -> None:
        """Keep `trial` for `extend_novel_plan` if its `result` has behaviour that no earlier run had."""
        if trial.faults and not (behaviour := get_behaviour(result)) <= self._seen_features:
            self._seen_features |= behaviour
            if self._can_extend(trial, result):
                self._corpus.append((trial, result))

    def extend_novel_plan(self, random: RandomStream) -> Probe:
        """Add a fault from `random` to plans with new behaviour, at a call or message after their last injection."""
        if not self._corpus:
            return
        trial, result = self._corpus[0]
        self._corpus.rotate(-1)
        last_index = max(index for index, event in enumerate(result.events) if type(event) is FaultInjected)
        generator = FaultGenerator(result, random)
        for _ in range(_EXTENSION_COUNT):
            fault = generator.generate_call_fault(self._kinds, last_index)
            if fault is None or len(trial.faults) >= self._get_max_faults():
                return
            yield trial.append_fault(fault)

    def grow_plan(self, trial: Trial, random: RandomStream, step_count: int) -> Probe:
        """Run `trial`, then add up to `step_count` faults from `random`, each matched to the previous run."""
        result = yield trial
        if isinstance(result.error, CassetteMiss):
            trial, result = self._baseline_trial, self._baseline
        work_items = list_work_items(result.events)
        if result.error or not work_items:
            return
        focus = random.choose(work_items)
        kinds = [
            kind
            for kind in self._kinds
            if kind in ENUMERATED_KINDS or random.draw_float() < _KIND_PROBABILITY
        ]
        for _ in range(step_count):
            fault = FaultGenerator(result, random).generate_fault(focus, kinds or self._kinds)
            if fault is None or len(trial.faults) >= self._get_max_faults():
                return
            extended = trial.append_fault(fault)
            outcome = yield extended
            if self._can_extend(extended, outcome):
                trial, result = extended, outcome

    def inject_randomly(self, trial: Trial, random: RandomStream) -> Probe:
        """Run `trial` with one to three faults from `random`, on the calls and messages of the baseline."""
        generator, work_items = FaultGenerator(self._baseline, random), list_work_items(self._baseline.events)
        for _ in range(min(random.choose(range(_MAX_RANDOM_FAULTS)) + 1, self._get_max_faults())):
            if work_items and (fault := generator.generate_fault(random.choose(work_items), self._kinds)):
                trial = trial.append_fault(fault)
        yield trial

    def _can_extend(self, trial: Trial, result: RunResult) -> bool:
        return len(get_injected_names(result)) == len(trial.faults) and not self._is_terminal(result)
