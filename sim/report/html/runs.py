"""The page for a cassette: the variants of each seed side by side."""

from collections.abc import Sequence

from sim.report.html.page import ExplainedRun, Page


def render_runs_page(runs: Sequence[ExplainedRun]) -> bytes:
    """Return the page of `runs`, with one view for each scenario and seed."""
    groups: dict[tuple[str, int], list[ExplainedRun]] = {}
    for run in runs:
        groups.setdefault((run.result.scenario.name, run.result.seed), []).append(run)
    page = Page()
    for (name, seed), group in groups.items():
        page.add_view(f"{name}, seed {seed}", group, group[0].result.scenario.description.strip())
    names = dict.fromkeys(name for name, _ in groups)
    title = page.views[0].title if len(groups) == 1 else f"{', '.join(names)}: {len(runs):,} runs"
    return page.render("runs.html", runs[0].result.model, title=title)
