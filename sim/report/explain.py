"""The terminal output of `sim explain`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from sim.experiments.explain import Explanation, Finding
from sim.experiments.explain.findings import UNEXPLAINED
from sim.report.terminal import make_console, make_paragraph, make_text
from sim.report.text import format_source_label
from sim.runtime.result import RunResult

_MAX_STORY_COUNT = 12
_MARKS = {"first_problem": ("  <- first problem", "bold red"), "repaired": ("  (repaired)", "green")}


def print_explanations(results: Sequence[RunResult], explanations: Sequence[Explanation]) -> None:
    """Print each of `explanations` under the name of its run in `results`."""
    lines = [make_text(f"Model: {format_source_label(results[0].model)}")]
    for result, explanation in zip(results, explanations, strict=True):
        lines += [
            make_text(""),
            make_text(f"{result.scenario.name}, {result.variant}, seed {result.seed}", "bold"),
        ]
        lines += _format_explanation(explanation)
    make_console().print(make_paragraph(lines), soft_wrap=True)


def _format_explanation(explanation: Explanation) -> Iterator[Text]:
    findings, repaired = explanation.findings, explanation.repaired
    yield make_text(
        f"  Ended badly: {_format_cause_counts(findings)}" if findings else "  Nothing ended badly."
    )
    if repaired:
        yield make_text(f"  Lost a message and ended well: {_format_cause_counts(repaired)}")
    # If there are too many findings to show, each cause still gets a story.
    cause_counts: Counter[str] = Counter()
    ranks = {}
    for finding in findings:
        cause_counts[finding.first_problem] += 1
        ranks[finding.subject] = (
            cause_counts[finding.first_problem] if len(findings) > _MAX_STORY_COUNT else 0
        )
    for finding in sorted(findings, key=lambda each: ranks[each.subject])[:_MAX_STORY_COUNT]:
        heading = make_text(f"\n  {finding.subject} {finding.outcome}. ", "bold")
        yield heading + make_text(f"First problem: {finding.first_problem}", "bold red")
        yield from _format_story(finding)
        if sentence := describe_reruns(finding):
            yield make_text(f"    {sentence}")
    for finding in repaired[: max(0, _MAX_STORY_COUNT - len(findings))]:
        yield make_text(f"\n  {finding.subject} {finding.outcome}.", "bold")
        yield from _format_story(finding)
    if (omitted_count := len(findings) + len(repaired) - _MAX_STORY_COUNT) > 0:
        yield make_text(f"\n  {omitted_count:,} more are not shown: see --subject NAME, or --json.")


def _format_cause_counts(findings: Sequence[Finding]) -> str:
    causes = Counter(finding.first_problem for finding in findings).most_common()
    return f"{len(findings):,} ({', '.join(f'{count:,} {cause}' for cause, count in causes)})"


def _format_story(finding: Finding) -> Iterator[Text]:
    for line in finding.story:
        mark = make_text(*_MARKS.get(line.mark, ("",)))
        yield make_text(f"{line.seconds:12,.3f} s  ", "dim") + make_text(line.text) + mark
    if finding.lines_left_out:
        yield make_text(f"{'':14}  (repeats and steps left out: {finding.lines_left_out:,})", "dim")


def describe_reruns(finding: Finding) -> str:
    """Return a sentence on what the reruns showed for `finding`, or an empty string."""
    minimal, necessary = finding.minimal_set, finding.necessary
    if minimal is None:
        reason = (finding.unanswered or "").rstrip(".")
        if necessary:
            names = _join_names(necessary)
            return f"Reruns: it does not happen without {names}. What suffices is unknown: {reason}."
        if reason:
            return f"Reruns could not confirm the cause: {reason}."
        return "No fault or problem is on record for it." if finding.first_problem == UNEXPLAINED else ""
    if not minimal:
        return (
            f"Reruns: it ends this way with no faults too{', for another reason' if finding.fault else ''}."
        )
    sufficiency = (
        f"{minimal[0]} alone gives this" if len(minimal) == 1 else f"it takes {_join_names(minimal)} together"
    )
    if necessary == minimal:
        return f"Reruns: {sufficiency}, and {'it' if len(minimal) == 1 else 'each'} was necessary."
    if necessary:
        return f"Reruns: {sufficiency}. Necessary in the whole plan: {_join_names(necessary)}."
    return f"Reruns: {sufficiency}, but no one fault was necessary: the others give it too."


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
