"""The agent that corrects parked messages. A bus that is not durable parks none."""

import asyncio
import json
from typing import Literal

from anthropic import AsyncAnthropic
from common import IS_DURABLE, TEAMS, connect, parse_message, publish, run_forever, subscribe
from nats.aio.msg import Msg
from pydantic import BaseModel

MAX_CORRECTION_COUNT = 3
PROMPT = """You correct the parked messages of a bus that carries risk findings to teams. A complete finding has a
service, a category, a file and a place, and its file's path begins with its service. Choose one action:
- `return_to_producer` if it is incomplete.
- `route`, with the right service in `to`, if its subject names another service.
- `assign`, with a team in `to`, if it is sound but nobody processed it."""


class Action(BaseModel):
    do: Literal["return_to_producer", "route", "assign"]
    to: str


async def main() -> None:
    client, model = await connect(), AsyncAnthropic()

    async def correct_message(message: Msg) -> None:
        case, job, message_id = parse_message(message)
        if message_id.count("/parked") > MAX_CORRECTION_COUNT:
            print(job, "abandoned", flush=True)
            return
        response = await model.messages.parse(
            model="claude-opus-5-5",
            max_tokens=1000,
            system=PROMPT,
            messages=[{"role": "user", "content": json.dumps({"case": case, "teams": TEAMS})}],
            output_format=Action,
        )
        action, finding = response.parsed_output, case.get("message", {})
        if action and action.do == "return_to_producer":
            subject = "returned"
        elif action and action.do == "route" and any(action.to in services for services in TEAMS.values()):
            subject, finding = f"risks.{action.to}", finding | {"service": action.to}
        elif action and action.do == "assign" and action.to in TEAMS:
            subject = f"assigned.{action.to}.{finding['service']}"
        else:
            raise ValueError(f"invalid action for {job}: {action}")
        await publish(client, subject, finding, job, f"{message_id}/corrected")
        print(job, action.do, flush=True)

    await subscribe(client, "parked", correct_message)
    await run_forever()


if IS_DURABLE:
    asyncio.run(main())
