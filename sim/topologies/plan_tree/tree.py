"""The tree: the manager plans, a coordinator routes and retries one task, and an agent makes one tool call."""

import asyncio

from sim.topologies.plan_tree import messages, rules
from sim.topologies.plan_tree.context import TeamContext
from sim.topologies.plan_tree.endpoint import Endpoint, start_agent
from sim.topologies.plan_tree.messages import Answer, CoordinatorTask, Job, Outcome, Plan, Task, reject_drift


def start_team(context: TeamContext) -> str:
    """Start the tree's agents in `context`, and return the name of the one that receives goals."""
    for name in dict.fromkeys(context.settings.holders.values()):
        start_agent(context, name, _run_agent)
    start_agent(context, "coordinator", _run_coordinator)
    start_agent(context, "manager", _run_manager)
    return "manager"


async def _run_manager(endpoint: Endpoint, job: Job) -> Answer:
    context, settings = endpoint.context, endpoint.context.settings
    task = messages.ManagerTask(job.text, settings.product, context.tools, context.accounts, {}, [], "")
    last_error = "the model gave no plan"
    for _ in range(settings.rounds):
        plan = rules.parse_goal(task) if settings.planner == "parser" else None
        plan = plan or await context.ask_model(job.goal, "manager", task, Plan)
        if plan is None:
            continue
        task.rejected = rules.find_plan_error(plan, task)
        if task.rejected:
            last_error = f"a plan was rejected: {task.rejected}"
            context.run.problem("invalid_plan", last_error)
            continue
        finished_outcomes, failed_outcomes = await _execute_plan(endpoint, job.goal, plan, task.finished)
        task.failed += failed_outcomes
        if not failed_outcomes or settings.repair == "patch":
            task.finished = finished_outcomes
        if plan.final and not failed_outcomes:
            products = [outcome for outcome in finished_outcomes.values() if outcome.tool == settings.product]
            return Answer([fact for outcome in products for fact in outcome.answer.facts])
        last_error = failed_outcomes[-1].answer.error if failed_outcomes else "it was still exploring"
    return Answer([], f"the manager gave up: {last_error}")


async def _execute_plan(
    endpoint: Endpoint, goal: str, plan: Plan, previous_results: dict[str, Outcome]
) -> tuple[dict[str, Outcome], list[Outcome]]:
    """Run each task of `plan` once its dependencies finish. Return the finished and the failed outcomes."""
    context, settings = endpoint.context, endpoint.context.settings
    finished_outcomes = dict(previous_results)
    failed_outcomes: list[Outcome] = []
    running_tasks: dict[str, asyncio.Task[None]] = {}

    async def execute_task(task: Task) -> None:
        for name in task.after:
            if name in running_tasks:
                with context.track_wait(goal, f"task {task.id}", f"task {name}"):
                    await asyncio.wait([running_tasks[name]])
        is_aborted = failed_outcomes and settings.repair == "replan"  # a replan discards this plan's results
        if is_aborted or any(name not in finished_outcomes for name in task.after):
            return
        facts = [fact for name in task.after for fact in finished_outcomes[name].answer.facts]
        needs = settings.tools[task.tool].needs
        inputs = [fact for fact in dict.fromkeys(facts) if fact.field in needs]
        job = Job(goal, "", task.tool, task.company, inputs)
        answer = await endpoint.call("coordinator", job, settings.deadline.ns)
        if answer.error:
            failed_outcomes.append(Outcome(task.tool, task.company, answer))
        else:
            finished_outcomes[task.id] = Outcome(task.tool, task.company, answer)

    async with asyncio.TaskGroup() as group:
        running_tasks.update((task.id, group.create_task(execute_task(task))) for task in plan.tasks)
    return finished_outcomes, failed_outcomes


async def _run_coordinator(endpoint: Endpoint, job: Job) -> Answer:
    context, settings = endpoint.context, endpoint.context.settings
    task = CoordinatorTask(job.tool, job.company, job.inputs, settings.holders, [], settings.attempts)
    uses_rules = settings.coordinator == "code"
    answer = Answer([], "it was never tried")
    for _ in range(settings.attempts + settings.rounds):
        decision = rules.decide_next_step(task) if uses_rules else None
        decision = decision or await context.ask_model(job.goal, "coordinator", task, messages.Decision)
        if decision is None:
            continue
        if decision.do == "accept":
            return answer
        tools = context.list_alternatives(decision.agent, job.tool)
        if decision.do == "escalate" or not tools or not task.attempts_left:
            break
        timeout_ns = max(settings.tools[tool.name].takes.ns for tool in tools) + settings.slack.ns
        answer = await endpoint.call(decision.agent, job, timeout_ns, parent_job=job)
        answer = reject_drift(job.company, answer) if uses_rules else answer
        task.answers.append(answer)
        task.attempts_left -= 1
    return Answer([], f"{job.tool} for {job.company}: {answer.error or 'not accepted'}", answer.is_permanent)


async def _run_agent(endpoint: Endpoint, job: Job) -> Answer:
    context = endpoint.context
    if not (tools := context.list_alternatives(endpoint.name, job.tool)):
        return Answer([], f"{endpoint.name} has no such tool")
    task = messages.AgentTask(job.tool, job.company, job.inputs, tools, context.accounts)
    if call := await context.ask_model(job.goal, "agent", task, messages.ToolCall):
        return await context.call_tool(endpoint.name, job, call)
    return Answer([], "the model gave no usable reply")
