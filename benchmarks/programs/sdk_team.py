"""Four concurrent tool loops on the Anthropic SDK, and a summary."""

import asyncio

import anthropic
from workload import MODEL, SERVICES, SYSTEM_PROMPT, TOOLS, build_summary_task, build_task

FUNCTIONS = {tool.__name__: tool for tool in TOOLS}
PARAMETERS = {"service": {"type": "string"}, "page": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": PARAMETERS, "required": list(PARAMETERS)}
DEFINITIONS = [{"name": tool.__name__, "description": tool.__doc__, "input_schema": SCHEMA} for tool in TOOLS]


async def investigate(client, service):
    messages = [{"role": "user", "content": build_task(service)}]
    while True:
        reply = await client.messages.create(
            model=MODEL, max_tokens=1024, system=SYSTEM_PROMPT, tools=DEFINITIONS, messages=messages
        )
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": FUNCTIONS[block.name](**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


async def main(run=None):
    async with anthropic.AsyncAnthropic() as client:
        reports = await asyncio.gather(*(investigate(client, service) for service in SERVICES))
        messages = [{"role": "user", "content": build_summary_task(reports)}]
        summary = await client.messages.create(model=MODEL, max_tokens=1024, messages=messages)
    print(summary.content[0].text)


if __name__ == "__main__":
    asyncio.run(main())
