"""Dummy values under credential field names, which release 0.1.0 stored without redaction."""

import anthropic
from effects import log_effect

import sim


class Settings(sim.Settings):
    api_key: str
    database_url: str


@sim.recorded(stand_in={"access_token": "dummy-stand-in-token"})
async def log_in(user: str, password: str, headers: dict[str, str], url: str) -> dict[str, str]:
    log_effect()
    if user == "unknown":
        raise PermissionError(f"password={password} was rejected by {url}")
    return {"access_token": "dummy-access-token-0001"}


async def consume_logins(run, settings):
    async for delivery in run.subscribe("logins"):
        headers = {"Authorization": f"Bearer {settings.api_key}"}
        try:
            session = await log_in(**delivery.body, headers=headers, url=settings.database_url)
            run.note("session", api_key=settings.api_key, **session)
        except PermissionError as error:
            run.log(str(error))
        delivery.ack()


async def main(run, settings: Settings):
    run.agent("login", consume_logins, run, settings)
    for user in ("known", "unknown"):
        run.publish("logins", {"user": user, "password": "dummy-password-0001"})
    await run.quiet()
    server = {"type": "url", "name": "files", "url": "https://mcp.example/sse"}
    message = await anthropic.AsyncAnthropic().beta.messages.create(
        model="claude-sonnet-5-5",
        max_tokens=100,
        messages=[{"role": "user", "content": f"Is {settings.api_key} valid?"}],
        mcp_servers=[server | {"authorization_token": "dummy-mcp-token-0001"}],
    )
    run.note("reply", text=message.content[0].text)
