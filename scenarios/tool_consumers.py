"""The event bus's consumers as tool-using agents on the real SDK: read a file, edit a file, finish."""

import json

import anthropic

import sim
from sim.topologies.event_bus.messages import ChangedFile, ConsumerReply, ConsumerTask

MAX_TURNS = 10
ANSWERS = ["fixed", "already_fixed", "not_mine", "cannot_fix"]
TEXT = {"type": "string"}


def define_tool(name: str, description: str, **properties: object) -> dict:
    """Return the definition of the tool `name`, with `description` and the required `properties`."""
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    define_tool("read_file", "Read one of the service's files.", path=TEXT),
    define_tool("edit_file", "Replace a file's whole content.", path=TEXT, content=TEXT),
    define_tool("finish", "Give your answer and stop.", answer={"enum": ANSWERS}, reason=TEXT),
]

client = anthropic.AsyncAnthropic()


async def consumer(run: sim.Run, task: ConsumerTask) -> ConsumerReply:
    """Answer `task` with a tool loop, in place of `run`'s `consumer` role. Raise `ModelError` if it fails."""
    role, edited = run.roles["consumer"], {}
    task_summary = {"team": task.team, "message": task.message, "files": list(task.files)}
    messages = [{"role": "user", "content": json.dumps(task_summary)}]
    for _ in range(MAX_TURNS):
        try:
            reply = await client.messages.create(
                model=role.model,
                max_tokens=role.max_tokens,
                system=role.prompt,
                tools=TOOLS,
                messages=messages,
            )
        except anthropic.APIError as error:
            raise sim.ModelError("model_unavailable", "the provider failed") from error
        results = []
        for tool_use in (block for block in reply.content if block.type == "tool_use"):
            match tool_use.name, tool_use.input:
                case "finish", {"answer": answer, "reason": str(reason)} if answer in ANSWERS:
                    return ConsumerReply(answer, [ChangedFile(*edit) for edit in edited.items()], reason)
                case "read_file", {"path": str(path)} if path in task.files:
                    result = edited.get(path, task.files[path])
                case "edit_file", {"path": str(path), "content": str(content)} if path in task.files:
                    edited[path], result = content, "Saved."
                case _:
                    result = "No such tool or file, or its input is incomplete."
            results.append({"type": "tool_result", "tool_use_id": tool_use.id, "content": result})
        if not results:
            break
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    raise sim.ModelError("unfinished", "the agent never called finish")


def scripted(prompt: sim.Prompt) -> list[dict]:
    """Return the scripted model's next tool calls for the conversation in `prompt`."""
    messages = prompt.request["messages"]
    task_summary = json.loads(messages[0]["content"])
    file, category = task_summary["message"].get("file"), task_summary["message"].get("category")
    paths = [file] if file else task_summary["files"]

    def build_tool_calls(name: str, *inputs: dict) -> list[dict]:
        ids = (f"toolu_{len(messages)}_{number}" for number in range(len(inputs)))
        return [{"type": "tool_use", "id": next(ids), "name": name, "input": input} for input in inputs]

    if file and file not in task_summary["files"]:
        return build_tool_calls(
            "finish", {"answer": "not_mine", "reason": f"{file} is not a file of this service"}
        )
    if len(messages) == 1:
        return build_tool_calls("read_file", *({"path": path} for path in paths))
    if len(messages) > 3:
        return build_tool_calls("finish", {"answer": "fixed", "reason": "edited the file"})
    contents = {path: result["content"] for path, result in zip(paths, messages[2]["content"], strict=True)}
    if edit := sim.apply_fix(
        prompt.playbook, contents, category, file, [task_summary["team"]], task_summary["team"]
    ):
        return build_tool_calls("edit_file", {"path": edit.path, "content": edit.content})
    return build_tool_calls(
        "finish", {"answer": "already_fixed", "reason": "the file no longer shows this risk"}
    )
