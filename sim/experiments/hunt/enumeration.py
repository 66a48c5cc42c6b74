"""Decides from the baseline run which faults a hunt enumerates, and in which order."""

from collections.abc import Collection, Iterator

from sim.experiments.hunt.runner import TrialRunner
from sim.experiments.hunt.service_faults import list_crashable_services, probe_operations
from sim.experiments.hunt.single_faults import SingleFault, list_call_sites, list_single_faults
from sim.experiments.hunt.timing import iter_alignments, probe_timers
from sim.experiments.hunt.trial import Probe, Trial, probe_once
from sim.journal.events import CallStarted, OutsideCall, Published
from sim.runtime.result import RunResult


def iter_omitted_kinds(runner: TrialRunner, baseline: RunResult) -> Iterator[tuple[set[str], str | None]]:
    """Yield kinds that `runner` cannot judge, or that no design like `baseline` survives, and any reason to print."""
    source, scenario = runner.source, runner.scenario
    planned = {fault.kind for fault in scenario.faults.values()}
    if source.cassette and not source.is_live and baseline.of(OutsideCall):
        reason = "wrong_tool and wrong_arguments: no cassette holds the calls that they cause."
        yield {"wrong_tool", "wrong_arguments"}, reason if baseline.of(CallStarted) else None
    if (
        scenario.services
        and baseline.of(Published)
        and (kinds := {"malformed", "misrouted", "drop"} - planned)
    ):
        yield kinds, f"{', '.join(sorted(kinds))}: a broker rarely does this. --kinds tries them."
    if len(scenario.services) == 1 and not ("crash" in planned or runner.has_durable_state(baseline)):
        yield {"crash"}, "Crashes: the program keeps no file to resume from. --kinds crash tries them."


def iter_planned_faults(
    baseline: RunResult, kinds: Collection[str], is_endless: bool
) -> Iterator[tuple[str, SingleFault]]:
    """Yield each fault of `kinds` that `baseline` alone determines, with its phase. `is_endless` is as below."""
    phases = {"single_faults": list_single_faults(baseline, is_endless), "races": iter_alignments(baseline)}
    for phase, faults in phases.items():
        yield from ((phase, each) for each in faults if each.fault.kind in kinds)


def iter_fault_probes(
    trial: Trial, baseline: RunResult, kinds: Collection[str], is_endless: bool
) -> Iterator[tuple[int, str, Probe]]:
    """Yield the priority, phase and probe of each fault of `kinds` to add to `trial`, whose result is `baseline`.

    An outage lasts until the end of the run if `is_endless`.
    """
    for phase, (fault, _, priority) in iter_planned_faults(baseline, kinds, is_endless):
        yield (
            priority,
            "crash_points" if fault.kind == "crash" else phase,
            probe_once(trial.append_fault(fault)),
        )
    if "crash" in kinds:
        # The socket operations of a lone program are its external calls, which are crash points already.
        endpoints = [None] if len(baseline.scenario.services) > 1 else ["open *", "write *", "rename *"]
        for name in list_crashable_services(baseline):
            yield from ((2, "io_crash_series", probe_operations(trial, name, each)) for each in endpoints)
    if "slow_reply" in kinds:
        for site in list_call_sites(baseline):
            rank = 1 if site.attempt.is_write else 3
            yield 2 * site.priority + rank, "timers", probe_timers(trial, baseline, site)
