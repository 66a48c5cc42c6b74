"""Each figure on a page equals the terminal's."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).parents[2] / "scenarios"
READ_TABLE_SCRIPT = "(table) => [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent))"


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    """No cell wraps."""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "1000")


def parse_tables(output):
    """Return the rows of each table in `output`, with the heading row first."""
    text = re.sub(r"\x1b\[[\d;]*m", "", output)
    tables = []
    for heading, body in re.findall(r"^(.*)\n─+\n((?:.+\n)+)", text, re.MULTILINE):
        starts = [0, *(match.end() for match in re.finditer(r" {2,}(?=\S)", heading)), None]
        lines = [line for line in [heading, *body.splitlines()] if not line.startswith("(")]
        tables.append([[line[start:end].strip() for start, end in pairwise(starts)] for line in lines])
    return tables


def index_cells(*tables):
    return {
        (row[0].strip(), column): value
        for heading, *rows in tables
        for row in rows
        for column, value in zip(heading[1:], row[1:], strict=True)
        if value
    }


@pytest.mark.parametrize(
    "scenario",
    [*sorted(SCENARIOS.glob("*.toml")), *sorted(SCENARIOS.glob("incidents/*.toml"))],
    ids=lambda path: path.stem,
)
def test_run_page_equals_terminal(cli, report, scenario):
    expected = index_cells(*parse_tables(cli(scenario, "--record", "run.jsonl").out))
    page = report("run.jsonl", "", "--reruns", 0)
    table = page.locator("table.figures").evaluate(READ_TABLE_SCRIPT)
    assert index_cells(table) == expected

    page.set_viewport_size({"width": 400, "height": 800})  # one column
    for block, variant in enumerate(table[0][1:]):
        page.evaluate(f"location.hash = 'mode=tree&show={block}'")
        page.wait_for_function(
            "(name) => document.querySelector('#column-heads h3').textContent === name", arg=variant
        )
        figures = {label: value for (label, column), value in expected.items() if column == variant}
        failed_count = sum(value.lower().startswith("fails") for value in figures.values())
        allowed = {figures.get("estimated cost"), f"checks failed: {failed_count}"}
        allowed |= {f"{label}: {value}" for label, value in figures.items()}
        assert set(filter(None, page.text_content(".totals").split(" · "))) <= allowed

        costs = [
            float(text[1:]) for text in page.locator("[aria-level='1'] .cost").all_text_contents() if text
        ]
        if costs:
            model_cost = float(figures.get("model cost", figures["estimated cost"])[1:])
            assert sum(costs) == pytest.approx(model_cost, abs=0.00005 * (len(costs) + 1) if costs[1:] else 0)


def test_sweep_page_equals_terminal(cli, report):
    output = cli("sweep", "event_bus", "--seeds", "1-3", "--jobs", 1, "--out", "results").out
    grid, measures, comparisons = parse_tables(output)
    page = report("results")

    def read_table(selector):
        rows = page.locator(selector).evaluate(READ_TABLE_SCRIPT)
        return [[re.sub(r"95% CI (\S+) to (\S+)", r"[\1, \2]", cell) for cell in row] for row in rows]

    assert read_table("#heat-map")[1][1:] == grid[1][1:]
    page_comparisons = [
        [name, f"{mean} {interval}".strip(), *rest] for name, mean, interval, *rest in read_table(".compared")
    ]
    assert page_comparisons[1:] == comparisons[1:]
    expected = {label: values for label, *values in measures[1:]}
    for index, option in enumerate(page.locator("#measure option").all_text_contents()):
        page.select_option("#measure", index=index)
        assert [cell.strip() for cell in read_table("#heat-map")[1][1:]] == expected[
            re.sub(r" of \d+$", "", option)
        ]
