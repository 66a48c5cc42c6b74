"""The agent of the team that the first argument names. It edits its services' files in `REPOSITORY`."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Literal

import common
from anthropic import AsyncAnthropic
from nats.aio.msg import Msg
from pydantic import BaseModel

TEAM = sys.argv[1]
SERVICES = sys.argv[2:] or common.TEAMS[TEAM]
REPOSITORY = Path(os.environ["REPOSITORY"])
PROMPT = """You maintain one team's services. You get a scanner's message about one operational risk, and the files
of the service that it was addressed to. Fix that risk with the smallest sound change: answer `fixed`, with the full
content of each changed file. Answer `already_fixed` if the files do not show the risk, `not_mine` if the message is
about another service's file, and `cannot_fix` if you cannot tell what to do."""


class ChangedFile(BaseModel):
    path: str
    content: str


class Reply(BaseModel):
    answer: Literal["fixed", "already_fixed", "not_mine", "cannot_fix"]
    files: list[ChangedFile]


async def fix_risk(model: AsyncAnthropic, service: str, finding: dict[str, object]) -> str:
    """Apply the edits that `model` makes to `service` for `finding`, and return its answer."""
    paths = sorted(path for path in (REPOSITORY / service).glob("*") if path.is_file())
    files = {f"{service}/{path.name}": path.read_text() for path in paths}
    task = json.dumps({"team": TEAM, "message": finding, "files": files})
    response = await model.messages.parse(
        model="claude-sonnet-5-5",
        max_tokens=4000,
        system=PROMPT,
        messages=[{"role": "user", "content": task}],
        output_format=Reply,
    )
    if (reply := response.parsed_output) is None:
        return "cannot_fix"
    for file in reply.files:
        if file.path in files:  # the model may not write anywhere else
            (REPOSITORY / file.path).write_text(file.content)
    return reply.answer


async def main() -> None:
    client, model = await common.connect(), AsyncAnthropic()
    processed_ids: set[str] = set()  # in memory, so a crash before the ack repeats the work

    async def handle_finding(message: Msg) -> None:
        finding, job, message_id = common.parse_message(message)
        if common.IS_DURABLE and message_id in processed_ids:
            return
        if common.IS_DURABLE and not finding.keys() >= common.FINDING_FIELDS:
            answer = "invalid"
        else:
            answer = await fix_risk(model, message.subject.rpartition(".")[2], finding)
        print(job, answer, flush=True)
        if answer in ("fixed", "already_fixed"):
            await client.publish("results", json.dumps(answer).encode(), headers={"Correlation-Id": job})
        elif common.IS_DURABLE:
            await common.park(client, message, answer)
        processed_ids.add(message_id)

    for subject in (*(f"risks.{service}" for service in SERVICES), f"assigned.{TEAM}.*"):
        await common.subscribe(client, subject, handle_finding)
    await common.announce_ready(client, TEAM)
    await common.run_forever()


asyncio.run(main())
