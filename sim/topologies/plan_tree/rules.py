"""The decisions that need no model: plan validation, goal parsing and task coordination."""

import re
from graphlib import CycleError, TopologicalSorter

from sim.topologies.plan_tree import messages
from sim.topologies.plan_tree.messages import Decision, ManagerTask, Outcome, Plan, Task, ToolDescription

_MAX_TASK_COUNT = 100


def find_plan_error(plan: Plan, state: ManagerTask) -> str:
    """Return why `plan` cannot run after the tasks in `state.finished`, or an empty string if it can."""
    tools = {tool.name: tool for tool in state.tools}
    known_tasks: dict[str, Task | Outcome] = dict(state.finished)
    if len(plan.tasks) > _MAX_TASK_COUNT:
        return f"it has more than {_MAX_TASK_COUNT} tasks"
    for task in plan.tasks:
        if task.tool not in tools:
            return f"{task.id!r} uses the unknown tool {task.tool!r}"
        if task.company not in state.accounts:
            return f"{task.id!r} is about the unknown company {task.company!r}"
        if task.id in known_tasks:
            return f"the id {task.id!r} is taken"
        if any((other.tool, other.company) == (task.tool, task.company) for other in known_tasks.values()):
            return f"{task.id!r} repeats another task"
        known_tasks[task.id] = task
    for task in plan.tasks:
        if missing_names := [name for name in task.after if name not in known_tasks]:
            return f"{task.id!r} comes after {missing_names[0]!r}, which is missing"
        fields = [
            tools[known_tasks[name].tool].gives
            for name in task.after
            if known_tasks[name].company == task.company
        ]
        if unmet := [field for field in tools[task.tool].needs if field not in fields]:
            return f"{task.id!r} comes after no task that gives its {unmet[0]}"
    try:
        TopologicalSorter({task.id: task.after for task in plan.tasks}).prepare()
    except CycleError:
        return "its tasks wait for each other in a cycle"
    if plan.final and not any(task.tool == state.product for task in known_tasks.values()):
        return f"it is final, and has no {state.product} task"
    return "" if plan.final or plan.tasks else "it has no tasks"


def decide_next_step(task: messages.CoordinatorTask) -> Decision:
    """Return whether to accept the last answer in `task`, escalate, or send the task to its agent."""
    last_answer = task.answers[-1] if task.answers else None
    if last_answer and not last_answer.error:
        return Decision("accept", "")
    if not task.attempts_left or (last_answer and last_answer.is_permanent):
        return Decision("escalate", "")
    return Decision("send", task.holders.get(task.tool, ""))


def parse_goal(state: ManagerTask) -> Plan | None:
    """Return the first plan if `state.goal` has the form "Write to A, B and C.", and otherwise None."""
    match = re.fullmatch(r"Write to (.+)\.", state.goal.strip())
    names = re.split(r", | and ", match[1]) if match else []
    if state.failed or state.rejected or not names or any(name not in state.accounts for name in names):
        return None
    return Plan(build_tasks(get_output_field(state.tools, state.product), names, state), final=True)


def build_tasks(field: str, companies: list[str], state: ManagerTask) -> list[Task]:
    """Return the tasks that produce `field` for `companies`, without those in `state.finished`."""
    ids = {(outcome.tool, outcome.company): name for name, outcome in state.finished.items()}
    tasks = []

    def add_task(field: str, company: str) -> str:
        tool = select_tool(state.tools, field, company, state.failed)
        if (tool.name, company) not in ids:
            name = ids[tool.name, company] = f"{tool.name}: {company}"
            tasks.append(Task(name, tool.name, company, [add_task(need, company) for need in tool.needs]))
        return ids[tool.name, company]

    for company in companies:
        add_task(field, company)
    return tasks


def select_tool(
    tools: list[ToolDescription], field: str, company: str, outcomes: list[Outcome]
) -> ToolDescription:
    """Return the fastest of `tools` for `field`, preferring no permanent failure for `company` in `outcomes`."""
    failed_tools = [item.tool for item in outcomes if item.company == company and item.answer.is_permanent]
    candidates = (tool for tool in tools if tool.gives == field)
    return min(candidates, key=lambda tool: (tool.name in failed_tools, tool.seconds))


def get_output_field(tools: list[ToolDescription], name: str) -> str:
    """Return the field that the tool `name` in `tools` gives."""
    return next(tool.gives for tool in tools if tool.name == name)
