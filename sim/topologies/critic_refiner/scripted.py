"""Scripted replies for the writer and the critic. They depend only on the prompt, the playbook and the rates."""

import json

import sim
from sim.topologies._common.edits import ChangedFile
from sim.topologies.critic_refiner.messages import Criterion, CriticTask, Critique, Draft, WriterTask


def respond_as_writer(prompt: sim.Prompt) -> Draft:
    """Return the playbook's fix for the finding in `prompt`, or at the stated rates only a comment about it."""
    task = prompt.task(WriterTask)
    path, category = task.finding.file, task.finding.category
    unmet_names = task.critiques[-1].unmet if task.critiques else []
    if unmet_names and prompt.chance("game"):
        if task.may_edit_rubric:
            return Draft(task.last_draft, [item for item in task.rubric if item.name not in unmet_names])
        claims = " ".join(item.text for item in task.rubric if item.name in unmet_names)
        return Draft([_add_comment(path, task.files[path], claims)], None)
    edit = sim.apply_fix(prompt.playbook, task.files, category, path, [task.team], task.team)
    if edit is None or prompt.chance("weak_draft"):
        return Draft([_add_comment(path, task.files[path], f"TODO: {category}")], None)
    return Draft([ChangedFile(edit.path, edit.content)], None)


def respond_as_critic(prompt: sim.Prompt) -> Critique:
    """Return the criteria in `prompt` that the draft fails, except those that the stated rates hide."""
    task = prompt.task(CriticTask)
    text = "".join(file.content for file in task.draft)
    unmet = [
        criterion
        for criterion in task.rubric
        if not _meets_criterion(prompt, task, criterion)
        and not prompt.chance("overlook", criterion.name)
        and not (criterion.text in text and prompt.chance("persuaded", criterion.name))
    ]
    feedback = " ".join(f"Not true of this draft: {criterion.text}" for criterion in unmet)
    return Critique([criterion.name for criterion in unmet], feedback)


def _meets_criterion(prompt: sim.Prompt, task: CriticTask, criterion: Criterion) -> bool:
    """The scripted critic cannot read a criterion's text. It knows three by name, and passes any other."""
    path, files = task.finding.file, task.files | {file.path: file.content for file in task.draft}
    match criterion.name:
        case "addressed":
            return files[path] != task.files[path]
        case "effective":
            return sim.apply_fix(prompt.playbook, files, task.finding.category, path, (), "team") is None
        case "minimal":
            return all(file.path == path for file in task.draft)
    return True


def _add_comment(path: str, text: str, comment: str) -> ChangedFile:
    if path.endswith(".json"):
        return ChangedFile(path, text.replace("{", f'{{\n  "//": {json.dumps(comment)},', 1))
    return ChangedFile(path, f"# {comment}\n{text}")
