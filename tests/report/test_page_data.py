"""The data behind the page: shared texts, conversations, trees and coverage grids."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.exchange.source import Source
from sim.experiments.hunt.options import HuntOptions
from sim.experiments.hunt.search import Search
from sim.experiments.hunt.trial import get_changed_fields
from sim.report.html.conversations import ConversationIndex
from sim.report.html.coverage import MAX_ROW_COUNT, build_coverage_table
from sim.report.html.section_table import Section, SectionTable
from sim.report.html.tree import build_tree
from sim.report.redaction import OutputRedactor
from sim.runtime.api import build_program
from sim.runtime.runner import execute_run


def decode_text(rows, index):
    _, _, text, *base = rows[index]
    if not base:
        return text
    return decode_text(rows, base[0]).encode("utf-16-le")[: 2 * base[1]].decode("utf-16-le") + text


@given(st.lists(st.lists(st.sampled_from(["a" * 200, "a" * 199 + "\U0001f6b2", "é", "\n"])).map("".join)))
def test_section_table_round_trips_texts(texts):
    table = SectionTable(OutputRedactor())
    indexes = [table.add_section(Section("prompt", "user", text)) for text in texts]
    rows = table.to_json()["sections"]
    assert [decode_text(rows, index) for index in indexes] == texts


@pytest.mark.parametrize("split", range(0, 30, 3))
def test_section_table_redacts_credential_that_straddles_shared_prefix(split):
    prefix, credential = "Some text.\n" * 1000, '"password": "dummy-0123456789"'
    table = SectionTable(OutputRedactor())
    for text in (prefix + credential[:split], prefix + credential, prefix + credential + prefix):
        index = table.add_section(Section("prompt", "user", text))
    assert decode_text(table.to_json()["sections"], index) == prefix + '"password": "[key]"' + prefix


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        # A call is its agent, its turns and its reply. A reply of None is a failure.
        ([("a", "x", "1"), ("a", "y", "2"), ("a", "x|1|z", "3"), ("a", "y|2|z", "4")], [None, None, 0, 1]),
        ([("a", "x", "1"), ("b", "x|1|z", "2")], [None, None]),
        ([("a", "x", None), ("a", "x", "1"), ("a", "x", "1")], [None, 0, None]),
        ([("a", "Q. Go", "One"), ("a", "Q. One. Go", "Two"), ("a", "Q. One. Two. Go", "End")], [None, 0, 1]),
        ([("a", "Fix risk 1", "Done"), ("a", "Fix risk 12", "Done")], [None, None]),
    ],
)
def test_conversation_index_finds_previous_turn(calls, expected):
    table = SectionTable(OutputRedactor())
    index, actual = ConversationIndex(table), []
    for event, (agent, turns, reply) in enumerate(calls):
        prompt = table.add_prompt(Section("prompt", "user", text) for text in turns.split("|"))
        actual.append(index.add_turn(event, agent, prompt, reply or "", reply is None))
    assert actual == expected


def format_tree(result):
    return [
        f"{'/'.join(each.agent for each in node.iter_path())}: {node.state}" for node in build_tree(result)
    ]


def test_tree_folds_replies_and_shows_unhandled_messages():
    async def serve(run, inbox):
        async for delivery in inbox:
            run.publish("answers", delivery.body)
            delivery.ack()

    async def delegate(run, answers):
        for task in ("first", "second"):
            run.publish("tasks", task)
            (await answers.next()).ack()
        run.publish("nowhere", "third")

    async def main(run):
        run.agent("worker", serve, run, run.subscribe("tasks", group="worker"))
        await run.agent("planner", delegate, run, run.subscribe("answers", group="planner"))
        await run.quiet()

    assert format_tree(sim.simulate(main)) == [
        "planner: done",
        *["worker/planner: done"] * 2,
        "bus/planner: unroutable",
    ]


def test_tree_does_not_show_interrupted_work_as_done():
    async def fail(inbox):
        (await inbox.next()).ack()
        await inbox.next()
        raise ValueError

    async def main(run):
        worker = run.agent("worker", fail, run.subscribe("tasks"))
        run.publish("tasks", 1)
        run.publish("tasks", 2)
        await worker

    with Source() as source:
        result = execute_run(build_program(main, None, None, None, None, None), 0, source)
    states = Counter(node.state for node in build_tree(result))
    assert states["done"] == 1 and states["unfinished"]


def test_tree_nests_spawned_agents():
    async def spawn(run, depth):
        if depth < 2:
            await run.agent(f"level{depth + 1}", spawn, run, depth + 1)

    async def main(run):
        await spawn(run, 0)

    assert format_tree(sim.simulate(main)) == ["level1: done", "level2/level1: done"]


def test_grid_has_every_planned_case_and_their_outcomes():
    with Source() as source:
        options = HuntOptions(runs=60, kinds=["duplicate", "crash"], max_faults=1, keep_going=True, jobs=1)
        search = Search(build_program("refunds", "naive", "none", None, None, None), source, options)
        search.run()
    cases, coverage = list(search.grid.iter_cases()), search.get_result().coverage
    phases = [coverage["single_faults"], coverage["crash_points"]]
    outcomes = Counter(case.outcome for case in cases)
    assert len(cases) >= sum(phase.planned for phase in phases)
    assert 0 < outcomes["not_tried"] <= sum(phase.planned - phase.completed for phase in phases)

    for case in [
        case for case in cases if case.outcome in ("failed", "passed") and case.fault.kind == "duplicate"
    ]:
        fault = get_changed_fields(case.fault)
        result = sim.simulate("refunds", variant="naive", faults={"duplicate": fault})
        assert sorted(case.failures) == sorted(name for name, check in result.checks.items() if not check.ok)
    assert outcomes["failed"] and outcomes["passed"]

    failed = next(case for case in cases if case.outcome == "failed")
    untried = [failed._replace(site=f"agent {index}", outcome="not_tried") for index in range(MAX_ROW_COUNT)]
    table = build_coverage_table([*untried, failed], search.grid.baseline.events)
    assert (table.rows[0].site, table.omitted_row_count) == (failed.site, 1)
