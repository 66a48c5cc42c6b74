"""The parts of the plan tree that need no run: plan validation, the parser, the checker and the settings."""

import pytest

import sim
from sim.codec import from_plain
from sim.scenario.loading import ScenarioFile
from sim.topologies.plan_tree import rules
from sim.topologies.plan_tree.messages import Answer, Fact, ManagerTask, Outcome, Plan, Task, ToolDescription
from sim.topologies.plan_tree.scoring import find_answer_error
from sim.topologies.plan_tree.settings import Settings

TOOLS = [ToolDescription("search", "", "news", 2), ToolDescription("draft", "", "email", 1, ("news",))]
SEARCH, DRAFT = Task("s", "search", "A", []), Task("d", "draft", "A", ["s"])
SETTINGS = from_plain(ScenarioFile.open("plan_tree").resolve("tree").settings, Settings)
EMAIL = "Dear head of  logistics: It opened a second depot. Route planning."


def make_manager_task(goal="", finished=None):
    return ManagerTask(goal, "draft", TOOLS, ["A", "B", "C"], finished or {}, [], "")


@pytest.mark.parametrize(
    ("tasks", "expected_message"),
    [
        ([], "has no draft task"),
        ([Task("s", "guess", "A", []), DRAFT], "unknown tool 'guess'"),
        ([Task("s", "search", "Z", []), DRAFT], "unknown company 'Z'"),
        ([SEARCH, DRAFT, Task("s", "search", "B", [])], "the id 's' is taken"),
        ([SEARCH, DRAFT, Task("again", "search", "A", [])], "repeats another task"),
        ([DRAFT], "'s', which is missing"),
        ([SEARCH, Task("d", "draft", "A", [])], "no task that gives its news"),
        ([Task("s", "search", "B", []), DRAFT], "no task that gives its news"),
        ([Task("s", "search", "A", ["d"]), DRAFT], "cycle"),
        ([Task("s", "search", "A", ["s"]), DRAFT], "cycle"),
        ([SEARCH] * 101, "more than 100 tasks"),
    ],
)
def test_find_plan_error_reports_invalid_plan(tasks, expected_message):
    assert expected_message in rules.find_plan_error(Plan(tasks, final=True), make_manager_task())


def test_find_plan_error_accepts_any_task_order():
    assert rules.find_plan_error(Plan([DRAFT, SEARCH], final=True), make_manager_task()) == ""


def test_plan_may_depend_on_but_not_repeat_finished_tasks():
    state = make_manager_task(finished={"s": Outcome("search", "A", Answer([]))})
    assert rules.find_plan_error(Plan([DRAFT], final=True), state) == ""
    assert "repeats" in rules.find_plan_error(Plan([Task("t", "search", "A", []), DRAFT], final=True), state)


def test_parse_goal_plans_each_listed_company():
    plan = rules.parse_goal(make_manager_task("Write to A, B and C."))
    assert [task.company for task in plan.tasks if task.tool == "draft"] == ["A", "B", "C"]
    assert rules.find_plan_error(plan, make_manager_task()) == ""


@pytest.mark.parametrize("goal", ["Write to the owner of A.", "Write to A, but not B.", "Email A.", ""])
def test_parse_goal_rejects_other_forms(goal):
    assert rules.parse_goal(make_manager_task(goal)) is None


@pytest.mark.parametrize(
    ("emails", "expected_message"),
    [
        ([("Brindlewick Freight", EMAIL)], ""),
        ([], "it went to nobody, not Brindlewick Freight"),
        ([("Oxmarrow Dairy", EMAIL)], "it went to Oxmarrow Dairy, not Brindlewick Freight"),
        ([("Brindlewick Freight", EMAIL)] * 2, "not Brindlewick Freight"),
        ([("Brindlewick Freight", EMAIL.replace("second", "third"))], "wrong news"),
        ([("Brindlewick Freight", EMAIL.replace("logistics", "sales"))], "wrong buyer"),
        ([("Brindlewick Freight", EMAIL.replace("Route", "Rota"))], "wrong offer"),
    ],
)
def test_find_answer_error_checks_recipients_and_facts(emails, expected_message):
    delivered = [Fact(company, "email", text) for company, text in emails]
    found = find_answer_error(delivered, SETTINGS.goals["development"]["single"], SETTINGS)
    assert found.endswith(expected_message) and bool(found) == bool(expected_message)


def test_goal_sets_share_no_company():
    development, held_out = (
        {company for goal in goals.values() for company in goal.write_to + goal.by_way_of}
        for goals in SETTINGS.goals.values()
    )
    assert development and held_out and not development & held_out


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"only": "dev"}, "matches no goal"),
        ({"product": "letter"}, "no .tools.letter."),
        ({"holders.search": "manager"}, "holders.search must be an identifier"),
        ({"tools.search.needs": ["email"]}, "depends on a cycle"),
        ({"tools.draft.needs": ["budget"]}, "tools.draft needs 'budget'"),
        ({"goals.development.single.write_to": ["Nobody Ltd"]}, "not among the companies"),
        ({"resend_after": 0}, "at least 1s"),
    ],
)
def test_invalid_settings_raise_bad_input(overrides, expected_message):
    with pytest.raises(sim.BadInput, match=expected_message):
        sim.simulate("plan_tree", variant="tree", overrides=overrides)
