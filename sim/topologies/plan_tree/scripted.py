"""Scripted replies. They depend only on the prompt and the error rates, which both teams share."""

from collections.abc import Sequence

import sim
from sim.topologies.plan_tree import messages, rules
from sim.topologies.plan_tree.messages import Fact, ManagerTask, Outcome, PeerReply, PeerRequest, PeerTask

type _ToolTask = messages.AgentTask | PeerTask


def _respond_as_manager(prompt: sim.Prompt) -> messages.Plan:
    state = prompt.task(ManagerTask)
    field, companies = _find_next_field(state, list(state.finished.values()))
    tasks = rules.build_tasks(field, companies, state)
    if tasks and prompt.chance("needless_wait"):
        task = _pick_option(prompt, "waiter", tasks)
        if others := [other.id for other in tasks if other.company == task.company and other is not task]:
            task.after.append(_pick_option(prompt, "awaited", others))
    return messages.Plan(tasks, final=field != "owner")


def _respond_as_coordinator(prompt: sim.Prompt) -> messages.Decision:
    task = prompt.task(messages.CoordinatorTask)
    if task.answers and (facts := task.answers[-1].facts):
        is_misquoted = any(not messages.contains_quote(facts[0].text, given.text) for given in task.inputs)
        if (is_misquoted or messages.has_drifted(task.company, facts)) and not prompt.chance("overlook"):
            task.answers[-1] = messages.Answer([], "not what was asked for")
    return rules.decide_next_step(task)


def _respond_as_agent(prompt: sim.Prompt) -> messages.ToolCall:
    task = prompt.task(messages.AgentTask)
    return _build_call(prompt, task, task.your_tools, task.inputs)


def _respond_as_peer(prompt: sim.Prompt) -> PeerReply:
    task = prompt.task(PeerTask)
    fields = {tool.name: tool.gives for tool in task.tools}
    accepted_outcomes = [
        item
        for item in task.outcomes
        if not messages.has_drifted(item.company, item.answer.facts)
        or prompt.chance("overlook", item.tool + item.company)
    ]
    usable = [item for item in accepted_outcomes if not item.answer.error]
    if task.suggested_tool:
        needs = next(tool.needs for tool in task.tools if tool.name == task.suggested_tool)
        required_facts = [(field, task.company) for field in needs]
    else:
        field, companies = _find_next_field(task, usable)
        required_facts = [(field, company) for company in companies]
    available = {(fields[item.tool], item.company): item.answer.facts for item in usable}
    requests = [
        _build_request(task, *key, accepted_outcomes) for key in required_facts if key not in available
    ]
    if task.suggested_tool and not task.outcomes and prompt.chance("needless_wait"):
        own_field = fields[task.suggested_tool]
        pipeline = [fields[task.product], *(need for tool in task.tools for need in tool.needs)]
        if own_field in pipeline and (others := [field for field in pipeline if field != own_field]):
            field = _pick_option(prompt, "awaited", others)
            requests.append(_build_request(task, field, task.company, accepted_outcomes))
    if requests:
        return PeerReply(requests, None, [])
    if not task.suggested_tool:
        return PeerReply([], None, [company for _, company in required_facts])
    own_tools = [tool for tool in task.tools if tool.name in task.your_tools]
    inputs = [fact for key in required_facts for fact in available[key]]
    return PeerReply([], _build_call(prompt, task, own_tools, inputs), [])


RESPONDERS = {
    "manager": _respond_as_manager,
    "coordinator": _respond_as_coordinator,
    "agent": _respond_as_agent,
    "peer": _respond_as_peer,
}


def _find_next_field(task: ManagerTask | PeerTask, outcomes: list[Outcome]) -> tuple[str, list[str]]:
    """Return the next field and its companies. A goal that contains "own" refers to the ultimate owner."""
    companies = [name for name in task.accounts if name.casefold() in task.goal.casefold()]
    if "own" in task.goal.casefold() and companies and any(tool.gives == "owner" for tool in task.tools):
        owners: dict[str, str] = {}
        for item in outcomes:
            chain = [fact.text for fact in item.answer.facts if fact.field == "owner"]
            owners.update(zip([item.company, *chain], chain, strict=False))
        for _ in owners:
            companies = [owners[name] if owners.get(name) in task.accounts else name for name in companies]
        if unexplored_companies := [name for name in companies if name not in owners]:
            return "owner", unexplored_companies
    return rules.get_output_field(task.tools, task.product), companies


def _build_request(task: PeerTask, field: str, company: str, outcomes: list[Outcome]) -> PeerRequest:
    return PeerRequest(rules.select_tool(task.tools, field, company, outcomes).name, company)


def _build_call(
    prompt: sim.Prompt, task: _ToolTask, tools: list[messages.ToolDescription], inputs: list[Fact]
) -> messages.ToolCall:
    tool, company, notes = task.suggested_tool, task.company, [fact.text for fact in inputs]
    if prompt.chance("overuse"):
        tool = max(tools, key=lambda item: item.seconds).name
    if prompt.chance("drift"):
        others = [name for name in task.accounts if name != company]
        company = _pick_option(prompt, "company", others or [company])
    if notes and prompt.chance("misquote"):
        notes[_pick_option(prompt, "note", range(len(notes)))] = "They have just won an industry award."
    return messages.ToolCall(tool, company, " ".join(notes))


def _pick_option[T](prompt: sim.Prompt, label: str, options: Sequence[T]) -> T:
    return options[int(prompt.luck(label) * len(options))]
