"""`sim explain FILE`"""

import argparse

from sim.cli import options
from sim.config.files import format_suggestion
from sim.errors import BadInput
from sim.experiments.explain import Explanation
from sim.experiments.explain.recording import explain_stored
from sim.report.progress import show_progress
from sim.runtime.stored_runs import read_runs
lazy from sim.report.explain import print_explanations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sim explain` to `parser`."""
    add = parser.add_argument
    add("file", type=options.resolve_cassette_path, metavar="FILE", help="a cassette")
    add("--variant", action="append", metavar="NAME", help="explain only this variant (default: all)")
    add("--subject", action="append", metavar="NAME", help="explain only this subject")
    add(
        "--reruns",
        type=options.parse_non_negative_int,
        metavar="N",
        help="the maximum number of reruns of each run, with faults disabled; 0 reads the journal and runs no code",
    )
    add("--json", action="store_true", help="print every finding as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Print the explanations that `arguments` select, and return 0. Raise `BadInput` for an unknown subject."""
    runs = read_runs(arguments.file, arguments.variant or ())
    subjects = arguments.subject or ()
    if arguments.reruns != 0:
        options.pin_hash_seed(arguments, (run.result.scenario for run in runs))
    with options.redirect_user_output(), show_progress() as update:
        explanations = list(explain_stored(runs, arguments.file, arguments.reruns, subjects, update))
    if subjects:
        known = {subject: None for run in runs for event in run.result.events for subject in event.subjects}
        known |= {finding.subject: None for each in explanations for finding in each.findings}
        for subject in subjects:
            if subject not in known:
                raise BadInput(
                    f"{arguments.file} has no subject `{subject}`. {format_suggestion(subject, known)}"
                )
    if arguments.json:
        options.print_json(Explanation.combine(explanations))
    else:
        print_explanations([run.result for run in runs], explanations)
    return 0
