"""Lays out a hunt's cases as a table: a row for each call, message or service, and a column for each fault kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sim.experiments.hunt.grid import Case, CaseOutcome
from sim.journal import events as e
from sim.journal.formatting import format_event, format_time

# The symbol and the label of each outcome. A cell shows the first that any of its cases has.
OUTCOMES: frozendict[CaseOutcome, tuple[str, str]] = frozendict(
    {
        "failed": ("✕", "failed"),
        "not_judged": ("?", "not judged"),
        "passed": ("✓", "passed"),
        "loud": ("!", "failed loudly, which is correct"),
        "not_injected": ("∅", "not injected"),
        "not_tried": ("·", "not tried"),
    }
)
MAX_ROW_COUNT = 300


class CoverageCell(NamedTuple):
    cases: list[Case]

    @property
    def outcome(self) -> CaseOutcome:
        return next(outcome for outcome in OUTCOMES if any(case.outcome == outcome for case in self.cases))

    @property
    def tried_count(self) -> int:
        return sum(case.outcome != "not_tried" for case in self.cases)


class CoverageRow(NamedTuple):
    site: int | str
    label: str
    time: str
    cells: dict[str, CoverageCell]  # by fault kind


class CoverageTable(NamedTuple):
    kinds: list[str]
    rows: list[CoverageRow]
    omitted_row_count: int
    outcome_counts: Counter[CaseOutcome]  # of all cases


def build_coverage_table(cases: Iterable[Case], baseline: Sequence[e.Event]) -> CoverageTable:
    """Return the table of `cases`, in the order of the `baseline` events.

    Beyond `MAX_ROW_COUNT` rows, those with the fewest failed and tried cases are omitted.
    """
    cells_by_site: dict[int | str, dict[str, CoverageCell]] = defaultdict(dict)
    outcome_counts: Counter[CaseOutcome] = Counter()
    for case in cases:
        cells_by_site[case.site].setdefault(case.fault.kind, CoverageCell([])).cases.append(case)
        outcome_counts[case.outcome] += 1

    def rank_site(site: int | str) -> tuple[int, int]:
        cells = cells_by_site[site].values()
        return -sum(cell.outcome == "failed" for cell in cells), -sum(cell.tried_count for cell in cells)

    sites = sorted(cells_by_site, key=rank_site)[:MAX_ROW_COUNT]
    sites.sort(key=lambda site: (isinstance(site, str), site))
    rows = [CoverageRow(site, *_describe_site(site, baseline), cells_by_site[site]) for site in sites]
    kinds = list(dict.fromkeys(kind for row in rows for kind in row.cells))
    return CoverageTable(kinds, rows, len(cells_by_site) - len(rows), outcome_counts)


def _describe_site(site: int | str, baseline: Sequence[e.Event]) -> tuple[str, str]:
    if isinstance(site, str):
        return f"{site or 'any agent'}, at other times", ""
    event = baseline[site]
    subject = f", about {event.subjects[0]}" if event.subjects else ""
    return format_event(event) + subject, format_time(event.time_ns)
